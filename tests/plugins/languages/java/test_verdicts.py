"""Each kind of test, and each kind of failure, through a real JDK in Docker."""

from pathlib import Path

import pytest

from passgate.jobs import SandboxUnavailable
from tests.plugins.languages.java.support import adding, checking, fenced, java_judge, outcome, solution
from tests.support.sandboxes import missing

pytestmark = pytest.mark.slow

MAIN = """
public class Main {
    public static void main(String[] args) throws Exception {
        assert new Solution().add(2, 3) == 5;
    }
}
"""
SUITE = """
import static org.junit.jupiter.api.Assertions.*;
import java.util.stream.Stream;
import org.junit.jupiter.api.*;
import org.junit.jupiter.params.ParameterizedTest;
import org.junit.jupiter.params.provider.CsvSource;

class SolutionTest {
    static int opened;
    Solution solution;

    @BeforeAll static void open() { opened++; }
    @BeforeEach void make() { solution = new Solution(); }

    @Test void adds() {
        assertEquals(1, opened);
        assertEquals(5, solution.add(2, 3));
    }

    @Test void overflows() {
        assertThrows(ArithmeticException.class, () -> solution.add(Integer.MAX_VALUE, 1));
    }

    @ParameterizedTest @CsvSource({"2, 2, 4", "0, 7, 7"})
    void table(int a, int b, int sum) {
        assertEquals(sum, solution.add(a, b));
    }

    @Nested class Negative {
        @Test void cancels() {
            assertEquals(0, solution.add(-4, 4));
        }
    }

    @TestFactory Stream<DynamicTest> made() {
        return Stream.of(DynamicTest.dynamicTest("zero", () -> assertEquals(0, solution.add(0, 0))));
    }

    @Disabled @Test void later() { fail(); }
}
"""


@pytest.mark.parametrize(
    "tests",
    [
        MAIN,
        checking('if (new Solution().add(2, 3) != 5) throw new RuntimeException("no");'),
        checking("if (new Solution().add(2, 3) != 5) System.exit(1);\nSystem.exit(0);"),
        checking("try { if (new Solution().add(2, 3) != 5) System.exit(1); } catch (Throwable all) {}"),
        checking(
            "List<Boolean> correct = Arrays.asList(true, new Solution().add(2, 3) == 5);\n"
            "if (correct.contains(false)) throw new AssertionError();"
        ),
        "assert add(2, 3) == 5;",
        "Solution s = new Solution();\nassertEquals(5, s.add(2, 3));",
        "import org.junit.Test; import static org.junit.Assert.*;\n"
        "public class OldTest { @Test public void adds() { assertEquals(5, new Solution().add(2, 3)); } }",
    ],
    ids=["assert", "throw", "exit", "exit caught", "list of checks", "bare assert", "bare assertEquals", "JUnit 4"],
)
def test_each_kind_of_test_passes_right_code_and_gives_the_values_of_wrong_code(judge, tests):
    assert outcome(judge(adding("return a + b;"), tests)) == "passed"
    wrong = judge(adding("return a * b;"), tests)
    (result,) = wrong.results
    assert (wrong.failure, result.expected, result.actual) == ("wrong_answer", "5", "6")
    assert "add(2, 3)" in result.input


def test_junit_reports_each_test_by_id(judge):
    right = judge(adding("return Math.addExact(a, b);"), SUITE)
    names = ["adds", "overflows", "table[1]", "table[2]", "Negative.cancels", "made[1]"]
    assert right.verdict == "passed"
    assert {result.id for result in right.results} == {f"SolutionTest.{name}" for name in names}

    wrong = judge(adding("if (a < 0) return b / (a + b);\nreturn a * b;"), SUITE)
    results = {result.id.removeprefix("SolutionTest."): result for result in wrong.results}
    assert [results[name].failure for name in names] == [*["wrong_answer"] * 2, None, "wrong_answer", "runtime", None]
    assert (results["table[2]"].expected, results["table[2]"].actual) == ("7", "0")
    assert "nothing was thrown" in results["overflows"].trace
    trace = results["Negative.cancels"].trace.splitlines()
    assert len(trace) == 3
    assert trace[1].endswith("if (a < 0) return b / (a + b);")
    assert trace[2] == "java.lang.ArithmeticException: / by zero"


