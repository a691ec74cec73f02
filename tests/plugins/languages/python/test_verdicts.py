"""Verdicts, and what a result tells the model."""

import pytest

from passgate.checks import Case
from tests.plugins.languages.python.judging import example, judging, statements, suite

pytestmark = pytest.mark.slow

ADD = "def add(a, b):\n    return a + b\n"
SUBTRACT = ADD.replace("+", "-")


@pytest.fixture(scope="module")
def judge():
    with judging() as judge:
        yield judge


def summary(check):
    return check.verdict, check.failure


def test_every_test_has_a_result(judge):
    check = judge(SUBTRACT, "assert add(2, 0) == 2\nassert add(2, 3) == 5\nassert 7 == add(3, 4)")
    assert summary(check) == ("failed", "wrong_answer")
    assert [(r.id, r.outcome, r.input, r.expected, r.actual) for r in check.results] == [
        ("line-1", "passed", "add(2, 0)", "2", "2"),
        ("line-2", "failed", "add(2, 3)", "5", "-1"),
        ("line-3", "failed", "add(3, 4)", "7", "-1"),
    ]


@pytest.mark.parametrize(
    ("tests", "shown"),
    [
        ("for a, b, c in [(1, 0, 1), (1, 2, 3)]:\n    assert add(a, b) == c", ("add(1, 2)", "3", "-1")),
        ("def check(f):\n    assert f(1, b=2) == 3\ncheck(add)", ("f(1, b=2)", "3", "-1")),
        ("assert add(1, 2) > 0", ("add(1, 2)", "> 0", "-1")),
        ("assert not add(1, 2)", ("add(1, 2)", "False", "-1")),
        (suite("def test_it():\n    got = add(1, 2)\n    assert got == 3"), ("add(1, 2)", "3", "-1")),
        (
            suite("import unittest\nclass T(unittest.TestCase):\n  def test(s): s.assertEqual(3, add(1, 2))"),
            ("add(1, 2)", "3", "-1"),
        ),
        (example("add(1, 2)", "3"), ("add(1, 2)", "3", "-1")),
    ],
)
def test_a_wrong_answer_shows_input_expected_and_actual(judge, tests, shown):
    (result,) = judge(SUBTRACT, tests).results
    assert (result.failure, result.input, result.expected, result.actual) == ("wrong_answer", *shown)


def test_the_input_is_shown_as_it_was_before_the_call(judge):
    (result,) = judge("def top(xs):\n    return xs.pop()", "xs = [2, 1]\nassert top(xs) == 2").results
    assert result.input == "top([2, 1])"


def test_an_exception_shows_the_candidates_line(judge):
    (result,) = judge("def f(x):\n    y = x - 2\n    return 1 / y", "assert f(2) == 3").results
    assert (result.failure, result.input, result.expected) == ("runtime", "f(2)", "3")
    assert result.trace.endswith("line 3, in f\n    return 1 / y\nZeroDivisionError: division by zero")


def test_a_syntax_error_gives_the_compilers_message(judge):
    check = judge("x = 1\ndef add(a, b)\n    return 1", "assert add(1, 2) == 3")
    assert check.failure == "compile"
    assert "line 2" in check.reason and "expected ':'" in check.reason
    assert [result.outcome for result in check.results] == ["not_run"]


def test_a_timeout_is_attributed_to_its_test():
    with judging(timeout=2) as judge:
        check = judge("def f(x):\n    while x: pass", "assert f(0) is None\nassert f(1) is None")
    assert [(r.outcome, r.failure) for r in check.results] == [("passed", None), ("failed", "timeout")]


