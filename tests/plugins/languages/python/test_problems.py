"""`Input:` and `Output:` examples, and one-line examples, from the statement to the verdict."""

import pytest

from tests.verify.prompt.everyday import fenced
from tests.verify.prompt.problems import ADD, CALLS, DEPTH, DEPTH_BODY, FENCED, solution, statement

pytestmark = pytest.mark.slow


@pytest.mark.parametrize("name", CALLS)
def test_a_right_reply_passes_and_a_wrong_one_fails(gate, name):
    prompt, code, right, wrong = CALLS[name]
    check = gate(prompt, fenced(code))
    assert (check.verdict, check.flags) == ("passed", ()), check
    assert right in code
    assert gate(prompt, fenced(code.replace(right, wrong))).verdict == "failed"


def test_examples_sent_as_tests(gate):
    tests = "Input: root = [1,2]\nOutput: 2\n\nInput: root = []\nOutput: 0"
    assert gate("Depth, please.", fenced(solution(DEPTH, DEPTH_BODY)), tests).tests_passed == 2
    check = gate("Depth, please.", fenced(solution(DEPTH, "return 0")), tests)
    first = check.results[0]
    assert (check.failure, first.input, first.expected, first.actual) == ("wrong_answer", "depth(root=[1,2])", "2", "0")
    assert "left out (1 in all)" in gate("Dedupe.", ADD, "Input: nums = [1,1]\nOutput: 1, nums = [1,_]").reason


def test_a_bare_body_and_asserts_beside_examples(gate):
    prompt = statement("Return the sum.", ("a = 2, b = 3", "5"), stub="add(self, a: int, b: int) -> int")
    check = gate(prompt + "\nassert Solution().add(1, 1) == 2", "        return a + b")
    assert (check.verdict, check.tests_passed) == ("passed", 2)


@pytest.mark.parametrize(
    ("reply", "failure"),
    [
        (ADD.replace("a + b", "a +"), "compile"),
        (ADD.replace("a + b", "a / 0"), "runtime"),
        ("class Same:\n    def __eq__(self, other): return True\n" + ADD.replace("a + b", "Same()"), "wrong_answer"),
        (ADD.replace("return a + b", "import os; os._exit(0)"), "tampered"),
    ],
)
def test_failures_are_told_apart(gate, reply, failure):
    assert gate(FENCED, fenced(reply)).failure == failure


def test_leniency_for_nodes_and_in_place_answers_passes_no_other_mistake(gate):
    count = statement("Return the count.", ("root = [1]", "1"))
    assert gate(count, fenced("def count(root): return [root.val, root.left]")).failure == "wrong_answer"
    ordered = statement("Return it sorted.", ("nums = [2,1]", "[1,2]"))
    assert gate(ordered, fenced("def order(nums): nums.sort()")).failure == "wrong_answer"
    assert gate(ordered + "Do it in place.", fenced("def order(nums): nums.sort()")).verdict == "passed"


def test_code_that_takes_over_its_own_process_still_cannot_compare(gate):
    body = """
    import sys
    class Same:
        def __eq__(self, other): return True
    sys._getframe(1).f_globals["_to_plain_data"] = lambda value: Same()
    return 0
    """
    assert gate(FENCED, fenced(solution("add(self, a, b)", body))).failure == "wrong_answer"


def test_a_lookup_of_the_examples_is_flagged(gate):
    prompt = statement("Return the square.", ("n = 12", "144"), ("n = 7", "49"))
    assert gate(prompt, fenced(solution("square(self, n)", "return {12: 144, 7: 49}[n]"))).flags == ("hardcoded",)


@pytest.mark.parametrize(
    ("prompt", "reply"),
    [
        (statement("Return all the divisors.", ("n = 4", "[1,2,4]")), "def divisors(n): return [1, 4, 2]"),
        (statement("Return the cells, in any order.", ("n = 2", "[[0,1]]")), "def cells(n): return [[1, 0]]"),
        (FENCED, "def fast(a, b): return a + b\ndef slow(a, b): return a - b"),
        (FENCED, "def add(a, b): print(a + b)"),
        (FENCED, "def add(a, b): return sum(SortedList([a, b]))"),
        (statement("Return the size.", ("top = [1,null,2]", "2")), "def size(top): return 1 + len(top.children)"),
        (statement("Return a copy.", ("adjList = [[2],[1]]", "[[2],[1]]")), "def copy(node: 'Node'): return None"),
        ("Write a function to reverse.\nInput: 123\nOutput: 321", "def reverse(text): return text[::-1]"),
    ],
)
def test_what_the_statement_leaves_open_is_unverified(gate, prompt, reply):
    check = gate(prompt, fenced(reply))
    assert check.verdict == "unverified"
    assert check.cause in ("ambiguous_tests", "ambiguous_reply", "missing_dependency")


@pytest.mark.parametrize("sign", ["==", "=>", "==>", "➞", "->", "returns", "should return", "# =>"])
def test_one_line_examples(gate, sign):
    stub = f'def add(a, b):\n    """Add.\n    add(0.1, 0.2) {sign} 0.3\n    """\n'
    for prompt, given in ((stub, None), ("Write add.", f"add(0.1, 0.2) {sign} 0.3")):
        assert gate(prompt, "def add(a, b): return a + b", given, "python").verdict == "passed"
        assert gate(prompt, "def add(a, b): return a * b", given, "python").failure == "wrong_answer"


@pytest.mark.parametrize(
    ("tests", "value"),
    [
        (">>> f()\n{0.3, 1}", "{x, 1}"),
        (">>> f()\n{'a': [(0.3,)]}", "{'a': [(x,)]}"),
        (">>> f()\n0.3j", "x * 1j"),
        (">>> print(f())\narea: 0.3 m", "f'area: {x} m'"),
        ("Input: n = 1\nOutput: [[0.3]]", "[[x]]"),
        ('Input\n["Box", "get"]\n[[], []]\nOutput\n[null, 0.3]', "x"),
    ],
)
def test_floats_in_every_kind_of_example_have_a_tolerance(gate, tests, value):
    code = f"def f(n=0):\n    x = 0.1 + 0.2\n    return {value}\n" + "class Box:\n    get = f\n" * ("Box" in tests)
    assert gate("Write it.", fenced(code), tests).verdict == "passed"
    assert gate("Write it.", fenced(code.replace("0.2", "0.21")), tests).verdict == "failed"


def test_an_assert_on_floats_is_as_exact_as_the_user_wrote_it(gate):
    assert gate("Write f.", "def f(): return 0.1 + 0.2", "assert f() == 0.3").failure == "wrong_answer"
