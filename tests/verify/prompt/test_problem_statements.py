"""Which examples of a problem statement become tests, and which are left out and counted."""

from contextlib import suppress

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from passgate.checks import Unverifiable
from passgate.plugins.languages.python import Python
from tests.verify.prompt.everyday import assistant, fenced, user
from tests.verify.prompt.problems import CALLS, CONTESTS, SUM, statement

GOOD = ("nums = [1,2]", "2")
STUB = "count(self, nums: List[int]) -> int"


@pytest.mark.parametrize(
    "example",
    [
        ("nums = [1,1,2]", "2, nums = [1,2,_]"),
        ("nums = [1,2,...,9]", "9"),
        ("nums = {1,2}", "2"),
        ("nums = [1,2], pos = 1", "2"),
        ("nums = [1,2]", "tail connects to node index 1"),
        ("nums = 11111111111111111111111111111101", "31"),
    ],
)
def test_an_example_that_is_not_understood_is_counted(reader, example):
    tests = reader.tests([user(statement("Return the count.", example, GOOD, stub=STUB))])
    assert ([case.expected for case in tests.cases], tests.left_out) == (["2"], 1)


@pytest.mark.parametrize(
    "prompt",
    [
        statement("Return a peak. If there are several, return the index of any of them.", GOOD),
        statement("Return the longest.", GOOD) + 'Explanation: "aba" is also a valid answer.',
        statement("Return a random index.", GOOD),
        statement("Return whether it has a cycle.", ("head = [1,2], pos = 0", "true")),
        statement("Return a copy.", ("adjList = [[]]", "[[]]"), stub="copy(self, node: 'Node') -> 'Node'"),
        "This is an interactive problem.\nSample Input\n1\nSample Output\n? 1",
    ],
)
def test_a_problem_whose_examples_prove_nothing_has_no_tests(reader, prompt):
    assert reader.tests([user(prompt)]) is None


def test_a_tie_that_the_statement_breaks_has_one_answer(reader):
    assert reader.tests([user(statement("If there are multiple answers, return the smallest.", GOOD))])


def test_the_description_of_the_format_is_not_an_example(reader):
    tests = reader.tests([user(CONTESTS["a pasted page"])])
    assert ([(case.stdin, case.stdout) for case in tests.cases], tests.left_out) == (
        [("3\n1 2 4\n", "7"), ("1\n0\n", "0")],
        0,
    )


def test_a_program_is_kept_whole(reader):
    code = f"import sys\n\n{SUM}\nif __name__ == '__main__':\n    assert n\n"
    assert reader.candidate(fenced(code), reader.tests([user(CONTESTS["plain"])])).code == code


def test_examples_that_the_model_wrote_first_are_not_tests(reader):
    problem = statement("Return the count.", GOOD)
    assert reader.tests([user("Set me a problem."), assistant(problem), user(f"Solve it.\n{problem}")]) is None


def test_one_liners_need_the_stub_and_literals(reader):
    lines = ["f(1) => [2]  # why", "* f('a') returns true.", "f(n) => 2", "f(2) -> 1 + 1", "g(1) => 2", "not f(3) == 1"]
    tests = reader.tests([user('def f(x):\n    """\n' + "".join(f"    {line}\n" for line in lines) + '    """')])
    assert [(case.code, case.expected) for case in tests.cases] == [("f(1)", "[2]"), ("f('a')", "True")]
    assert tests.left_out == 2


PAIRS = [*((prompt, code) for prompt, code, *_ in CALLS.values()), *((prompt, SUM) for prompt in CONTESTS.values())]


@pytest.mark.slow
@settings(max_examples=300)
@given(st.sampled_from(PAIRS), st.sampled_from(PAIRS), st.integers(0, 400), st.integers(0, 12), st.booleans())
def test_a_damaged_statement_or_reply_is_read_or_refused(reader, pair, other, start, length, crossed):
    prompt, code = (text[: start % len(text)] + text[start % len(text) + length :] for text in pair)
    with suppress(Unverifiable):
        tests = reader.tests([user(prompt)])
        candidate = tests and reader.candidate(fenced(other[1] if crossed else code), tests)
        assert not candidate or Python().job(candidate, tests).payload["code"].strip()
