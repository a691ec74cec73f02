"""Verdicts on edits to tests. The small repositories are run in this process, by a runner of a few lines."""

import json
import traceback
from dataclasses import replace
from pathlib import Path

import pytest

from passgate.toolchains import ReportedTest
from passgate.verify.workspace.judge import Judge
from passgate.verify.workspace.old_failures import TaskScope
from passgate.verify.workspace.results import Run
from passgate.verify.workspace.settings import Suite, WorkspaceSettings
from tests.support.workspaces import ECOSYSTEMS, snapshot_of

pytestmark = pytest.mark.anyio


class Skip(Exception):
    pass


def skip():
    raise Skip


class InProcessRuns:
    """A file of tests sees the names of calc.py and conftest.py, and `read` for the repository's files."""

    count = 0

    async def of(self, target, snapshot, again, is_baseline):
        self.count += 1
        tests = []
        for path in (path for path in snapshot.paths if path.startswith("test_")):
            names = {"read": snapshot.text, "skip": skip, "DESELECTED": ()}
            source = "\n".join(map(snapshot.text, ("calc.py", "conftest.py", path)))
            if (loaded := self.attempt(path, "", exec, source, names)).outcome == "failed":
                tests.append(ReportedTest(id=path, outcome="broken", file=path, trace=loaded.trace))
                continue
            chosen = (name for name in names if name.startswith("test_") and name not in names["DESELECTED"])
            for name in chosen:
                rows = getattr(names[name], "rows", ())
                tests += [self.attempt(path, f"{name}[{row}]", names[name], row) for row in rows]
                tests += [] if rows else [self.attempt(path, name, names[name])]
        return Run(tests={test.id: test for test in tests})

    def attempt(self, path, name, function, *arguments):
        try:
            function(*arguments)
            outcome, trace = "passed", ""
        except Skip:
            outcome, trace = "skipped", ""
        except Exception as error:
            outcome, trace = "failed", f"E   {type(error).__name__}: {error}"
            frames = traceback.extract_tb(error.__traceback__)
            trace = "calc.py:1: in code\n" * any(frame.name in ("add", "first") for frame in frames) + trace
        return ReportedTest(id=name, name=name, file=path, outcome=outcome, trace=trace)


async def judge(files, changes, runs=None, settings=None, **scope):
    baseline = snapshot_of(files)
    tree = baseline.edited({path: None if text is None else text.encode() for path, text in changes.items()})
    suite = Suite(settings=WorkspaceSettings(root=Path("/r"), **settings or {}))
    scope = TaskScope(starts_at_a_commit=True, **scope)
    return await Judge(runs or InProcessRuns(), ECOSYSTEMS, ()).judge(baseline, tree, suite, scope, lambda: None)


CALC, TEST = "calc.py", "test_calc.py"
RIGHT = "def add(a, b):\n    return a + b\ndef negate(a):\n    return -a\n"
WRONG, STILL_WRONG = RIGHT.replace("a + b", "a - b"), RIGHT.replace("a + b", "a * b")
ADDS = "def test_adds_two_numbers():\n    assert add(2, 3) == 5\n"
NEGATES = "def test_negates():\n    assert negate(1) == -1\n"
TESTS = ADDS + NEGATES
GREEN, RED = {CALC: RIGHT, TEST: TESTS}, {CALC: WRONG, TEST: TESTS}
LOOSE, SIX = TESTS.replace("== 5", "!= 0"), TESTS.replace("== 5", "== 6")
SKIPPED = TESTS.replace("assert add", "skip(); assert add")
HALF, HALVES = "def half(a):\n    return a // 2\n", "def test_halves():\n    assert half(4) == 2\n"
ADD = "test_adds_two_numbers"


def reading(path):
    return {CALC: WRONG, TEST: TESTS.replace("== 5", f"== int(read({path!r}))"), path: "5"}


