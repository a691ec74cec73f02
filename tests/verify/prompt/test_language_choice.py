"""The choice among languages. The plugins here are stand-ins that read any tests, so only the choice shows."""

import pytest

from passgate.checks import Case, Unverifiable, VisibleTests
from passgate.plugins.extractors.markdown import extract
from passgate.plugins.languages.python import Python
from passgate.verify.prompt.conversation_reader import ConversationReader
from tests.verify.prompt.everyday import fenced, user

CALL = "assert(add(2, 3) == 5)"
STATEMENT = "assert add(2, 3) == 5"


class StandIn:
    def __init__(self, name):
        self.name = name

    def read_tests(self, tests, prompt):
        if tests.count("(") != tests.count(")"):
            raise ValueError(f"passgate.tests is not valid {self.name}")
        return VisibleTests(language=self.name, cases=(Case(id="1", kind="assert", code=tests),))

    def find_tests(self, blocks):
        return self.read_tests(CALL, blocks) if any("assert" in block.text for block in blocks) else None

    def assemble(self, blocks, tests):
        return None


READER = ConversationReader(
    {name: StandIn(name) for name in ("lisp", "java", "javascript")} | {"python": Python()}, [extract]
)


@pytest.mark.parametrize(
    ("name", "language"),
    [("py", "python"), ("Python3", "python"), ("JS", "javascript"), ("node", "javascript"), ("lisp", "lisp")],
)
def test_the_requests_own_word_decides(name, language):
    assert READER.tests([user("Write add in Java.")], CALL, name).language == language


@pytest.mark.parametrize(
    ("prompt", "tests", "language"),
    [
        ("Write add.", CALL, "python"),
        ("Write add.", STATEMENT, "python"),
        ("Write add in JavaScript.", CALL, "javascript"),
        ("Write a JS function add.", CALL, "javascript"),
        ("Write add using Node.js.", CALL, "javascript"),
        ("Add a value to node lists.", CALL, "python"),
        ("Write add in Java.", STATEMENT + ";", "java"),
        ("Write add in Python.", STATEMENT + ";", "python"),
        ("Write add in Python.", CALL + ";", "python"),
        ("Complete:\n" + fenced("function add(a, b) {}", "js"), CALL, "javascript"),
        ("Complete:\n" + fenced("(defun add (a b))", "lisp"), CALL, "lisp"),
        ("Port this to Python:\n" + fenced("function add(a, b) {}", "js"), CALL, "python"),
        ("Write add for:\n" + fenced("[2, 3]", "json"), CALL, "python"),
        ("def add(a, b):\n    pass", STATEMENT + ";", "python"),
        ("const add = (a, b) => {", CALL, "javascript"),
        ("Write add.", STATEMENT + ";", "java"),
        ("Write add.", CALL + ";", "javascript"),
        ("Write add.", "assert.equal(add(2, 3), 5)", "javascript"),
        ("Write add.", "@Test\nvoid adds() {\n  assertEquals(5, add(2, 3));\n}", "java"),
        ("Write lex.", "assert lex('assert_eq!(a === b);') == 5  # std::max", "python"),
        ("Write a function that turns a filter into SQL.", STATEMENT, "python"),
    ],
)
def test_the_prompt_and_then_the_form_decide(prompt, tests, language):
    assert READER.tests([user(prompt)], tests).language == language


def test_the_latest_turn_that_names_a_language_decides():
    turns = [user("Write add in Python."), user("Now do it in JavaScript."), user("Again.")]
    assert READER.tests(turns, CALL).language == "javascript"


@pytest.mark.parametrize(
    ("prompt", "tests", "language"),
    [
        ("Write add in TypeScript.", "assert.equal(add(2, 3), 5);", "typescript"),
        ("Complete:\n" + fenced("function add() {}", "ts"), CALL, "typescript"),
        ("Write add.", "const sum: number = add(2, 3);\nassert(sum === 5);", "typescript"),
        ("Write add.", "#[test]\nfn adds() { assert_eq!(add(2, 3), 5); }", "rust"),
        ("Write add.", "func TestAdd(t *testing.T) {\n\tassert.Equal(t, 5, Add(2, 3))\n}", "go"),
        ("Write add in C.", CALL + ";", "c"),
        ("Write add.", "#include <cassert>\nint main() {\n  assert(add(2, 3) == std::abs(5));\n}", "c++"),
        ("Write add.", "assert_equal 5, add(2, 3)", "ruby"),
        ("Write add in Haskell.", "main = print (add 2 3 == 5)", "haskell"),
    ],
)
def test_tests_in_a_language_with_no_plugin_cannot_be_verified(prompt, tests, language):
    with pytest.raises(Unverifiable) as refusal:
        READER.tests([user(prompt)], tests)
    assert f"{language!r} is not supported" in str(refusal.value)


@pytest.mark.parametrize(
    ("prompt", "tests", "language"),
    [
        ("Write add.", "assert(add(2, 3) == 5", "Python"),
        ("Write add.", "def test_add()\n    assert(add(2, 3) == 5)", "Python"),
        ("Write add.", "assert.equal(add(2, 3), 5", "javascript"),
        ("Write add in Java.", "assert add(2, 3 == 5;", "java"),
    ],
)
def test_the_error_comes_from_the_language_that_was_meant(prompt, tests, language):
    with pytest.raises(ValueError, match=rf"not valid {language}\b"):
        READER.tests([user(prompt)], tests)


@pytest.mark.parametrize(("prompt", "tests"), [("Write add in JavaScript.", STATEMENT), ("Write add.", CALL + ";")])
def test_a_reply_in_another_likely_language_is_not_retried(prompt, tests):
    with pytest.raises(Unverifiable):
        READER.candidate(fenced("add <- function(a, b) a + b", "r"), READER.tests([user(prompt)], tests))


@pytest.mark.parametrize(
    ("message", "language"),
    [
        (f"Write add.\n{CALL}", "python"),
        (f"Write add in JS.\n{CALL}", "javascript"),
        (f"Write add.\n{fenced(CALL, 'js')}", "javascript"),
        (f"Write add in Java.\n{STATEMENT};", "java"),
        (f"Write add in Rust.\n{CALL}", None),
    ],
)
def test_tests_in_a_message_are_chosen_in_the_same_way(message, language):
    tests = READER.tests([user(message)])
    assert (tests and tests.language) == language


def test_an_arrow_after_a_call_is_an_example_and_not_javascript():
    assert READER.tests([user("Write add.")], "add(2, 3) => 5").language == "python"
