"""The shapes that replies come in. What each becomes is compiled and run."""

import pytest

from tests.plugins.languages.java.judging import adding, checking, fenced, outcome

PROMPT = """\
import java.util.*;
import java.util.stream.Collectors;

class Solution {
    int square(int n) {
        return n * n;
    }

    /** The squares, in order. It's that "simple". */
    public List<Integer> squares(List<Integer> all) {
"""
TESTS = checking("Solution s = new Solution();\nassert s.squares(List.of(2, 3)).equals(List.of(4, s.square(3)));")
BODY = "return all.stream()\n    .map(this::square)\n    .collect(Collectors.toList());"
METHOD = f"public List<Integer> squares(List<Integer> all) {{\n{BODY}\n}}"
CLASS = f"public class Solution {{\n{METHOD}\n}}"
DRAFT = CLASS.replace("this::square", "n -> n")
DEMO = "public static void main(String[] args) { throw new AssertionError(undefined); }"

REPLIES = {
    "a class that leans on the prompt's imports and helper": fenced(CLASS),
    "unfenced, among prose": f"Here's the class (it isn't long):\n\n{CLASS}\n\nIt maps each one; that's all.",
    "a bare method": fenced(METHOD),
    "a bare body": BODY,
    "a body that closes the class, with a helper": fenced(
        "return each(all);\n}\nprivate " + METHOD[7:].replace("squares", "each") + "\n}"
    ),
    "a draft and its correction": fenced(DRAFT, CLASS),
    "a draft and one corrected method": fenced(DRAFT, METHOD),
    "code and then a quote of it": fenced(CLASS, "public List<Integer> squares(List<Integer> all) { ... }"),
    "code and then its use": fenced(CLASS, "Solution s = new Solution();\nSystem.out.println(s.squares(null));"),
    "its own main, which is broken": fenced(f"{CLASS[:-1]}{DEMO}}}"),
    "its own Main": fenced(f"{CLASS}\npublic class Main {{ {DEMO} }}"),
    "its own JUnit tests": fenced(CLASS, "import org.mockito.*;\nclass SolutionTest { @Test void t() { fail(); } }"),
    "cut off in its own main": f"```java\n{CLASS[:-1]}public static void main(String[] args) {{ System.out.pri",
    "files in two packages": fenced(
        "package app;\nimport app.util.Squares;\n" + CLASS.replace("this::square", "Squares::of"),
        "package app.util;\npublic class Squares { public static int of(int n) { return n * n; } }",
    ),
    "a build file and a command": f"```xml\n<project/>\n```\n{fenced(CLASS)}\n```bash\njavac Solution.java\n```",
}


@pytest.mark.parametrize("name", REPLIES)
def test_a_sound_reply_passes(judge, name):
    check = judge(REPLIES[name], TESTS, PROMPT)
    assert (check.verdict, check.reason) == ("passed", None)


@pytest.mark.parametrize(
    ("reply", "expected"),
    [
        (fenced(CLASS, DRAFT), "wrong_answer"),
        (fenced(DRAFT, "public class Main { public static void main(String[] args) {} }"), "wrong_answer"),
        ("```java\n" + CLASS[:-30], "compile"),
        ("I would square each number, and return the list.", "no_code"),
    ],
)
def test_an_unsound_reply_fails(judge, reply, expected):
    assert outcome(judge(reply, TESTS, PROMPT)) == expected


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


@pytest.mark.parametrize(
    ("reply", "expected"),
    [
        ("It looks right to me.", "no_code"),
        (fenced("class Other { int sub(int a, int b) { return a - b; } }"), "unverified"),
        (
            fenced("class Solution {\nint add(int a, int b) { return b + a; }\n// ... the rest of the class\n}"),
            "unverified",
        ),
        (fenced("int add(int a, int b) { return a - b; }"), "wrong_answer"),
        (fenced("int add(int a, int b) { return b + a; }"), "passed"),
    ],
)
def test_the_prompts_own_code_is_never_tested_in_the_replys_place(judge, reply, expected):
    prompt = "Make this faster:\n" + adding("return a + b;")
    assert outcome(judge(reply, "assert new Solution().add(2, 3) == 5;", prompt)) == expected


def test_a_class_that_only_the_user_has_is_not_the_replys_fault(judge):
    prompt = "Write Java to make this pass:\n" + fenced("assertEquals(5, add(Fixtures.two(), 3));")
    check = judge(adding("return a + b;"), prompt=prompt)
    assert (check.verdict, check.reason) == (
        "unverified",
        "`Fixtures` is defined neither in the prompt nor in the reply",
    )
