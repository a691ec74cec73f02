"""The program that each shape of reply becomes."""

import pytest

from passgate.checks import Unverifiable
from tests.plugins.languages.java.support import adding, assembled, checking, fenced, outcome, visible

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
    "a class that uses the prompt's imports and helper": fenced(CLASS),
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


def program(reply, tests=TESTS, prompt=PROMPT):
    """Its text with no white space, or None."""
    candidate = assembled(reply, visible(tests, prompt))
    return candidate and squeezed(candidate.code)


def squeezed(text):
    return "".join(text.split())


OTHER_PROGRAMS = ("a body that closes the class, with a helper", "files in two packages")


@pytest.mark.parametrize("name", [name for name in REPLIES if name not in OTHER_PROGRAMS])
def test_a_reply_gives_its_method_with_the_prompts_imports_and_helper_and_no_more(name):
    rest = program(REPLIES[name]).replace("publicclass", "class")
    for part in (METHOD, "int square(int n) { return n * n; }"):
        assert squeezed(part) in rest
        rest = rest.replace(squeezed(part), "", 1)
    expected = squeezed("import java.util.*; import java.util.stream.Collectors; class Solution {}")
    assert rest.replace(squeezed("""/** The squares, in order. It's that "simple". */"""), "") == expected


@pytest.mark.slow
@pytest.mark.parametrize("name", ["a bare body", "cut off in its own main", *OTHER_PROGRAMS])
def test_the_program_compiles_and_passes(judge, name):
    check = judge(REPLIES[name], TESTS, PROMPT)
    assert outcome(check) == "passed", check.reason


@pytest.mark.parametrize("reply", [fenced(CLASS, DRAFT), fenced(DRAFT, f"public class Main {{ {DEMO} }}")])
def test_the_last_version_is_used_even_if_it_is_wrong(reply):
    assert program(reply) == program(fenced(DRAFT)) != program(fenced(CLASS))


def test_prose_is_no_code():
    assert program("I would square each number, and return the list.") is None


@pytest.mark.parametrize(
    "code",
    [
        CLASS[:-30],
        CLASS.replace(";", ""),
        CLASS.replace("stream()", "stream("),
        CLASS.replace("stream()", "stream())"),
        CLASS.replace("> all)", "> all"),
        CLASS.replace("return", 'String s = "open;\nreturn'),
        f"import java.util.*\nimport java.io.*;\n{CLASS}",
        CLASS.replace("all) {", "all)")[:-2],
        "if (all.isEmpty()) return all;\nreturn squares(",
        "int n = all.size());\nreturn all;",
        "if () {}\nreturn all;",
    ],
)
def test_a_syntax_error_is_kept_for_javac(code):
    first, *lines = map(squeezed, code.split("\n"))
    text = program(fenced(code))
    assert [line for line in (first, *lines) if line not in text] == []


@pytest.mark.parametrize("ending", ["", " // é\n{ broken ("])
def test_text_outside_ascii_survives_an_edit(ending):
    members = 'String größe = "😀\ud800\0"; int add(int a, int b) { return new Main().hashCode(); }'
    text = program(fenced(f"/* 日本 */ class Main {{ {members} }}{ending}"), checking("assert add(2, 3) == 5;"), "")
    assert text == squeezed(f"/* 日本 */ class Main {{ {members} }}").replace("Main", "MainCode")


ADDS = ("assert new Solution().add(2, 3) == 5;", "Make this faster:\n" + adding("return a + b;"))


def test_the_prompts_own_code_is_never_tested_in_the_replys_place():
    assert program("It looks right to me.", *ADDS) is None
    assert "a+b" not in program(fenced("int add(int a, int b) { return a - b; }"), *ADDS)


@pytest.mark.parametrize(
    ("reply", "code"),
    [
        (fenced("class Other { int sub(int a, int b) { return a - b; } }"), "partial_code"),
        (adding("return b + a;", beside="// ... the rest of the class"), "partial_code"),
        ("```bash\necho 'public class Solution {}' > Solution.java\n```", "ambiguous_reply"),
        (fenced(*["class A {}"] * 65), "too_large"),
    ],
    ids=["other code", "an excerpt", "in a command", "too many blocks"],
)
def test_a_reply_that_may_be_sound_but_cannot_be_run_is_unverifiable(reply, code):
    with pytest.raises(Unverifiable) as raised:
        program(reply, *ADDS)
    assert raised.value.code == code
