"""A claim may fail before the whole suite has run, but only as the whole suite would fail it."""

import pytest

from passgate.checks import Check, comparable
from passgate.verify.workspace import fail_fast, nearest_tests
from tests.support.sandboxes import KIND
from tests.support.workspaces import Bench, snapshot_of

pytestmark = [pytest.mark.anyio, pytest.mark.slow]

CODE = "STATE = []\ndef add(a, b):\n    return a + b\n"
BROKEN, HARMLESS = {"calc.py": CODE.replace("a + b", "a * b")}, {"calc.py": CODE.replace("a + b", "b + a")}
ADDS = "import calc\ndef test_adds():\n    assert calc.add(2, 3) == 5\n"
FILES = {"calc.py": CODE, "test_a.py": "def test_far():\n    pass\n", "test_z.py": ADDS}
PREPARES = {"test_a.py": "def test_prepares():\n    __import__('c' + 'alc').STATE.append(1)\n"}
NEEDS_IT = "import calc\ndef test_needs_it():\n    assert calc.STATE and calc.add(0, 0) == 0\n"
UNITTEST = (
    "import unittest, calc\nclass T(unittest.TestCase):\n    def test_%s(self):\n        self.assertEqual(%s, 5)\n"
)


@pytest.fixture(scope="module")
async def bench():
    async with Bench(KIND, real_reruns=True, pool=3) as made:
        yield made


def outcomes(check):
    return {result.id.rpartition(".")[2]: result.outcome for result in check.results}


@pytest.mark.parametrize("wait", [900, 0], ids=["after the baseline's run", "beside it"])
async def test_the_nearest_test_fails_the_claim_and_no_other_runs(bench, wait):
    check = await bench.judge_quickly(FILES | {"notes.txt": str(wait)}, BROKEN, wait=wait)
    assert (check.failure, check.flags) == ("wrong_answer", ("stopped_early",))
    assert outcomes(check) == {"test_adds": "failed"}


async def test_a_test_that_failed_last_fails_early_for_a_new_cause_too(bench):
    files = FILES | {"notes.txt": "new cause"}
    edits = BROKEN, {"calc.py": CODE.replace("a + b", "a + c")}
    checks = [await bench.judge_quickly(files, edit) for edit in edits]
    assert [(check.failure, check.flags) for check in checks] == [
        (failure, ("stopped_early",)) for failure in ("wrong_answer", "runtime")
    ]


async def test_unittest_is_narrowed_too(bench):
    files = {"calc.py": CODE, "test_a.py": UNITTEST % ("far", 5), "test_z.py": UNITTEST % ("adds", "calc.add(2, 3)")}
    check = await bench.judge_quickly(files, BROKEN, test="python -m unittest")
    assert (check.flags, outcomes(check)) == (("stopped_early",), {"test_adds": "failed"})


async def test_a_file_that_no_longer_loads_fails_early(bench):
    check = await bench.judge_quickly(FILES, {"calc.py": "(("})
    assert (check.failure, check.flags) == ("compile", ("stopped_early",))


@pytest.mark.parametrize(
    ("files", "changes", "options"),
    [
        pytest.param(FILES | PREPARES | {"test_z.py": NEEDS_IT}, HARMLESS, {}, id="it needs an earlier test"),
        pytest.param(FILES | PREPARES, {"test_z.py": ADDS + NEEDS_IT}, {}, id="a new one does"),
        pytest.param(
            FILES | {"test_calc.py": "import calc\ndef test_left_out():\n    assert not hasattr(calc, 'NEW')\n"},
            {"calc.py": CODE + "NEW = 1\n"},
            {"test": "pytest -k 'not left_out'", "wait": 0},
            id="the command leaves it out",
        ),
    ],
)
async def test_a_failure_that_the_projects_own_run_lacks_is_none(bench, files, changes, options):
    check = await bench.judge_quickly(files, changes, **options)
    assert (check.verdict, check.reason) == ("passed", None)


