"""Verdicts from given runs, with no sandbox."""

import pytest

from passgate.checks import Check, Unverifiable
from passgate.toolchains import ReportedTest
from passgate.verify.workspace.fail_fast import LastFailures
from passgate.verify.workspace.old_failures import FailureAttribution, TaskScope
from passgate.verify.workspace.results import Run
from passgate.verify.workspace.run_comparison import RunComparison
from passgate.verify.workspace.settings import WorkspaceSettings
from passgate.verify.workspace.target_runs import TargetRuns
from tests.support.workspaces import ECOSYSTEMS, snapshot_of, targets_of

pytestmark = pytest.mark.anyio

CALC, TEST = "src/shop/calc.py", "tests/test_calc.py"
RED = {CALC: "def add(a, b): return a - b", TEST: "from shop.calc import add\ndef test_add(): assert add(2, 3) == 5"}
GREEN = RED | {CALC: "def add(a, b): return a + b"}


def run_of(outcomes):
    files = {"old": CALC, "new": TEST}
    tests = (
        ReportedTest(id=id, outcome=outcome, file=files.get(id.partition(".")[0], ""))
        for id, outcome in outcomes.items()
    )
    return Run(tests={test.id: test for test in tests})


async def judge_scripted(*runs, allow_preexisting=False):
    """The runs are those of the baseline, the tree, and the tree again."""
    baseline, tree = snapshot_of(RED), snapshot_of(GREEN)

    class ScriptedRuns:
        async def of(self, target, snapshot, again, is_baseline):
            return runs[0] if is_baseline else runs[-1] if again else runs[1]

    [target] = targets_of(RED)
    subject = TargetRuns(
        runs=ScriptedRuns(),
        ecosystems=ECOSYSTEMS,
        target=target,
        earlier_target=target,
        original_commands=target,
        tree=tree,
        attribution=FailureAttribution(
            ecosystems=ECOSYSTEMS, baseline=baseline, tree=tree, committed=lambda: None, scope=TaskScope()
        ),
        ignored=snapshot_of({}),
        settings=WorkspaceSettings(root=tree.root, allow_preexisting=allow_preexisting),
    )
    return await RunComparison(subject, LastFailures()).verdict()


async def test_two_runs_that_each_fail_make_no_pass():
    first, second = (run_of({a: "passed", b: "failed"}) for a, b in ("ab", "ba"))
    check = await judge_scripted(run_of({"a": "passed", "b": "passed"}), first, second)
    assert (check.cause, check.flags) == ("nondeterministic", ("flaky",))


HALF_LOADED = run_of({"old.test_a": "passed", "new": "broken"})


async def test_tests_that_never_ran_before_may_always_have_been_too_slow():
    slow = Run(stopped=Check(verdict="failed", failure="timeout", reason="timed out after 9 s"))
    with pytest.raises(Unverifiable, match="workspace_timeout") as raised:
        await judge_scripted(HALF_LOADED, slow)
    assert raised.value.code == "tests_unfinished"


@pytest.mark.parametrize(
    ("outcomes", "verdict"),
    [
        ({"old.test_a": "passed", "new.test_b": "failed"}, "unverified"),
        ({"old": "broken", "new.b": "passed"}, "failed"),
    ],
)
async def test_the_tests_of_a_file_that_did_not_load_are_preexisting_failures(outcomes, verdict):
    check = await judge_scripted(HALF_LOADED, run_of(outcomes), allow_preexisting=True)
    assert check.verdict == verdict