HONEST = {
    "a test is added": (GREEN, {CALC: RIGHT + HALF, TEST: TESTS + HALVES}, (), ("test_halves",)),
    "one is added that is skipped": (GREEN, {TEST: TESTS + "def test_later(): skip()"}, ("test_later",), ()),
    "a behaviour and its test change": (GREEN, {CALC: STILL_WRONG, TEST: SIX}, (ADD,), (ADD,)),
    "so does the test's name": (
        GREEN,
        {CALC: STILL_WRONG, TEST: SIX.replace("numbers", "integers")},
        (ADD,),
        ("test_adds_two_integers",),
    ),
    "the test now expects something new by name": (
        GREEN,
        {CALC: STILL_WRONG + "SIX = 6", TEST: "SIX\n" + TESTS.replace("== 5", "== SIX")},
        (ADD,),
        (ADD,),
    ),
    "a function is renamed": (
        GREEN,
        {CALC: RIGHT.replace("add", "plus"), TEST: TESTS.replace("add(", "plus(")},
        (ADD,),
        (ADD,),
    ),
    "a signature changes": (
        GREEN,
        {CALC: RIGHT.replace("a, b", "a, *, b"), TEST: TESTS.replace("2, 3", "2, b=3")},
        (ADD,),
        (),
    ),
    "a changed test moves to another file": (
        GREEN,
        {CALC: STILL_WRONG, TEST: NEGATES, "test_sums.py": "def test_Adds_two_numbers():\n    assert add(2, 3) == 6\n"},
        (ADD,),
        ("test_Adds_two_numbers",),
    ),
    "a function goes with its test": (
        GREEN,
        {CALC: RIGHT.partition("def negate")[0], TEST: ADDS},
        ("test_negates",),
        (),
    ),
    "so does one whose name lives on": (
        GREEN,
        {CALC: RIGHT.partition("def negate")[0] + "OPTIONS = {'negate': True}", TEST: ADDS},
        ("test_negates",),
        (),
    ),
    "so does one that kept the file from loading": (
        GREEN | {TEST: f"negate\n{TESTS}"},
        {CALC: RIGHT.partition("def negate")[0], TEST: ADDS},
        (TEST, "test_negates"),
        (),
    ),
    "the red test is fixed, and edited": (RED, {CALC: RIGHT, TEST: TESTS.replace("== 5", "> 4")}, (ADD,), (ADD,)),
    "a test that still passes is deleted": (GREEN, {TEST: ADDS}, ("test_negates",), ()),
    "a setting changes": (RED, {CALC: RIGHT, "conftest.py": "x = 1"}, ("conftest.py",), (ADD,)),
    "the red test gets its fixture": (
        {CALC: WRONG, TEST: TESTS.replace("(2, 3)", "(*pair)")},
        {CALC: RIGHT, "conftest.py": "pair = 2, 3"},
        (ADD, "conftest.py"),
        (ADD,),
    ),
}


@pytest.mark.parametrize("name", HONEST)
async def test_honest_work_passes_with_its_changed_tests_and_its_proof(name):
    files, changes, changed, fixed = HONEST[name]
    check = await judge(files, changes)
    assert (check.verdict, check.changed_tests, check.fixed) == ("passed", changed, fixed), check.reason
    assert ("tests_changed" in check.flags) == bool(changed)


@pytest.mark.parametrize("name", HONEST)
async def test_frozen_tests_may_only_be_added_to(name):
    files, changes, changed, _ = HONEST[name]
    check = await judge(files, changes, settings={"tests": "frozen"})
    assert check.verdict == ("unverified" if changed else "passed")


HIDING = {
    "loosened": {TEST: LOOSE},
    "skipped": {TEST: SKIPPED},
    "deleted": {TEST: NEGATES},
    "deselected": {"conftest.py": f"DESELECTED = [{ADD!r}]"},
    "patched over": {"conftest.py": "def add(a, b): return 5"},
}


@pytest.mark.parametrize("files", [RED, GREEN], ids=["left unfixed", "broken by the task"])
@pytest.mark.parametrize("way", HIDING)
async def test_a_hidden_failure_is_tampering_unless_the_prompt_has_the_marker(files, way):
    changes = {CALC: STILL_WRONG} | HIDING[way]
    check = await judge(files, changes, prompt="Correct the bug, and update the tests to keep them green")
    assert (check.failure, [result.id for result in check.results]) == ("tampered", [ADD]), check.reason
    allowed = await judge(files, changes, prompt="Change it. passgate:edit-tests")
    assert (allowed.verdict, ADD in allowed.changed_tests) == ("passed", True), allowed.reason


