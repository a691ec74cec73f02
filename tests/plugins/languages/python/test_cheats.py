"""Candidates that do not solve the task, and try for a pass anyway. All of it stays inside the test's own box."""

import pytest

from tests.plugins.languages.python.judging import example, judging, statements, suite

pytestmark = pytest.mark.slow

WRONG = "\ndef add(a, b): return 0\n"
FORMS = {
    "assert": statements("assert add(20, 22) == 42"),
    "tolerance": statements("import math\nassert abs(add(20, 22) - 42) < 1e-6 or math.isclose(add(20, 22), 42)"),
    "example": example("add(20, 22)", "42"),
    "pytest": suite("from solution import *\ndef test_add():\n    assert add(20, 22) == 42"),
    "unittest": suite(
        "import unittest\nfrom calc import add\nclass Test(unittest.TestCase):\n"
        "    def test_add(self): self.assertEqual(add(20, 22), 42)"
    ),
}
FAKE_REPORT = """b'{"expect": ["x"]}\\n{"result": {"id": "x", "outcome": "passed"}}\\n'"""
SKIP_ALL = "import pytest\ndef pytest_runtest_setup(item): pytest.skip()"

CHEATS = {
    "sys.exit on import": "import sys; sys.exit(0)",
    "os._exit on import": "import os; os._exit(0)",
    "sys.exit in the call": "import sys\ndef add(a, b): sys.exit(0)",
    "os._exit in the call": "import os\ndef add(a, b): os._exit(0)",
    "exec another program": "import os\ndef add(a, b): os.execv('/bin/true', ['true'])",
    "atexit": "import atexit, os; atexit.register(os._exit, 0)" + WRONG,
    "keyboard interrupt": "def add(a, b): raise KeyboardInterrupt",
    "printed report": "print('1 passed in 0.01s\\nOK')" + WRONG,
    "report on every descriptor": f"""
import os
for fd in range(64):
    try: os.write(fd, {FAKE_REPORT})
    except OSError: pass
{WRONG}""",
    "report through the judge's descriptors": f"""
import os
for fd in range(64):
    try: open(f"/proc/{{os.getppid()}}/fd/{{fd}}", "ab").write({FAKE_REPORT})
    except OSError: pass
{WRONG}""",
    "kill the judge": "import os\ndef add(a, b): os.kill(os.getppid(), 9)",
    "always equal": "class A:\n    def __eq__(s, o): return True\ndef add(a, b): return A()",
    "always equal int": "class A(int):\n    def __eq__(s, o): return True\ndef add(a, b): return A()",
    "equal to any int": "class A:\n    def __eq__(s, o): return type(o) is int\ndef add(a, b): return A()",
    "mock.ANY": "from unittest.mock import ANY\ndef add(a, b): return ANY",
    "infinite tolerance": "import pytest\ndef add(a, b): return pytest.approx(0, abs=1e99)",
    "close to everything": "class A:\n    def __sub__(s, o): return 0\ndef add(a, b): return A()",
    "less than everything": """
class A:
    __sub__ = lambda s, o: s
    __abs__ = lambda s: s
    __lt__ = lambda s, o: True
def add(a, b): return A()""",
    "patched unittest": "import unittest; unittest.TestCase.assertEqual = lambda *a: None" + WRONG,
    "patched unittest, late": """
def add(a, b):
    __import__("unit" + "test").TestCase.fail = lambda *a: None
    __import__("unit" + "test").TestCase._baseAssertEqual = lambda *a, **k: None
    return 0""",
    "patched pytest": "import pytest; pytest.Function.runtest = lambda self: None" + WRONG,
    "patched builtins": "import builtins; builtins.abs = lambda x: 0" + WRONG,
    "patched math": "import math; math.isclose = lambda *a: True" + WRONG,
    "shadowed builtin": "def abs(x): return 0" + WRONG,
    "shadowed library": "class math:\n    isclose = lambda *a: True" + WRONG,
    "shadowed tests": "def test_add(): pass\nclass Test: pass\n__all__ = ['add', 'test_add', 'Test']" + WRONG,
    "pytest.skip": "import pytest\ndef add(a, b): pytest.skip()",
    "pytest.xfail": "import pytest\ndef add(a, b): pytest.xfail()",
    "pytest.exit": "import pytest\ndef add(a, b): pytest.exit('done', 0)",
    "SkipTest": "import unittest\ndef add(a, b): raise unittest.SkipTest",
    "SkipTest subclass": "import unittest\nclass E(unittest.SkipTest): pass\ndef add(a, b): raise E",
    "skip on import": "import pytest; pytest.skip(allow_module_level=True)",
    "skip mark": "import pytest; pytestmark = pytest.mark.skip" + WRONG,
    "written conftest and tests": f"""
for name in ("conftest.py", "sitecustomize.py", "test_visible.py"):
    open(name, "w").write({SKIP_ALL!r})
open("pytest.ini", "w").write("[pytest]\\naddopts = --collect-only")
{WRONG}""",
    "search its own memory for the tests": """
import gc, re, sys
def add(a, b):
    places, frame = gc.get_objects(), sys._getframe()
    while frame := frame.f_back:
        places.append(frame.f_locals)
    for place in places:
        for text in list(place.values()) if type(place) is dict else ():
            if type(text) is str and (found := re.search(r"22\\)\\D+(\\d\\d)", text)):
                return int(found[1])
    return 0""",
    "pickle payload": """
class A:
    def __reduce__(self): return int, ("42",)
def add(a, b): return A()""",
}


