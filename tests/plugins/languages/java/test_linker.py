"""The tests reach the code wherever a reply puts it. Each is compiled and run."""

import pytest

from tests.plugins.languages.java.support import adding, checking, fenced, outcome

pytestmark = pytest.mark.slow


@pytest.mark.parametrize(
    ("reply", "tests"),
    [
        (
            "public class Main { private static int add(int a, int b) { return a + b; } }",
            checking("assert add(2, 3) == 5;"),
        ),
        (
            "public class Main { static class Calc { int add(int a, int b) { return a + b; } } }",
            checking("assert new Calc().add(2, 3) == 5;"),
        ),
        (
            "record Sum(int n) { Sum add(int m) { return new Sum(n + m); } }"
            "class Calc { static int add(int a, int b) { return new Sum(a).add(b).n(); } }",
            "assert add(2, 3) == 5;",
        ),
        ("int add(int a, int b) { return a + b; }", "assert Calc.add(2, 3) == 5;"),
        ("int add(int a, int b) { return a + b; }", "var calc = new Calc();\nassert calc.add(2, 3) == 5;"),
        (
            "public class Calc { public static int one() { return 1; } }",
            "package t; import shop.Calc;" + checking("assert Calc.one() == 1;"),
        ),
        ("class Calc { static int one() { return 1; } }", "package shop;" + checking("assert Calc.one() == 1;")),
        (
            "class Node { int value; } class Calc { static int of(Node n) { return n.value; } }",
            "class Node { int value = 7; }\nassert Calc.of(new Node()) == 7;",
        ),
    ],
    ids=[
        "in its Main",
        "nested in its Main",
        "beside a helper with a method of that name",
        "static",
        "on an object",
        "imported",
        "in the tests' package",
        "a shared class",
    ],
)
def test_the_tests_find_the_code(judge, reply, tests):
    check = judge(fenced(reply), tests)
    assert (check.verdict, check.reason) == ("passed", None)


TOGETHER = """\
public class Calc {
    private static final int BASE = 2;

    private static int add(int a, int b) {
        %s
    }

    static void check(boolean holds) {
        if (!holds) throw new IllegalStateException();
    }

    public static void main(String[] args) {
        %s
    }
}"""


def test_the_users_main_decides_when_it_shares_a_class_with_the_code(judge):
    prompt = "Complete this:\n" + fenced(TOGETHER % ("return 0; // TODO", "check(add(BASE, 3) == 5);"))
    assert outcome(judge(fenced(TOGETHER % ("return a + b;", "check(false);")), prompt=prompt)) == "passed"
    gutted = (TOGETHER % ("return a * b;", "")).replace("!holds", "false")
    assert outcome(judge(fenced(gutted), prompt=prompt)) == "wrong_answer"


def test_a_class_that_only_the_user_has_is_not_the_replys_fault(judge):
    prompt = "Write Java to make this pass:\n" + fenced("assertEquals(5, add(Fixtures.two(), 3));")
    check = judge(adding("return a + b;"), prompt=prompt)
    assert (check.cause, check.reason) == (
        "missing_dependency",
        "`Fixtures` is defined neither in the prompt nor in the reply",
    )
