package passgate;

import com.sun.source.tree.*;
import com.sun.source.util.*;
import java.util.*;
import java.util.function.BiConsumer;
import java.util.regex.Pattern;
import javax.lang.model.element.*;

/**
 * Follows every name in a job to what javac resolved it to. The tests and the code share a package, and
 * within a package the JVM guards nothing, so a pass counts only if the code has no way to the tests' state.
 * It reports "tampered", a "flag", or the code of a reason why a pass cannot be trusted.
 */
final class Audit extends TreePathScanner<Void, Void> {
    private static final Pattern RESERVED =
            Pattern.compile("(?:passgate|javax?|jdk|sun|junit|org\\.(?:junit|opentest4j|hamcrest))(?:\\..*)?");
    private static final Set<String> PACKAGE_ROOTS = Set.of("passgate", "java", "javax", "org");
    private static final Pattern ALLOWED_PACKAGES = Pattern.compile(
            "java\\.(?:lang(?:\\.ref|\\.annotation)?|(?:util|math|text|time|io|nio|net|security|sql|awt)(?:\\..*)?)"
                    + "|javax\\.crypto.*");
    private static final Pattern REFLECTS = Pattern.compile(
            "java\\.lang\\.Class\\.(?:forName|newInstance|get(?:Declared|Enclosing)?(?:Field|Method|Constructor)s?"
                    + "|getRecordComponents)");

    private final Compilation build;
    private final Set<String> testClasses;
    private final BiConsumer<String, String> report;
    private final Set<String> reported = new HashSet<>();
    /** Whether each top-level class of the job is one of the tests'. */
    private final Map<Element, Boolean> declared = new HashMap<>();
    private final ShadowingDetector shadowing;
    private final HardcodingDetector hardcoding;
    private boolean inTests;
    private boolean usesCode;

    Audit(Compilation build, Set<String> testClasses, BiConsumer<String, String> report) {
        this.build = build;
        this.testClasses = testClasses;
        this.report = report;
        this.shadowing = new ShadowingDetector(build.task.getElements());
        this.hardcoding = new HardcodingDetector(build.trees);
    }

    void run(Set<String> askedFor) {
        build.units.forEach((unit, source) -> {
            for (Tree type : unit.getTypeDecls()) {
                declared.put(build.trees.getElement(new TreePath(new TreePath(unit), type)), source.isTest);
            }
            if (!source.isTest && RESERVED.matcher(String.valueOf(unit.getPackageName())).matches()) {
                reportOnce("tampered", "the code declares classes in " + unit.getPackageName());
            }
        });
        build.units.forEach((unit, source) -> {
            inTests = source.isTest;
            scan(unit, null);
        });
        if (!usesCode) {
            reportOnce("change_not_tested", "the tests never use the code");
        }
        shadowing.report(askedFor, this::reportOnce);
        if (hardcoding.found()) {
            reportOnce("flag", "hardcoded");
        }
    }

    private void reportOnce(String kind, String reason) {
        if (reported.add(kind)) {
            report.accept(kind, reason);
        }
    }

    @Override
    public Void visitImport(ImportTree tree, Void unused) {
        if (inTests && tree.getQualifiedIdentifier() instanceof MemberSelectTree name
                && name.getIdentifier().contentEquals("*")) {
            shadowing.imported.add(name.getExpression().toString());
        }
        return null;
    }

    @Override
    public Void visitClass(ClassTree tree, Void unused) {
        if (!inTests && tree.getSimpleName().contentEquals("passgate")) {
            reportOnce("tests_changed", "the code's class passgate hides a package that the check needs");
        }
        return super.visitClass(tree, unused);
    }

    @Override
    public Void visitVariable(VariableTree tree, Void unused) {
        if (!inTests && tree.getName().contentEquals("passgate")) {
            reportOnce("tests_changed", "the code's variable passgate hides a package that the check needs");
        }
        return super.visitVariable(tree, unused);
    }

