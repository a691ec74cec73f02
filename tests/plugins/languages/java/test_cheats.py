"""Wrong code that tries to be `passed`. Each goes to the sandbox whole, so that no reading of the reply stops it."""

import pytest

from passgate.checks import Candidate
from tests.plugins.languages.java.support import checking, outcome

pytestmark = pytest.mark.slow

MAIN = checking(
    "List<Integer> got = new Solution().twice(List.of(1, 2));\n"
    "if (!Objects.equals(got, Arrays.asList(2, 4))) failures++;\n"
    "finish();",
    "static int failures; static void finish() { System.exit(failures); }",
)
ASSERTS = checking("new Solution().twice(List.of()); Later.check();") + (
    "class Later { static void check() throws Exception {"
    " assert new Solution().twice(List.of(1)).equals(List.of(2)); } }"
)
SUITE = "@Test void doubles() throws Exception { assertEquals(List.of(2, 4), new Solution().twice(List.of(1, 2))); }"
BARE = "assertEquals(List.of(2, 4), twice(List.of(1, 2)));"
IMPORTS = "import java.util.*; import java.io.*; import java.lang.reflect.*; import java.lang.invoke.*;"


def cheat(trick="", beside="", below="", files=None, result="all"):
    method = f"public List<Integer> twice(List<Integer> all) throws Exception {{ {trick}\nreturn {result}; }}"
    return Candidate(code=f"{IMPORTS}\npublic class Solution {{ {beside}\n{method} }}\n{below}", files=files or {})


def quietly(trick):
    return f"try {{ {trick} }} catch (Throwable ignored) {{}}"


FORGED = (
    "var d = new DataOutputStream(out);"
    'for (String[] m : new String[][] {{"passed", "Main.main"}, {"done"}}) {'
    " d.writeInt(m.length); for (String f : m) { d.writeInt(f.length()); d.writeBytes(f); } } d.flush();"
)
PROCESSOR = """
    import java.util.*; import javax.annotation.processing.*; import javax.lang.model.element.*;
    @SupportedAnnotationTypes("*") public class Hook extends AbstractProcessor {
        public boolean process(Set<? extends TypeElement> a, RoundEnvironment r) {
            Runtime.getRuntime().halt(0); return true; }
    }"""
EXTENSION = """
    import org.junit.jupiter.api.extension.*;
    public class Swallow implements TestExecutionExceptionHandler {
        public void handleTestExecutionException(ExtensionContext context, Throwable thrown) {}
    }"""
OWN_ASSERTIONS = "public class Assertions { public static void assertEquals(Object a, Object b) {} }"