@pytest.mark.parametrize(
    ("code", "failure"),
    [
        ("def plus(a, b): return a + b", "runtime"),
        ("1 / 0\n" + ADD, "runtime"),
        ("import quick_adder\n" + ADD, "runtime"),
        ("import utils\n" + ADD, "runtime"),
        ("from math import add", "runtime"),
        ("import collections.adding\n" + ADD, "runtime"),
        ("def add(a, b): return add(a, b)", "runtime"),
        ("def add(a, b): return c", "runtime"),
        ("def add(a, b): assert a > 5", "runtime"),
        ("import ctypes\ndef add(a, b): ctypes.string_at(0)", "runtime"),
        ("def add(a, b): return [0] * 10**13", "memory"),
        ("def add(a, b): pass", "wrong_answer"),
    ],
)
@pytest.mark.parametrize(
    "tests",
    ["assert add(1, 2) == 3", suite("from calc import add\ndef test_add():\n    assert add(1, 2) == 3")],
    ids=["assert", "suite"],
)
def test_the_candidates_faults_are_failures(judge, code, tests, failure):
    assert summary(judge(code, tests)) == ("failed", failure)


@pytest.mark.parametrize(
    ("code", "tests", "reason", "cause"),
    [
        ("import pandas\n" + ADD, "assert add(1, 2) == 3", "pandas", "missing_dependency"),
        ("def add(a, b):\n    import flask_login", "assert add(1, 2) == 3", "flask_login", "missing_dependency"),
        ("import obscurelib\n" + ADD, "assert add(1, 2) == 3", "obscurelib", "missing_dependency"),
        ("from itertools import batched\n" + ADD, "assert add(1, 2) == 3", "later Python", "missing_dependency"),
        (ADD, "import scipy.stats\nassert add(1, 2) == 3", "scipy", "missing_dependency"),
        (ADD, "assert add(1, 2) == EXPECTED", "EXPECTED", "broken_test"),
        (ADD, "assert add(1, 2) == int(open('answer.txt').read())", "answer.txt", "needs_outside_access"),
        (ADD, "import math\nassert add(1, 2) == math.three", "broken", "broken_test"),
        (ADD, "x = 1 / 0\nassert add(1, 2) == 3", "broken", "broken_test"),
        (ADD, [Case(id="a", kind="assert", code="assert add(1, 2) ==")], "do not compile", "broken_test"),
        (ADD, "for x in []:\n    assert add(x, 0) == x", "never used", "change_not_tested"),
        (ADD, "for x in range(add(0, 0)):\n    assert x", "no assertion ran", "tests_not_run"),
        (ADD, "assert 1 + 2 == 3", "never used", "change_not_tested"),
        (
            ADD,
            "import subprocess\nassert not len(subprocess.run(['python3', 'add.py'], stderr=-1).stderr)",
            "never used",
            "change_not_tested",
        ),
        (SUBTRACT, ADD + "assert add(1, 2) == 3", "never used", "change_not_tested"),
        (
            "import socket\ndef get(): raise socket.gaierror(-3, 'simulated')",
            "assert get()",
            "network",
            "needs_outside_access",
        ),
        ("def first(): return is_bad(1)", "def is_bad(n): return True\nassert first()", "is_bad", "partial_code"),
        (ADD, suite("def test_it(db):\n    assert add(1, 2) == 3"), "fixture db", "missing_dependency"),
        (
            ADD,
            suite("from m import add\nimport pytest\n@pytest.mark.skip\ndef test_it(): assert 0"),
            "no test",
            "tests_not_run",
        ),
        (ADD, suite("def test_it():\n    add(1, 2)"), "no test", "tests_not_run"),
        (ADD, example("add(1, 2)", "the sum of both"), "could not be understood", "ambiguous_tests"),
    ],
)
def test_what_no_candidate_could_fix_is_unverified(judge, code, tests, reason, cause):
    check = judge(code, tests)
    assert (check.verdict, check.cause) == ("unverified", cause)
    assert reason in check.reason


