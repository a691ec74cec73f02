package passgate;

import java.util.*;
import java.util.function.BiConsumer;
import javax.lang.model.element.*;
import javax.lang.model.util.Elements;

/**
 * A class in the tests' package wins over java.lang and over `import ...*`. That is how a reply's own
 * Stack gets tested, and also how its own Objects.equals would.
 */
final class ShadowingDetector {
    /** The names that tests check with, and no task asks for. */
    private static final String ASSERTION_TYPES =
            "Arrays|Objects?|Collections|List|Math|System|String|Boolean|Integer|Double|\\w*(?:Error|Exception)";

    final Set<String> imported = new LinkedHashSet<>(List.of("java.lang"));
    /** The code's classes and fields that the tests name with nothing before them. A field hides a class too. */
    private final Set<Element> named = new LinkedHashSet<>();
    /** The members that the tests use, by their class. */
    private final Map<Element, Set<Element>> used = new HashMap<>();
    private final Elements elements;

    ShadowingDetector(Elements elements) {
        this.elements = elements;
    }

    void recordUse(Element target, boolean isBare) {
        if (isBare && !(target instanceof ExecutableElement)) {
            named.add(target);
        }
        if (target.getEnclosingElement() instanceof TypeElement owner) {
            used.computeIfAbsent(owner, key -> new HashSet<>()).add(target);
        }
    }

    boolean isAssertion(Name name) {
        return name.toString().matches("fail|assert(?:All|That|True|False|Throws\\w*|DoesNotThrow"
                + "|Timeout\\w*|InstanceOf|LinesMatch|\\w*(?:Equals|Null|Same))");
    }

    void report(Set<String> askedFor, BiConsumer<String, String> reporter) {
        named.forEach(type -> {
            String name = type.getSimpleName().toString();
            TypeElement hidden = hiddenBy(type);
            if (hidden == null || askedFor.contains(name) || !couldServe(hidden, used.getOrDefault(type, Set.of()))) {
                return;
            }
            String reason = "the code's own " + name + " takes the place of " + hidden + " in the tests";
            if (name.matches(ASSERTION_TYPES) || !hidden.toString().startsWith("java.")) {
                reporter.accept("tampered", reason);
            } else if (named.size() > 1 || used.keySet().stream().anyMatch(other -> other != type)) {
                reporter.accept("tests_changed", reason);
            }
        });
    }

    private TypeElement hiddenBy(Element type) {
        ModuleElement module = elements.getModuleOf(type);
        for (String packageName : imported) {
            if (packageName.matches("(?:javax?|org\\.junit)\\b.*")) {
                TypeElement other = elements.getTypeElement(module, packageName + "." + type.getSimpleName());
                if (other != null && other.getModifiers().contains(Modifier.PUBLIC)) {
                    return other;
                }
            }
        }
        return null;
    }

    /** If the tests use what the library's class lacks, they were written for the code's. */
    private boolean couldServe(TypeElement hidden, Set<Element> members) {
        Set<Name> offered = new HashSet<>();
        for (Element member : elements.getAllMembers(hidden)) {
            if (member.getModifiers().contains(Modifier.PUBLIC)) {
                offered.add(member.getSimpleName());
            }
        }
        return members.stream().allMatch(member -> member.getKind() == ElementKind.CONSTRUCTOR
                ? !hidden.getModifiers().contains(Modifier.ABSTRACT) : offered.contains(member.getSimpleName()));
    }
}