@pytest.mark.parametrize(
    ("assertion", "starts_broken"), [("assert total == 1", True), ("assert total == 1", False), ("assert ok", False)]
)
async def test_a_test_that_needs_another_and_failed_before_does_not_fail_the_fix(bench, assertion, starts_broken):
    test = "import calc\ndef test_sum():\n    total = calc.add(sum(calc.STATE), 0)\n    ok = total == 1\n    %s\n"
    files = FILES | PREPARES | {"test_z.py": test % assertion}
    wrong = {"calc.py": CODE.replace("a + b", "a + b + 5")}
    if starts_broken:
        files |= wrong
    else:
        assert (await bench.judge_quickly(files, wrong)).verdict == "failed"
    check = await bench.judge_quickly(files, HARMLESS, prompt="fix test_sum")
    assert (check.verdict, check.reason) == ("passed", None)


async def test_a_tree_that_is_claimed_again_gets_the_whole_suite(bench):
    made_to_need_it = {"calc.py": CODE.replace("a + b", "a + b if STATE else 0")}
    checks = [await bench.judge_quickly(FILES | PREPARES, made_to_need_it)]
    checks.append(await bench.judge(FILES | PREPARES, made_to_need_it, fail_fast=True))
    assert [check.verdict for check in checks] == ["failed", "passed"]


async def test_an_old_failure_neither_counts_nor_hides_a_new_one(bench):
    files = FILES | {"test_z.py": "def test_old():\n    assert 1 == 2\n" + ADDS}
    check = await bench.judge_quickly(files, BROKEN)
    assert (check.flags, outcomes(check)) == (("stopped_early",), {"test_adds": "failed"})


async def test_what_failed_last_runs_first_even_if_it_is_new_and_far(bench):
    new = {"test_new.py": "def test_new():\n    assert 1 == 2\n"}
    files = FILES | {"notes.txt": "failed last"}
    checks = [await bench.judge_quickly(files, new | edit) for edit in ({}, HARMLESS)]
    assert [(check.verdict, check.flags) for check in checks] == [("failed", ()), ("failed", ("stopped_early",))]
    assert outcomes(checks[1]) == {"test_new": "failed"}


@pytest.mark.parametrize(
    ("changes", "reruns"),
    [
        pytest.param({"calc.py": CODE.replace("a + b", "a - b")}, [["test_adds"]], id="it fails alone"),
        pytest.param(
            {"test_a.py": "def test_far():\n    __import__('calc').add = max\n"},
            [["test_adds"], []],
            id="another test breaks it",
        ),
    ],
)
async def test_a_failure_of_the_whole_run_is_confirmed_alone_if_it_can_be(bench, monkeypatch, changes, reruns):
    asked, run = [], bench.run

    async def noting(job):
        if any((selection := job.payload["selection"]).values()):
            asked.append(list(selection["names"]))
        return await run(job)

    monkeypatch.setattr(fail_fast, "MIN_SUITE_SECONDS", 0)
    monkeypatch.setattr(bench, "run", noting)
    check = await bench.judge(FILES, changes)
    assert (check.verdict, check.flags, asked) == ("failed", (), reruns)


@pytest.mark.parametrize(
    ("path", "old", "new"),
    [
        ("shop/util.py", "def total(x):\n    return x\ndef tax(x):\n    return 1\n", "return 2"),
        (
            "lib/util.js",
            "class Cart {\n  total(x) {\n    return x;\n  }\n  tax(x) {\n    return 1;\n  }\n}",
            "return 2",
        ),
        ("util.go", "func Total() int {\n\treturn 0\n}\nfunc (c *Cart) Tax() int {\n\treturn 1\n}\n", "return 2"),
        (
            "src/util.rs",
            "impl Cart {\n    fn total() {}\n    pub fn tax() -> u8 {\n        return 1\n    }\n}",
            "return 2",
        ),
    ],
)
def test_the_test_that_names_the_edited_function_comes_first(path, old, new):
    tests = {"t/a": "nothing", "t/b": "util total total", "t/c": "util tax"}
    baseline, tree = (snapshot_of(tests | {path: text}) for text in (old, old.replace("return 1", new)))
    assert nearest_tests.rank(tests, baseline, tree) == ["t/c", "t/b", "t/a"]


def test_attempts_are_not_ranked_by_their_passes_once_one_stopped_early():
    whole, early = Check(verdict="failed"), Check(verdict="failed", flags=("stopped_early",))
    assert [comparable((True, 7, 0), among) for among in ([whole], [whole, early])] == [(True, 7, 0), (True, 0, 0)]
