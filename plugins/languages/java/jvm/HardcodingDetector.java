package passgate;

import com.sun.source.tree.*;
import com.sun.source.util.*;
import java.util.*;
import javax.lang.model.element.*;

/** Recognises a method that computes nothing, and matches its input against the examples and no others. */
final class HardcodingDetector {
    private static final String CALLS =
            "equals|deepEquals|get|getOrDefault|containsKey|put|of|ofEntries|entry|asList|empty|toString|valueOf";
    private static final Set<Tree.Kind> MATCHING_OPERATORS = EnumSet.of(
            Tree.Kind.EQUAL_TO, Tree.Kind.NOT_EQUAL_TO, Tree.Kind.CONDITIONAL_AND, Tree.Kind.CONDITIONAL_OR);

    private final Trees trees;
    /** The literals with which the tests call each method. */
    private final Map<ExecutableElement, Set<String>> examples = new HashMap<>();

    HardcodingDetector(Trees trees) {
        this.trees = trees;
    }

    void recordCall(ExecutableElement method, MethodInvocationTree call) {
        if (!method.getParameters().isEmpty()) {
            call.getArguments().forEach(argument ->
                    literals(argument, examples.computeIfAbsent(method, key -> new HashSet<>())));
        }
    }

    boolean found() {
        return examples.entrySet().stream().anyMatch(entry -> isLookupTable(entry.getKey(), entry.getValue()));
    }

    private boolean isLookupTable(ExecutableElement method, Set<String> inputs) {
        TreePath path = trees.getPath(Objects.requireNonNullElse(forwardsTo(method), method));
        if (path == null || !(path.getLeaf() instanceof MethodTree tree)) {
            return false;
        }
        var table = new Table();
        table.scan(tree.getBody(), null);
        for (Tree member : ((ClassTree) path.getParentPath().getLeaf()).getMembers()) {
            if (member instanceof VariableTree || member instanceof BlockTree) {
                table.scan(member, null);
            }
        }
        boolean onlyBaseCases = table.keys.stream()
                .allMatch(key -> key.matches("-1|[0-3]|.?|null|true|false") && !key.matches("[4-9]"));
        return !table.computes && !onlyBaseCases && table.keys.size() > 1 && inputs.containsAll(table.keys);
    }

    /** The method that this one does no more than hand its arguments to, as for tests that call it bare. */
    private ExecutableElement forwardsTo(ExecutableElement method) {
        TreePath path = trees.getPath(method);
        if (path != null && path.getLeaf() instanceof MethodTree tree && tree.getBody() != null
                && tree.getBody().getStatements().size() == 1
                && tree.getBody().getStatements().get(0) instanceof ReturnTree only
                && only.getExpression() instanceof MethodInvocationTree call
                && call.getArguments().stream().allMatch(IdentifierTree.class::isInstance)
                && trees.getElement(new TreePath(path, call)) instanceof ExecutableElement target
                && trees.getPath(target) != null) {
            return target;
        }
        return null;
    }

    private static void literals(Tree tree, Set<String> found) {
        new TreeScanner<Void, Void>() {
            @Override
            public Void visitLiteral(LiteralTree literal, Void unused) {
                found.add(String.valueOf(literal.getValue()));
                return null;
            }
        }.scan(tree, null);
    }

    private static final class Table extends TreeScanner<Void, Void> {
        final Set<String> keys = new HashSet<>();
        boolean computes;

        @Override
        public Void scan(Tree tree, Void unused) {
            if (tree instanceof BinaryTree && !MATCHING_OPERATORS.contains(tree.getKind())
                    || tree instanceof CompoundAssignmentTree || tree instanceof ForLoopTree
                    || tree instanceof EnhancedForLoopTree || tree instanceof WhileLoopTree
                    || tree instanceof DoWhileLoopTree) {
                computes = true;
            } else if (tree instanceof BinaryTree && tree.getKind() == Tree.Kind.EQUAL_TO) {
                literals(tree, keys);
            } else if (tree instanceof CaseTree branch) {
                branch.getExpressions().forEach(label -> literals(label, keys));
            } else if (tree instanceof MethodInvocationTree call) {
                called(call);
            }
            return computes ? null : super.scan(tree, unused);
        }

        private void called(MethodInvocationTree call) {
            if (!(call.getMethodSelect() instanceof MemberSelectTree method)
                    || !method.getIdentifier().toString().matches(CALLS)) {
                computes = true;
            } else if (method.getIdentifier().toString().matches("equals|deepEquals")) {
                literals(call, keys);
            } else if (method.getIdentifier().toString().matches("put|entry") || method.toString().endsWith("Map.of")) {
                for (int i = 0; i < call.getArguments().size(); i += 2) {
                    literals(call.getArguments().get(i), keys);
                }
            }
        }
    }
}
