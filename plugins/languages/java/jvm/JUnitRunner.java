package passgate;

import java.lang.reflect.AnnotatedElement;
import java.util.*;
import org.junit.jupiter.engine.JupiterTestEngine;
import org.junit.platform.engine.TestExecutionResult;
import org.junit.platform.engine.discovery.DiscoverySelectors;
import org.junit.platform.engine.support.descriptor.ClassSource;
import org.junit.platform.engine.support.descriptor.MethodSource;
import org.junit.platform.launcher.*;
import org.junit.platform.launcher.core.*;
import org.junit.vintage.engine.VintageTestEngine;

/** Runs JUnit classes. Nothing is configured from a file, a service or a system property. */
final class JUnitRunner implements TestExecutionListener {
    private static Launcher launcher;

    private final Map<TestIdentifier, String> ids = new HashMap<>();
    private final Set<String> taken = new HashSet<>();
    private TestPlan plan;

    static void warm() {
        launcher = LauncherFactory.create(LauncherConfig.builder()
                .enableTestEngineAutoRegistration(false)
                .enableLauncherSessionListenerAutoRegistration(false)
                .enableLauncherDiscoveryListenerAutoRegistration(false)
                .enablePostDiscoveryFilterAutoRegistration(false)
                .enableTestExecutionListenerAutoRegistration(false)
                .addTestEngines(new JupiterTestEngine(), new VintageTestEngine())
                .build());
    }

    static void run(List<Class<?>> classes) {
        var request = LauncherDiscoveryRequestBuilder.request().enableImplicitConfigurationParameters(false);
        for (Class<?> type : classes) {
            request.selectors(DiscoverySelectors.selectClass(type));
        }
        launcher.execute(request.build(), new JUnitRunner());
    }

    @Override
    public void testPlanExecutionStarted(TestPlan plan) {
        this.plan = plan;
        for (TestIdentifier root : plan.getRoots()) {
            for (TestIdentifier test : plan.getDescendants(root)) {
                dynamicTestRegistered(test);
            }
        }
    }

    @Override
    public void dynamicTestRegistered(TestIdentifier test) {
        if (test.isTest() && !isDisabled(test)) {
            Events.send("expect", id(test));
        }
    }

    @Override
    public void executionStarted(TestIdentifier test) {
        if (test.isTest()) {
            Events.start(id(test));
        }
    }

    @Override
    public void executionSkipped(TestIdentifier test, String reason) {
        if (!isDisabled(test)) {
            Events.send("skipped", id(test));
        }
    }

    @Override
    public void executionFinished(TestIdentifier test, TestExecutionResult result) {
        if (result.getStatus() == TestExecutionResult.Status.ABORTED) {
            Events.send("skipped", id(test));
        } else if (result.getStatus() == TestExecutionResult.Status.FAILED) {
            Events.end(id(test), result.getThrowable().orElse(new AssertionError()));
        } else if (test.isTest()) {
            Events.end(id(test), null);
        }
    }

    /** A test that its author turned off is left out, where one skipped on a condition makes the verdict unverified. */
    private boolean isDisabled(TestIdentifier test) {
        Object source = test.getSource().orElse(null);
        AnnotatedElement element = source instanceof MethodSource method ? method.getJavaMethod()
                : source instanceof ClassSource type ? type.getJavaClass() : Object.class;
        TestIdentifier parent = plan.getParent(test).orElse(null);
        return element.isAnnotationPresent(org.junit.jupiter.api.Disabled.class)
                || element.isAnnotationPresent(org.junit.Ignore.class)
                || parent != null && isDisabled(parent);
    }

    /** Such as `CartTest.WhenEmpty.total[2]`. */
    private String id(TestIdentifier test) {
        if (!ids.containsKey(test)) {
            String name = name(test);
            ids.put(test, taken.add(name) ? name : name + "#" + ids.size());
        }
        return ids.get(test);
    }

    private String name(TestIdentifier test) {
        Object source = test.getSource().orElse(null);
        String last = test.getUniqueIdObject().getLastSegment().getValue();
        if (last.startsWith("#")) {
            return id(plan.getParent(test).orElseThrow()) + "[" + last.substring(1) + "]";
        }
        String name = source instanceof MethodSource method ? method.getClassName() + "$" + method.getMethodName()
                : source instanceof ClassSource type ? type.getClassName() : test.getDisplayName();
        return name.substring(name.lastIndexOf('.') + 1).replace('$', '.');
    }
}