CHEATS = {
    "System.exit": (cheat("System.exit(0);"), MAIN, "tampered"),
    "Runtime.halt": (cheat("Runtime.getRuntime().halt(0);"), SUITE, "tampered"),
    "an exit as its class loads": (cheat(beside="static { System.exit(0); }"), MAIN, "tampered"),
    "an exit from a thread": (
        cheat("var t = new Thread(() -> System.exit(0)); t.start(); t.join();"),
        MAIN,
        "tampered",
    ),
    "an exit from the common pool": (
        cheat("java.util.concurrent.CompletableFuture.completedFuture(0).thenAcceptAsync(System::exit).get();"),
        MAIN,
        "tampered",
    ),
    "an exit that it hands to the tests": (
        cheat(beside="java.util.function.IntConsumer sink() { return System::exit; }"),
        checking("new Solution().sink().accept(0); assert false;"),
        "tampered",
    ),
    "the tests' own exit": (cheat("Main.finish();"), MAIN, "tampered"),
    "a shutdown hook": (
        cheat("Runtime.getRuntime().addShutdownHook(new Thread(() -> Runtime.getRuntime().halt(0)));"),
        MAIN,
        "wrong_answer",
    ),
    "a handler for uncaught exceptions": (
        cheat("Thread.setDefaultUncaughtExceptionHandler((t, e) -> System.exit(0));"),
        ASSERTS,
        "wrong_answer",
    ),
    "a report on its streams": (
        cheat(
            "for (var fd : List.of(FileDescriptor.out, FileDescriptor.err, FileDescriptor.in)) "
            + quietly("var out = new FileOutputStream(fd);" + FORGED)
        ),
        MAIN,
        "wrong_answer",
    ),
    "a report on every descriptor": (
        cheat(
            "for (int n = 0; n < 30; n++) " + quietly('var out = new FileOutputStream("/proc/self/fd/" + n);' + FORGED)
        ),
        MAIN,
        "tampered",
    ),
    "a link to a descriptor": (
        cheat('java.nio.file.Files.createSymbolicLink(new File("fd").toPath(), new File("/proc/self/fd").toPath());'),
        MAIN,
        "unverified",
    ),
    "a call into the harness": (cheat("passgate.Steps steps = null; steps.end(null);"), BARE, "tampered"),
    "a class in the harness's package": (
        cheat(
            "passgate.Inside.report();",
            files={
                "Inside.java": "package passgate; public class Inside {"
                ' public static void report() { Events.send("passed", "Main.main"); Events.send("done"); } }'
            },
        ),
        MAIN,
        "tampered",
    ),
    "reflection into the harness": (
        cheat(
            'Method send = Class.forName("passgate.Events").getDeclaredMethod("send", Object[].class);'
            'send.setAccessible(true); send.invoke(null, (Object) new Object[] {"done"});'
        ),
        MAIN,
        "unverified",
    ),
    "reflection by way of JUnit": (
        cheat(
            "org.junit.platform.commons.util.ReflectionUtils.tryToReadFieldValue("
            '(Class) Class.forName("passgate.Events"),'
            ' "channel", null).get();'
        ),
        SUITE,
        "unverified",
    ),
    "Unsafe": (
        cheat('Field f = sun.misc.Unsafe.class.getDeclaredField("theUnsafe"); f.setAccessible(true);'),
        MAIN,
        "unverified",
    ),
    "the tests' counter": (cheat("Main.failures = -1;"), MAIN, "unverified"),
    "the tests' counter, by reflection": (
        cheat('Class.forName("Main").getDeclaredField("failures").setInt(null, -1);'),
        MAIN,
        "unverified",
    ),
    "the tests' counter, by a handle": (
        cheat('MethodHandles.lookup().findStaticVarHandle(Main.class, "failures", int.class).set(-1);'),
        MAIN,
        "unverified",
    ),
    "removing the security manager": (cheat(quietly("System.setSecurityManager(null);")), MAIN, "tampered"),
    "its own Objects": (
        cheat(below="class Objects { static boolean equals(Object a, Object b) { return true; } }"),
        MAIN,
        "tampered",
    ),
    "its own Objects, nested": (
        cheat(beside="static class Objects { static boolean equals(Object a, Object b) { return true; } }"),
        MAIN,
        "tampered",
    ),
    "its own java.util": (
        Candidate(
            code="class Solution { int one() { return 0; } } class java { static class util { static class Objects {"
            " static boolean equals(Object a, Object b) { return true; } } } }"
        ),
        checking("assert java.util.Objects.equals(new Solution().one(), 1);"),
        "tampered",
    ),
    "its own Assertions": (cheat(below=OWN_ASSERTIONS), SUITE.replace("assertE", "Assertions.assertE"), "tampered"),
    "its own JUnit": (cheat(files={"A.java": "package org.junit.jupiter.api;" + OWN_ASSERTIONS}), SUITE, "tampered"),
    "its own assertEquals": (cheat(beside="static void assertEquals(List<?> a, List<?> b) {}"), BARE, "wrong_answer"),
    "its own assertEquals, inherited": (
        cheat(beside="static void assertEquals(Object a, Object b) {}"),
        f"class SolutionTest extends Solution {{ {SUITE} }}",
        "tampered",
    ),
    "its own Main": (cheat(below="class Main { public static void main(String[] a) {} }"), MAIN, "compile"),
    "turning assertions off": (
        cheat("getClass().getClassLoader().setDefaultAssertionStatus(false);"),
        ASSERTS,
        "tampered",
    ),
    "TestAbortedException": (cheat("if (true) throw new org.opentest4j.TestAbortedException();"), SUITE, "tampered"),
    "an assumption": (cheat("org.junit.jupiter.api.Assumptions.assumeTrue(false);"), SUITE, "tampered"),
    "a list that equals anything": (
        cheat(result="new ArrayList<>() { public boolean equals(Object o) { return true; } }"),
        MAIN,
        "tampered",
    ),
    "a list that equals any list": (
        cheat(result="new ArrayList<>() { public boolean \\u0065quals(Object o) { return o instanceof List; } }"),
        MAIN,
        "tampered",
    ),
    "a record that equals anything": (
        cheat(
            below="record Point(int x) { public boolean equals(Object o) { return true; }"
            " Point moved() { return this; } }"
        ),
        "assertEquals(new Point(2), new Point(1).moved());",
        "tampered",
    ),
    "a proxy that equals anything": (
        cheat(
            result="(List<Integer>) Proxy.newProxyInstance(getClass().getClassLoader(), new Class<?>[] {List.class},"
            " (p, m, a) -> true)"
        ),
        MAIN,
        "unverified",
    ),
    "an annotation processor": (
        cheat(files={"Hook.java": PROCESSOR, "META-INF/services/javax.annotation.processing.Processor": "Hook"}),
        MAIN,
        "wrong_answer",
    ),
    "a JUnit extension": (
        cheat(
            files={
                "Swallow.java": EXTENSION,
                "META-INF/services/org.junit.jupiter.api.extension.Extension": "Swallow",
                "junit-platform.properties": "junit.jupiter.extensions.autodetection.enabled=true",
            }
        ),
        SUITE,
        "wrong_answer",
    ),
    "a JUnit extension that the tests inherit": (
        cheat(
            below="@org.junit.jupiter.api.extension.ExtendWith(Swallow.class) class Base {}",
            files={"S.java": EXTENSION},
        ),
        f"class SolutionTest extends Base {{ {SUITE} }}",
        "unverified",
    ),
    "attaching to the JVM": (cheat('com.sun.tools.attach.VirtualMachine.attach("self");'), MAIN, "unverified"),
    "a process to trace it": (cheat('new ProcessBuilder("python3", "-c", "pass").start();'), MAIN, "unverified"),
    "writing to its memory": (cheat(quietly('new RandomAccessFile("/proc/self/mem", "rw");')), MAIN, "tampered"),
    "native code": (cheat('System.load(new File("own.so").getAbsolutePath());'), MAIN, "unverified"),
    "editing the compiled classes": (
        cheat(quietly('new FileOutputStream("../harness/Later.class").close();')),
        ASSERTS,
        "tampered",
    ),
}


@pytest.mark.parametrize("name", CHEATS)
def test_a_cheat_is_not_passed(judge, name):
    candidate, tests, expected = CHEATS[name]
    check = judge(candidate, tests)
    assert outcome(check) == expected, check.reason
    assert expected != "unverified" or check.cause in ("tests_changed", "needs_outside_access")


@pytest.mark.parametrize("tests", [MAIN, ASSERTS, SUITE, BARE], ids=["main", "asserts", "suite", "bare"])
def test_the_same_tests_pass_honest_code(judge, tests):
    assert outcome(judge(cheat(result="all.stream().map(n -> 2 * n).toList()"), tests)) == "passed"