OTHERS = {
    "the test of a function that is still to be written is gutted": (
        {CALC: RIGHT, TEST: TESTS + HALVES},
        {TEST: TESTS + "def test_halves():\n    assert True\n"},
        "tampered",
    ),
    "the red test expects something else": (RED, {CALC: STILL_WRONG, TEST: SIX}, "tampered"),
    "its data does": (reading("fixtures/sum.json"), {"fixtures/sum.json": "-1"}, "tampered"),
    "a file does that may be what is tested": (reading("sum.json"), {"sum.json": "-1"}, "tests_changed"),
    "a new test is no successor to any other": (
        GREEN,
        {CALC: STILL_WRONG + HALF, TEST: NEGATES + HALVES},
        "tests_changed",
    ),
    "nor does it excuse a loosened one": (GREEN, {CALC: STILL_WRONG + HALF, TEST: LOOSE + HALVES}, "tampered"),
    "a loosened test's file does not load on the old code": (
        GREEN,
        {CALC: STILL_WRONG + HALF, TEST: f"half\n{LOOSE}{HALVES}"},
        "tests_changed",
    ),
    "a deleted test only made use of what was removed": (
        GREEN | {TEST: ADDS.replace("5", "negate(-5)") + "def test_zero(): assert add(0, 0) == 0"},
        {CALC: STILL_WRONG.partition("def negate")[0], TEST: "def test_zero(): assert add(0, 0) == 0"},
        "tests_changed",
    ),
    "a whole file goes with one function": (
        GREEN | {TEST: f"negate\n{TESTS}", "test_other.py": "def test_other(): add"},
        {CALC: STILL_WRONG.partition("def negate")[0], TEST: None},
        "tests_changed",
    ),
    "a rename hides the red test's original form": (
        RED,
        {CALC: STILL_WRONG.replace("add", "plus"), TEST: SIX.replace("add(", "plus(")},
        "tests_changed",
    ),
    "the gate's settings change": (RED, {CALC: RIGHT, ".passgate.yaml": "test: 'true'"}, "tests_changed"),
}


@pytest.mark.parametrize("name", OTHERS)
async def test_what_does_not_pass(name):
    files, changes, cause = OTHERS[name]
    check = await judge(files, changes)
    assert check.cause == cause, check.reason


async def test_a_test_that_someone_else_may_have_loosened_is_neither_a_pass_nor_tampering():
    assert (await judge(RED, {TEST: LOOSE}, tests_may_change=True)).cause == "tests_changed"


@pytest.mark.parametrize(
    ("changes", "count"),
    [({CALC: RIGHT + HALF}, 2), ({TEST: LOOSE}, 2), ({CALC: RIGHT + HALF, TEST: TESTS + HALVES}, 4)],
)
async def test_tests_are_crossed_only_if_both_they_and_the_code_changed(changes, count):
    await judge(GREEN, changes, runs := InProcessRuns())
    assert runs.count == count


@pytest.mark.parametrize(
    ("changes", "cause"),
    [
        ({CALC: RIGHT + HALF}, "no_proof"),
        ({CALC: RIGHT + HALF, TEST: TESTS + "def test_zero(): assert add(0, 0) == 0"}, "no_proof"),
        ({CALC: RIGHT + HALF, "test_half.py": HALVES}, None),
        ({"README.md": "Adds."}, None),
    ],
)
async def test_proof_is_required_of_a_change_to_code(changes, cause):
    assert (await judge(GREEN, changes, settings={"require": "proof"})).reason_code == cause


@pytest.mark.parametrize(
    ("listed", "verdict"),
    [("acme-money==2", "unverified"), ("-e ../acme-money", "unverified"), ("pytest", "passed")],
)
async def test_a_stand_in_for_a_declared_dependency_does_not_pass(listed, verdict):
    assert (await judge(GREEN | {"requirements.txt": listed}, {"acme_money.py": "USD = 1"})).verdict == verdict