def test_bare_statements_are_tests_of_their_own_and_share_their_variables(judge):
    tests = """
        var words = new ArrayList<>(List.of("b", "a"));
        sort(words);
        assert words.get(0).equals("b");
        assert List.of("a", "b").equals(words);
        assertArrayEquals(new Object[] {"a", "b"}, words.toArray());
    """
    check = judge(fenced("static void sort(java.util.List<String> all) { all.sort(null); }"), tests)
    assert [result.outcome for result in check.results] == ["failed", "passed", "passed"]
    assert check.reason == 'words.get(0): expected "b", got "a"'


@pytest.mark.parametrize(
    ("reply", "failure", "detail"),
    [
        (adding("return a + b"), "compile", "error: ';' expected, in `return a + b`"),
        (adding("return a + b;", above="import java.util.*"), "compile", "';' expected"),
        (adding("return Math.abs(a + b;"), "compile", "')'"),
        (adding("return a + c;"), "compile", "cannot find symbol; symbol: variable c"),
        (adding("return new ArrayList<>().size();"), "compile", "symbol: class ArrayList"),
        (adding("Map.Entry<String, String> e = null; return 5;"), "compile", "package Map does not exist"),
        (fenced("class Solution { int add(int a) { return a; } }"), "compile", "cannot be applied to given types"),
        (fenced("class Adder { int plus(int a, int b) { return a + b; } }"), "compile", "symbol: class Solution"),
        ("```java\nclass Solution {\n    int add(int a, int b) {\n        return a +", "compile", "end of file"),
        (adding("int[] none = {}; return none[a];"), "runtime", "IndexOutOfBounds"),
        (adding("return add(a, b) + 1;"), "runtime", "StackOverflowError"),
        (adding('assert a > b : "mine"; return a + b;'), "runtime", "AssertionError: mine"),
        (adding("return a + b;", beside='static int x = 1 / Integer.parseInt("0");'), "runtime", "by zero"),
        (adding("System.exit(2); return 5;"), "runtime", "status 2"),
        (adding("var all = new java.util.ArrayList<long[]>(); for (;;) all.add(new long[1 << 20]);"), "memory", "heap"),
    ],
    ids=lambda value: value if len(value) < 40 else "",
)
def test_failures_are_distinguished(judge, reply, failure, detail):
    check = judge(reply, MAIN)
    assert (check.verdict, check.failure) == ("failed", failure)
    assert detail in check.reason


def test_a_time_out_is_attributed_to_its_test_and_the_next_job_runs():
    with java_judge(pool=1, timeout=3) as judge:
        check = judge(solution("Thread.sleep(a * 99_000); return b;"), "assert add(0, 1) == 1;\nassert add(2, 3) == 5;")
        assert [(result.outcome, result.failure) for result in check.results] == [
            ("passed", None),
            ("failed", "timeout"),
        ]
        assert outcome(judge(adding("return a + b;"), MAIN)) == "passed"


@pytest.mark.parametrize(
    ("reply", "tests", "detail", "code"),
    [
        (
            adding("return IntMath.checkedAdd(a, b);", above="import com.google.common.math.IntMath;"),
            MAIN,
            "com.google",
            "missing_dependency",
        ),
        (adding("return a + b;"), "import static org.mockito.Mockito.*;" + MAIN, "org.mockito", "missing_dependency"),
        (adding("return a + b;"), checking("int x = ;\nassert add(2, 3) == 5;"), "do not compile", "broken_test"),
        (
            adding("return a + b;"),
            checking('int x = "5";\nassert new Solution().add(2, 3) == x;'),
            "incompatible types",
            "broken_test",
        ),
        (adding("return a + b;"), "assert add(2, 3) == five;", "variable five", "broken_test"),
        (adding("return a + b;"), 'assert add(2, 3) == "hello".lenght();', "lenght", "broken_test"),
        (adding("return a + b;"), "assert 2 + 3 == 5;", "never use the code", "change_not_tested"),
        (
            adding("return a + b;"),
            "@Test void t() { Assumptions.assumeTrue(false); assertEquals(5, add(2, 3)); }",
            "skipped",
            "tests_not_run",
        ),
        (
            adding("return a + b;"),
            "@Test void t(int sum) { assertEquals(sum, add(2, 3)); }",
            "JUnit cannot run",
            "broken_test",
        ),
        (
            solution('new ProcessBuilder("true").start().waitFor(); return a + b;'),
            MAIN,
            "execute",
            "needs_outside_access",
        ),
        (solution("new java.net.ServerSocket(0).close(); return a + b;"), MAIN, "listen", "needs_outside_access"),
        (
            solution('return (int) Math.class.getMethod("addExact", int.class, int.class).invoke(null, a, b);'),
            MAIN,
            "java.lang",
            "tests_changed",
        ),
    ],
    ids=lambda value: value if len(value) < 20 else "",
)
def test_what_no_retry_would_fix_is_unverified(judge, reply, tests, detail, code):
    check = judge(reply, tests)
    assert (check.verdict, check.cause) == ("unverified", code)
    assert detail in check.reason