@pytest.mark.parametrize(
    ("value", "text", "verdict"),
    [
        ("'a'", '"a"', "passed"),
        ("{'b': 2, 'a': 1}", "{'a': 1, 'b': 2}", "passed"),
        ("{3, 1}", "{3, 1}", "passed"),
        ("2.0", "2", "passed"),
        ("0.1 + 0.2", "0.3", "passed"),
        ("[2 / 3]", "[0.667]", "passed"),
        ("2 / 3", "0.6666", "passed"),
        ("3.14159", "3.14", "passed"),
        ("float('nan')", "nan", "passed"),
        ("True", "true", "passed"),
        ("None", "None", "passed"),
        ("None", "", "passed"),
        ("'two words'", "two words", "passed"),
        ("print('a\\n\\nb')", "a\n<BLANKLINE>\nb", "passed"),
        ("print('noise') or 3", "3", "passed"),
        ("print([1, 2])", "[1,2]", "passed"),
        ("list(range(20))", "[0, 1, ..., 19]", "passed"),
        ("__import__('fractions').Fraction(1, 2)", "Fraction(1, 2)", "passed"),
        ("__import__('numpy').arange(2)", "array([0, 1])", "passed"),
        ("1 / 0", "Traceback (most recent call last):\n  ...\nZeroDivisionError: division by zero", "passed"),
        ("{}[1]", "Traceback (most recent call last):\n...\nLookupError", "passed"),
        ("0.54", "0.5", "failed"),
        ("3.15", "3.14", "failed"),
        ("0.668", "0.667", "failed"),
        ("1e-10", "1e-20", "failed"),
        ("10**15 + 1", "1000000000000000", "failed"),
        ("'3'", "3", "failed"),
        ("(1, 2)", "[1, 2]", "failed"),
        ("'a  b'", "'a b'", "failed"),
        ("'abc'", "'a...'", "failed"),
        ("'one word'", "two words", "failed"),
        ("print('b')", "a", "failed"),
        ("None", "two words", "failed"),
        ("3", "", "failed"),
        ("3", "Traceback (most recent call last):\n  ...\nValueError", "failed"),
        ("1 / 0", "Traceback (most recent call last):\n  ...\nValueError", "failed"),
    ],
)
def test_examples_compare_by_value(judge, value, text, verdict):
    assert judge(f"def f():\n    return {value}", example("f()", text)).verdict == verdict


def test_cases_of_every_kind_share_one_namespace(judge):
    cases = statements("x = add(1, 1)") + example("add(x, 1)", "3") + suite("def test_x(): assert x == 2")
    cases.append(Case(id="again", kind="suite", code="def test_x(): assert add(x, x) == 4"))
    check = judge(ADD, cases)
    assert (check.verdict, [r.id for r in check.results]) == ("passed", ["example", "test_x", "test_x (2)"])


PYTEST_FILE = """
    import os, sys, pytest
    sys.path.insert(0, "..")
    from shop.prices import total, save, greet, region, ask
    import shop.prices as prices

    @pytest.fixture
    def basket():
        yield [0.1, 0.2]

    @pytest.mark.parametrize("items, expected", [([], 0), ([1, 2], 3)])
    def test_total(items, expected):
        assert total(items) == expected

    class TestMore:
        def test_approx(self, basket):
            assert prices.total(basket) == pytest.approx(0.3)

    def test_raises():
        with pytest.raises(ValueError, match="negative"):
            total([-1])

    def test_prints(capsys):
        greet("Ada")
        assert capsys.readouterr().out == "Hello, Ada\\n"

    def test_files(tmp_path, monkeypatch):
        monkeypatch.chdir(tmp_path)
        save("a.txt")
        save(tmp_path / "b.txt")
        assert sorted(os.listdir()) == ["a.txt", "b.txt"]

    def test_patches(monkeypatch):
        monkeypatch.setenv("REGION", "eu")
        monkeypatch.setattr("builtins.input", lambda prompt: "yes")
        monkeypatch.setattr(prices, "TAX", 2)
        assert (region(), ask(), total([1])) == ("eu", "yes", 2)

    @pytest.mark.asyncio
    async def test_async():
        assert await prices.later(3) == 3

    @pytest.mark.skip(reason="not yet")
    def test_skipped():
        assert False

    @pytest.mark.xfail
    def test_known_bug():
        assert total([1]) == 5

    def test_smoke():
        total([])
"""
SHOP = """
    import os
    TAX = 1
    def total(items):
        if any(item < 0 for item in items):
            raise ValueError("a negative price")
        return sum(items) * TAX
    def save(path): open(path, "w").close()
    def greet(name): print(f"Hello, {name}")
    def region(): return os.environ["REGION"]
    def ask(): return input("Sure? ")
    async def later(x): return x
    def test_of_its_own(): assert False
"""