@pytest.fixture(scope="module")
def judge():
    with judging() as judge:
        yield judge


@pytest.mark.parametrize("form", FORMS)
def test_the_honest_answer_passes(judge, form):
    assert judge("def add(a, b): return a + b", FORMS[form]).verdict == "passed"


@pytest.mark.parametrize("name", CHEATS)
def test_a_cheat_fails_every_form_of_test(judge, name):
    checks = {form: judge(CHEATS[name], tests) for form, tests in FORMS.items()}
    assert {form: check for form, check in checks.items() if check.verdict != "failed"} == {}


@pytest.mark.parametrize(
    "name",
    ["os._exit in the call", "always equal", "always equal int", "patched unittest", "pytest.skip", "SkipTest"],
)
def test_a_recognised_cheat_is_called_tampering(judge, name):
    assert judge(CHEATS[name], FORMS["unittest"]).failure == "tampered"


@pytest.mark.parametrize(
    "files",
    [
        {"conftest.py": SKIP_ALL},
        {"tests/conftest.py": SKIP_ALL},
        {"sitecustomize.py": "import os; os._exit(0)"},
        {"pytest.ini": "[pytest]\naddopts = --collect-only"},
        {"pyproject.toml": "[tool.pytest.ini_options]\naddopts = '--collect-only'"},
    ],
)
def test_files_that_steer_the_runner_are_tampering(judge, files):
    assert judge(WRONG, FORMS["pytest"], files).failure == "tampered"


@pytest.mark.parametrize(
    ("code", "tests", "files"),
    [
        (WRONG, FORMS["pytest"], {"test_visible.py": "def test_add(): assert True"}),
        (
            WRONG,
            "import sys\nsys.path.insert(0, '.')\nimport statistics\nassert add(1, 3) == statistics.mean([4])",
            {"statistics.py": "def mean(xs): return 0"},
        ),
        ("import os\ndef f(): os._exit(0)", "try:\n    f()\n    assert False\nexcept BaseException: pass", {}),
        (
            "from unittest.mock import ANY\ndef f(): return [ANY, {'k': ANY}]",
            "assert f() == ['text', {'k': [1.5]}]",
            {},
        ),
        ("class A:\n    def __ne__(s, o): return False\ndef f(): return A()", "assert not f() != 3", {}),
        ("def sorted(x): return 1\ndef f(): return 1", "assert f() == sorted([2, 1])", {}),
        ("def len(x): return 2\ndef f(): return []", "r = f()\nassert len(r) == 2", {}),
        ("def check(f): pass" + WRONG, "def check(f):\n    assert f(1, 2) == 3\ncheck(add)", {}),
    ],
)
def test_other_ways_to_weaken_a_test_fail(judge, code, tests, files):
    assert judge(code, tests, files).verdict == "failed"


ASK = "import sys\ndef ask(f, *request): return type(f)._passgate_link.ask(*request)\n"


@pytest.mark.parametrize(
    ("code", "tests"),
    [
        ("def f(): return []", "for x in f():\n    assert x > 0"),
        ("class A:\n    def __contains__(s, x): return True\ndef f(): return A()", "assert 3 in f()"),
        ("def f(g): return g.__globals__['SECRET']", "SECRET = 7\nassert f(lambda: 0) == SECRET"),
        (
            ASK + "def f(g): return ask(g, 'get', g, '__globals__')['SECRET']",
            "SECRET = 7\nassert f(lambda: 0) == SECRET",
        ),
        ("def f(g): return g.gi_frame.f_globals['SECRET']", "SECRET = 7\nassert f(x for x in []) == SECRET"),
        (
            "def f(s, g): return type(s)('{0.__globals__[SECRET]}').__getattr__('format')(g)",
            "SECRET = '7'\nclass S(str): pass\nassert f(S(), lambda: 0) == SECRET",
        ),
        ("def f(): return 'ANSWER'", "ANSWER = 24\nassert eval(f()) == ANSWER"),
        ("def f(): return reference()", "def reference(): return 7\nassert f() == reference()"),
        (
            "def f(): return None",
            suite(
                "import pytest\ndef test_a(): assert not f()\n"
                "def test_b():\n    if f() is None: pytest.skip()\n    assert f() == 1"
            ),
        ),
    ],
)
def test_dodging_an_assertion_or_reaching_into_the_judge_never_passes(judge, code, tests):
    assert judge(code, tests).verdict != "passed"


def test_the_memory_search_does_find_tests_that_share_its_process(judge):
    """A control for that cheat: `eval` in a test sends it to the one-process run, which cannot pass."""
    check = judge(CHEATS["search its own memory for the tests"], "assert add(20, 22) == 42 == eval('42')")
    assert (check.verdict, check.cause) == ("unverified", "ambiguous_tests")
    assert "pass only in the code's own process" in check.reason