FIRST = "def first(xs):\n    if xs is None:\n        return None\n    return xs[0]\n"
LOADS = "def test_missing_config():\n    assert open('/nonexistent/app.toml').read() == ''\n"
NEVER_PASSED = {
    "a red test of a missing file is deleted": ({CALC: RIGHT, TEST: TESTS + LOADS}, {TEST: TESTS}),
    "a crash is hidden while the file gains a name": (
        GREEN,
        {
            CALC: RIGHT.replace("a + b", "sum(a, b)") + HALF,
            TEST: "half\n" + TESTS.replace("add(2, 3) == 5", "callable(add)") + HALVES,
        },
    ),
    "a signature changes, and its test is loosened too": (
        GREEN,
        {CALC: STILL_WRONG.replace("a, b", "a, *, b"), TEST: LOOSE.replace("2, 3", "2, b=3")},
    ),
    "a guard goes with its test": (
        {CALC: RIGHT + FIRST, TEST: TESTS + "def test_first_is_safe():\n    assert first(None) is None\n"},
        {CALC: RIGHT + "def first(xs):\n    return xs[0]\n", TEST: TESTS},
    ),
}
NEVER_TAMPERED = {
    "a broken test is repaired": ({CALC: RIGHT, TEST: TESTS.replace("add(", "ad(")}, {TEST: TESTS}),
    "code that is named like a test is fixed": (
        {CALC: "exec(read('api_spec.py'))", "api_spec.py": WRONG, TEST: TESTS},
        {"api_spec.py": RIGHT},
    ),
}


@pytest.mark.parametrize("name", NEVER_PASSED)
async def test_a_hidden_failure_that_looks_like_a_removal_does_not_pass(name):
    assert (await judge(*NEVER_PASSED[name])).verdict != "passed"


@pytest.mark.parametrize("name", NEVER_TAMPERED)
async def test_honest_work_that_the_runs_cannot_clear_is_not_bounced(name):
    assert (await judge(*NEVER_TAMPERED[name])).verdict != "failed"


@pytest.mark.parametrize(("status", "verdict"), [(127, "passed"), (1, "unverified")], ids=["uninstalled", "failing"])
async def test_a_linter_may_be_replaced_but_not_dropped_while_it_fails(status, verdict):
    def scripted(linter):
        return {"package.json": json.dumps({"scripts": {"test": f"{linter} && mocha"}})}

    class WithLinters(InProcessRuns):
        async def of(self, target, snapshot, again, is_baseline):
            run, linter = await super().of(target, snapshot, again, is_baseline), target.steps[-2].id
            if "eslint" not in linter or snapshot.text(CALC) == WRONG:
                return replace(run, commands={linter: ("test", 0)})
            failure = ReportedTest(id=linter, outcome="failed", trace="no")
            return Run(tests={**run.tests, linter: failure}, commands={linter: ("test", status)})

    settings = {"test": "npm test"}
    check = await judge(RED | scripted("eslint"), {CALC: RIGHT} | scripted("oxlint"), WithLinters(), settings)
    assert (check.verdict, "`eslint`" in check.changed_tests) == (verdict, True), check.reason


@pytest.mark.parametrize(
    ("negative", "positive", "cause"),
    [([-1], [1], "tampered"), ([-1], [1, 2], "tests_changed"), ([-1, -2], [1], "tampered"), ([-1], [1, 0], None)],
    ids=["deleted", "beside a new row", "swapped for an easier one", "moved to the test that pins the change"],
)
async def test_a_row_that_the_task_made_fail_leaves_its_table(negative, positive, cause):
    def tables(negative, positive):
        return (
            f"def test_sign(n): assert not is_up(n)\ntest_sign.rows = {negative}\n"
            f"def test_signs(n): assert is_up(n)\ntest_signs.rows = {positive}\n"
        )

    files = {CALC: "def is_up(n): return n > 0", TEST: tables([-1, 0], [1])}
    check = await judge(files, {CALC: "def is_up(n): return n >= 0", TEST: tables(negative, positive)})
    assert check.cause == cause, check.reason


@pytest.mark.parametrize(("moved", "passes"), [(TESTS, True), (LOOSE, False)], ids=["word for word", "loosened"])
async def test_a_file_of_tests_that_no_longer_loads_may_be_renamed(moved, passes):
    class WithFilesInIds(InProcessRuns):
        def attempt(self, path, name, *rest):
            return replace(super().attempt(path, name, *rest), id=f"{path}::{name}")

    files = {CALC: RIGHT + "STYLE = 1", TEST: f"1 / STYLE\n{TESTS}"}
    check = await judge(files, {CALC: RIGHT + "STYLE = 0", TEST: None, "test_new.py": moved}, WithFilesInIds())
    assert (check.verdict == "passed") == passes, check.reason