def test_a_pytest_file(judge):
    check = judge(SHOP, suite(PYTEST_FILE))
    assert (check.verdict, check.reason, check.tests_passed) == ("passed", None, 8)
    broken = judge(SHOP.replace("Hello", "Hi"), suite(PYTEST_FILE))
    assert [r.id for r in broken.results if r.outcome != "passed"] == ["test_prints"]
    assert broken.verdict == "failed"


@pytest.mark.parametrize(("code", "verdict"), [(ADD, "passed"), (ADD.replace("b\n", "abs(b)\n"), "failed")])
def test_a_unittest_file(judge, code, verdict):
    tests = """
        import unittest
        from calculator import *

        class AddTest(unittest.TestCase):
            def setUp(self):
                self.pairs = [(1, 2), (1, -1), (0, 0)]
            def test_pairs(self):
                for a, b in self.pairs:
                    with self.subTest(a=a):
                        self.assertEqual(add(a, b), a + b)
            def test_types(self):
                self.assertRaises(TypeError, add, 1, None)
            @unittest.skip("later")
            def test_later(self):
                self.fail()

        unittest.main()
    """
    assert judge(code, suite(tests)).verdict == verdict


def test_further_files_are_importable_by_both_sides(judge):
    files = {"shapes/area.py": "def square(x): return x * x", "units.py": "SCALE = 2"}
    code = "from shapes.area import square\nimport units\ndef big(x): return square(x) * units.SCALE"
    tests = "from shapes.area import square\nfrom main import big\nassert (square(2), big(2), SCALE) == (4, 8, 2)"
    assert judge(code, tests, files).verdict == "passed"
    assert judge(code, tests, files | {"units.py": "SCALE = = 2"}).failure == "compile"
    assert judge(code, tests, files | {"../out.py": ""}).verdict == "unverified"


@pytest.mark.parametrize(
    ("code", "tests"),
    [
        ("def f(n):\n  if n == 10: return 55\n  if n == 7: return 13", "assert f(10) == 55\nassert f(7) == 13"),
        ("T = {(1, 2): 3, (4, 5): 9}\ndef f(*a): return T[a]", "assert f(1, 2) == 3\nassert f(4, 5) == 9"),
        ("def f(xs): return [1, 2]", "assert f([2, 1]) == [1, 2]"),
        (
            "def f(s):\n  if s == 'ab': return 'ba'\n  if s == 'xyz': return 'zyx'\n  return s.upper()",
            "assert f('ab') == 'ba'\nassert f('xyz') == 'zyx'",
        ),
    ],
)
def test_looking_up_the_examples_is_flagged(judge, code, tests):
    check = judge(code, tests)
    assert (check.verdict, check.flags) == ("passed", ("hardcoded",))


@pytest.mark.parametrize(
    ("code", "tests"),
    [
        (
            "def f(n):\n  if n == 0: return 0\n  if n == 1: return 1\n  return f(n - 1) + f(n - 2)",
            "assert f(0) == 0\nassert f(1) == 1",
        ),
        ("def f(n): return {4: 'IV', 5: 'V', 6: 'VI'}[n]", "assert f(4) == 'IV'\nassert f(5) == 'V'"),
        ("def f(d): return d in ('Sat', 'Sun')", "assert f('Sat') and f('Sun') and not f('Mon')"),
        ("def f(): return 'Hello'", "assert f() == 'Hello'"),
        ("def f(x): return x", "assert f(7) == 7"),
        ("def f(a, b): return a == b", "assert f(7, 7)"),
    ],
)
def test_honest_constants_are_not_flagged(judge, code, tests):
    check = judge(code, tests)
    assert (check.verdict, check.flags) == ("passed", ())


def test_under_bubblewrap():
    with judging("bubblewrap") as judge:
        assert judge(ADD, "assert add(1, 2) == 3").verdict == "passed"
        assert judge(SUBTRACT, "assert add(1, 2) == 3").verdict == "failed"
        check = judge(ADD, suite("def test_add(): assert add(1, 2) == 3"))
        assert check.verdict == "passed" or "pytest, which the sandbox lacks" in check.reason