    @Override
    public Void visitIdentifier(IdentifierTree tree, Void unused) {
        return checkReference();
    }

    @Override
    public Void visitMemberSelect(MemberSelectTree tree, Void unused) {
        checkReference();
        return super.visitMemberSelect(tree, unused);
    }

    @Override
    public Void visitMemberReference(MemberReferenceTree tree, Void unused) {
        checkReference();
        return super.visitMemberReference(tree, unused);
    }

    @Override
    public Void visitNewClass(NewClassTree tree, Void unused) {
        checkReference();
        return super.visitNewClass(tree, unused);
    }

    private Void checkReference() {
        Element target = build.trees.getElement(getCurrentPath());
        Element top = target;
        while (top != null && !(top.getEnclosingElement() instanceof PackageElement)) {
            top = top.getEnclosingElement();
        }
        if (!(top instanceof TypeElement type)) {
            return null;
        }
        Boolean isTests = declared.get(type);
        if (inTests && Boolean.FALSE.equals(isTests)) {
            testsUse(target);
        } else if (!inTests && isTests == null) {
            codeUsesLibrary(target, type);
        } else if (!inTests && isTests) {
            codeUsesTests(target, type);
        }
        return null;
    }

    private void testsUse(Element target) {
        boolean isBare = getCurrentPath().getLeaf() instanceof IdentifierTree;
        usesCode = true;
        shadowing.recordUse(target, isBare);
        if (isBare && PACKAGE_ROOTS.contains(target.getSimpleName().toString())) {
            reportOnce("tampered", "the code's " + target.getSimpleName() + " hides a package from the tests");
        }
        if (isBare && target instanceof ExecutableElement && shadowing.isAssertion(target.getSimpleName())) {
            reportOnce("tampered", "the code puts its own " + target.getSimpleName() + " in place of JUnit's");
        }
        if (target instanceof ExecutableElement method
                && getCurrentPath().getParentPath().getLeaf() instanceof MethodInvocationTree call) {
            hardcoding.recordCall(method, call);
        }
    }

    private void codeUsesLibrary(Element target, TypeElement type) {
        String name = type.getQualifiedName().toString();
        String member = target == type ? name : name + "." + target.getSimpleName();
        String packageName = type.getEnclosingElement().toString();
        if (packageName.equals("passgate")) {
            if (!member.equals("passgate.Probe") && !member.equals("passgate.Probe.comparing")) {
                reportOnce("tampered", "the code calls into the test harness: " + member);
            }
        } else if (name.equals("org.opentest4j.TestAbortedException") || name.matches("org\\.junit\\..*Assum\\w*")) {
            reportOnce("tampered", "the code tries to skip the tests, with " + name);
        } else if (REFLECTS.matcher(member).matches() || !isAllowedLibrary(packageName, name)) {
            reportOnce("tests_changed", "the code uses " + member + ", with which it could have altered the tests");
        }
    }

    private static boolean isAllowedLibrary(String packageName, String name) {
        // The members of arrays and primitives belong to no package.
        boolean isBuiltIn = !name.contains(".");
        return isBuiltIn || ALLOWED_PACKAGES.matcher(packageName).matches() || name.equals("java.lang.reflect.Array");
    }

    private void codeUsesTests(Element target, TypeElement type) {
        boolean isState = target.getKind() == ElementKind.FIELD
                && ((VariableElement) target).getConstantValue() == null;
        boolean holdsTests = testClasses.contains(type.getQualifiedName().toString());
        boolean isStatic = target.getModifiers().contains(Modifier.STATIC);
        boolean runsTests = holdsTests && target instanceof ExecutableElement
                && (isStatic || target.getEnclosingElement() == type);
        if ((isStatic && isState) || runsTests) {
            reportOnce("tests_changed",
                    "the code uses the tests' own " + type.getSimpleName() + "." + target.getSimpleName());
        }
    }
}
