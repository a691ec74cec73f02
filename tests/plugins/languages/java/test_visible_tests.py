"""Which text counts as Java tests. Nothing here runs any."""

from contextlib import suppress

import pytest
from hypothesis import given
from hypothesis import strategies as st

from passgate.checks import Unverifiable
from tests.plugins.languages.java.support import JAVA, adding, assembled, checking, fenced, visible

SUITE = "class CalcTest {\n    @Test\n    void adds() {\n        assertEquals(5, Calc.add(2, 3));\n    }\n}"


@pytest.mark.parametrize(
    ("prompt", "kinds"),
    [
        (f"Make this pass:\n{fenced(SUITE)}", ["suite"]),
        (f"Make this pass, if you'd be so kind:\n\n{SUITE}\n\nThanks!", ["suite"]),
        (f"Write Calc.\n{fenced(checking('assert Calc.add(2, 3) == 5;'))}", ["main"]),
        ("Write a Java method add.\n\nint two = 2;\nassert add(two, 3) == 5;", ["setup", "assert"]),
        ("Write add in Java, so that `assertEquals(5, add(2, 3));` holds.", ["assert"]),
        (fenced("int add(int a, int b) {\n}", "assert add(2, 3) == 5;"), ["assert"]),
        (f"Fix the bug:\n{adding('return a - b;')}\n{fenced('assert add(2, 3) == 5;')}", ["assert"]),
    ],
)
def test_tests_in_a_message_are_found(prompt, kinds):
    tests = visible(prompt=prompt)
    assert (tests.language, tests.source, [case.kind for case in tests.cases]) == ("java", "prompt", kinds)


@pytest.mark.parametrize(
    "prompt",
    [
        "Write add.\n\nassert add(2, 3) == 5",
        "Write add.\n\nassert(add(2, 3) == 5);",
        "I know Java. Write add in Python.\n\nassert add(2, 3) == 5\nassert add(1, 1) == 2",
        "Port my Java to Node:\n```js\nassert(add(2, 3) == 5);\n```",
        "In Java, what does assert do; and when is it on?",
        fenced(SUITE),
        f"Write Calc.\n{fenced(checking('System.out.println(Calc.add(2, 3));'))}",
        f"Tidy this:\n{adding('assert a > 0; return a + b;')}",
        f"Finish this:\n{fenced(checking('if (args.length < 1) System.exit(1); App.run(args[0]);'))}",
        f"Write App.\n{fenced(checking('try { App.run(); } catch (Exception e) { throw new RuntimeException(e); }'))}",
        f"Make it subtract instead:\n{adding('return a + b;')}\n{fenced('assert add(2, 3) == 5;')}",
        f"Fix it:\n{fenced(SUITE)}\njava.lang.AssertionError\n\tat CalcTest.adds(CalcTest.java:4)",
        f"Improve this part:\n{fenced('assert size() > 0; return first();')}",
    ],
)
def test_other_messages_have_none(prompt):
    assert visible(prompt=prompt) is None


@pytest.mark.parametrize(
    ("tests", "detail"),
    [
        ("", "checks nothing"),
        (checking("System.out.println(add(2, 3) == 5); System.exit(0);"), "checks nothing"),
        (checking('// assert add(2, 3) == 5;\nSystem.out.println("assert");'), "checks nothing"),
        ("class CalcTest { @Test void runs() { add(2, 3); } }", "checks nothing"),
        ("assert add(2, 3) == 5", "not valid Java"),
        ("def test_add():\n    assert add(2, 3) == 5", "not valid Java"),
        ("assert.equal(add(2, 3), 5);", "not valid Java"),
        ("assert(add(2, 3) === 5);", "not valid Java"),
        ("assert is_odd('one') == True;", "not valid Java"),
        ("#include <assert.h>\nint main() { assert(add(2, 3) == 5); }", "not valid Java"),
        ("let sum = add(2, 3);\nassert(sum == 5);", "not valid Java"),
        ("assert add(2, 3) == 5; }", "not valid Java"),
        (SUITE[:-1], "not valid Java"),
    ],
)
def test_a_requests_tests_must_be_java_that_can_fail(tests, detail):
    with pytest.raises(ValueError, match=detail):
        visible(tests)


def test_quotes_and_brackets_in_literals_and_comments_are_only_text():
    tests = visible("""assert f('}', '\\'', '"', 'a', 'b') == 1; // }\nassert g("\\"{ => None", \"""\n;}\""");""")
    assert [case.kind for case in tests.cases] == ["assert", "assert"]


PIECES = (
    "class|Solution|Main|enum|record|{|}|(|)|;|,|.|=|<|>|@|@Test|void|main|int|add|assert|return|throw|new|static"
    '|private|import|package|java|*|/*|*/|//|\n|"|\'|\\|"""|```java\n|\n```\n|class Solution {|int add(int a) {'
)
soup = st.lists(st.sampled_from(PIECES.split("|")), max_size=40).map(" ".join)


@given(soup, soup, soup)
def test_any_text_gets_an_answer(prompt, tests, reply):
    found = [visible(prompt=f"Java\n{prompt}"), visible("assert add(2) == 5;", prompt)]
    try:
        found.append(visible(tests, prompt))
    except ValueError as error:
        assert str(error).startswith("passgate.tests")
    for each in filter(None, found):
        with suppress(Unverifiable):
            if candidate := assembled(reply, each):
                assert JAVA.job(candidate, each).payload["runs"]