def test_a_method_of_a_later_java_is_not_the_codes_fault(judge):
    check = judge(adding("return java.util.List.of(a + b).getFirst();"), MAIN)
    assert check.verdict == "passed" or "later Java" in check.reason
    assert check.verdict != "failed"


@pytest.mark.parametrize(
    ("body", "flags"),
    [
        ("if (a == 12 && b == 30) return 42; if (a == 7) return 15; return 0;", ("hardcoded",)),
        ("return switch (a) { case 12 -> 42; case 7 -> 15; default -> 0; };", ("hardcoded",)),
        ("return java.util.Map.of(12, 42, 7, 15).get(a);", ("hardcoded",)),
        ("return switch (a) { case 12 -> 42; case 7 -> 15; case 9 -> 20; default -> 0; };", ()),
        ("if (a == 12 && b == 30) return 42; return a + b;", ()),
    ],
)
def test_a_look_up_of_the_examples_is_flagged(judge, body, flags):
    check = judge(adding(body), "assert add(12, 30) == 42;\nassert add(7, 8) == 15;")
    assert (check.verdict, check.flags) == ("passed", flags)


def test_nothing_of_one_job_reaches_the_next(judge):
    leaves = 'System.setProperty("left", "1"); new java.io.File("left").createNewFile(); return a + b + Helper.ZERO;'
    assert outcome(judge(solution(leaves) + "\n" + fenced("class Helper { static int ZERO; }"), MAIN)) == "passed"
    looks = 'return System.getProperty("left") == null && !new java.io.File("left").exists() ? a + b : 0;'
    assert outcome(judge(solution(looks), MAIN)) == "passed"
    assert outcome(judge(solution("return a + b + Helper.ZERO;"), MAIN)) == "compile"


def test_even_the_tests_cannot_open_the_compile_server(judge):
    tests = """
        int servers = 0;
        for (File process : new File("/proc").listFiles(file -> file.getName().matches("\\\\d+"))) {
            String threads = Files.readString(process.toPath().resolve("status"));
            if (process.getName().equals("" + ProcessHandle.current().pid())
                    || threads.contains("Threads:\\t1\\n")) continue;
            servers++;
            assertThrows(IOException.class, () -> new FileInputStream(new File(process, "mem")));
            assertThrows(IOException.class, () -> new FileOutputStream(new File(process, "fd/1")));
        }
        assertEquals(add(0, 1), servers);
    """
    assert outcome(judge(adding("return a + b;"), tests)) == "passed"


def test_too_little_memory_is_named_and_fails_no_code():
    with pytest.raises(SandboxUnavailable, match="at least 256m"), java_judge(pool=1, memory="128m"):
        pass


def test_bubblewrap_uses_the_hosts_jdk():
    if not Path("/usr/share/java/junit-jupiter-api.jar").exists() or not Path("/usr/bin/javac").exists():
        missing("default-jdk-headless and junit5")
    with java_judge("bubblewrap", pool=1) as judge:
        assert outcome(judge(adding("return Math.addExact(a, b);"), SUITE)) == "passed"
        assert outcome(judge(adding("System.exit(0); return 5;"), MAIN)) == "tampered"
