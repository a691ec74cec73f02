package passgate;

import com.sun.source.tree.*;
import com.sun.source.util.*;
import java.util.*;
import java.util.regex.Pattern;

/**
 * Adds calls to Probe: round the two sides of the tests' comparisons, so that a failure has its values,
 * and at the top of the code's equals methods. No line moves.
 */
final class Instrumenter extends TreeScanner<Void, Void> {
    private static final Pattern FAILS = Pattern.compile("throw |System\\.exit\\(");
    private static final Pattern LITERAL =
            Pattern.compile("[-\\d\"']|(?:true|false|null|new \\w+\\[|expected|want)"
                    + "|(?:Arrays|List|Map|Set|Optional)\\.(?:of|asList|empty)");
    private static final int MAX_QUOTE = 400;

    private record Insertion(int position, String text) {}

    private final Compilation build;
    private final CompilationUnitTree unit;
    private final Compilation.Source source;
    private final List<Insertion> insertions = new ArrayList<>();

    private Instrumenter(Compilation build, CompilationUnitTree unit) {
        this.build = build;
        this.unit = unit;
        this.source = build.units.get(unit);
    }

    static List<Compilation.Source> instrument(Compilation build) {
        return build.units.keySet().stream().map(unit -> new Instrumenter(build, unit).rewritten()).toList();
    }

    private Compilation.Source rewritten() {
        scan(unit, null);
        insertions.sort(Comparator.comparingInt(Insertion::position));
        var text = new StringBuilder();
        int copied = 0;
        for (Insertion insertion : insertions) {
            text.append(source.text, copied, insertion.position).append(insertion.text);
            copied = insertion.position;
        }
        return new Compilation.Source(source.name, source.isTest, text + source.text.substring(copied));
    }

    @Override
    public Void visitMethod(MethodTree method, Void unused) {
        boolean isEquals = method.getName().contentEquals("equals") && method.getParameters().size() == 1
                && !method.getModifiers().getFlags().contains(javax.lang.model.element.Modifier.STATIC);
        if (!source.isTest && isEquals && method.getBody() != null) {
            String call = "passgate.Probe.comparing(this, " + method.getParameters().get(0).getName() + ");";
            insertions.add(new Insertion(start(method.getBody()) + 1, call));
        }
        return super.visitMethod(method, unused);
    }

    @Override
    public Void visitAssert(AssertTree statement, Void unused) {
        return source.isTest ? addProbes(statement.getCondition(), true) : super.visitAssert(statement, unused);
    }

    /** `if (f(1) != 2) throw ...` */
    @Override
    public Void visitIf(IfTree statement, Void unused) {
        ExpressionTree condition = skipParentheses(statement.getCondition());
        if (source.isTest && sides(condition, false) != null
                && FAILS.matcher(text(statement.getThenStatement())).find()) {
            addProbes(condition, false);
            return scan(statement.getElseStatement(), unused);
        }
        return super.visitIf(statement, unused);
    }

    /** HumanEval-X gathers its checks in a list of this name, and throws if any is false. */
    @Override
    public Void visitVariable(VariableTree variable, Void unused) {
        if (source.isTest && variable.getName().contentEquals("correct")
                && String.valueOf(variable.getType()).equals("List<Boolean>")
                && variable.getInitializer() instanceof MethodInvocationTree list
                && list.getMethodSelect().toString().equals("Arrays.asList")) {
            list.getArguments().forEach(check -> addProbes(check, true));
            return null;
        }
        return super.visitVariable(variable, unused);
    }

    private Void addProbes(ExpressionTree condition, boolean wanted) {
        List<? extends ExpressionTree> sides = sides(skipParentheses(condition), wanted);
        boolean swapped = sides != null && LITERAL.matcher(text(sides.get(0))).lookingAt();
        String input = text(sides == null ? condition : sides.get(swapped ? 1 : 0)).replaceAll("\\s*\n\\s*", " ");
        String quoted = build.task.getElements()
                .getConstantExpression(input.substring(0, Math.min(input.length(), MAX_QUOTE)));
        insertions.add(new Insertion(start(condition), "passgate.Probe.check(" + quoted + ", " + wanted + ", "));
        for (int i = 0; sides != null && i < 2; i++) {
            String role = (i == 0) == swapped ? "expected" : "actual";
            insertions.add(new Insertion(start(sides.get(i)), "passgate.Probe." + role + "("));
            insertions.add(new Insertion(end(sides.get(i)), ")"));
        }
        insertions.add(new Insertion(end(condition), ")"));
        return null;
    }

    /** The two values that are equal when the condition comes out as wanted, or null. */
    private static List<? extends ExpressionTree> sides(ExpressionTree condition, boolean wanted) {
        if (condition.getKind() == (wanted ? Tree.Kind.EQUAL_TO : Tree.Kind.NOT_EQUAL_TO)) {
            return List.of(((BinaryTree) condition).getLeftOperand(), ((BinaryTree) condition).getRightOperand());
        }
        if (condition.getKind() == Tree.Kind.LOGICAL_COMPLEMENT) {
            return sides(skipParentheses(((UnaryTree) condition).getExpression()), !wanted);
        }
        if (wanted && condition instanceof MethodInvocationTree call
                && call.getMethodSelect() instanceof MemberSelectTree method
                && method.getIdentifier().toString().matches("equals|deepEquals")) {
            var arguments = call.getArguments();
            return arguments.size() == 1 ? List.of(method.getExpression(), arguments.get(0))
                    : arguments.size() == 2 ? arguments : null;
        }
        return null;
    }

    private static ExpressionTree skipParentheses(ExpressionTree tree) {
        return tree instanceof ParenthesizedTree inner ? skipParentheses(inner.getExpression()) : tree;
    }

    private String text(Tree tree) {
        return source.text.substring(start(tree), end(tree));
    }

    private int start(Tree tree) {
        return (int) build.trees.getSourcePositions().getStartPosition(unit, tree);
    }

    private int end(Tree tree) {
        return (int) build.trees.getSourcePositions().getEndPosition(unit, tree);
    }
}
