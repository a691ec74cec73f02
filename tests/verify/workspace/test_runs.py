"""Which runs are remembered, and what a fault of the sandbox becomes."""

import pytest

from passgate.checks import Check, Unverifiable
from passgate.verify.workspace import runs
from passgate.verify.workspace.runs import Runs, Untestable
from tests.support.workspaces import ECOSYSTEMS, snapshot_of, targets_of

pytestmark = pytest.mark.anyio


class FixedSandbox:
    def __init__(self, check):
        self.check, self.jobs = check, 0

    async def run(self, job):
        self.jobs += 1
        return self.check


@pytest.fixture(scope="module")
def target():
    return targets_of({"test_a.py": ""})[0]


async def test_the_run_that_was_used_longest_ago_is_forgotten(target, monkeypatch):
    monkeypatch.setattr(runs, "MAX_RUNS", 2)
    sandbox = FixedSandbox(Check(verdict="failed", failure="timeout"))
    cache, jobs = Runs(sandbox, ECOSYSTEMS), []
    for name in "abacab":
        await cache.of(target, snapshot_of({name: ""}), is_baseline=True)
        jobs.append(sandbox.jobs)
    assert jobs == [1, 2, 2, 3, 3, 4]


@pytest.mark.parametrize(("code", "kind"), [("build_failed", Untestable), ("sandbox_busy", Unverifiable)])
async def test_a_fault_keeps_its_code_and_is_not_remembered(target, code, kind):
    sandbox = FixedSandbox(Check(verdict="unverified", reason="any words", reason_code=code))
    cache = Runs(sandbox, ECOSYSTEMS)
    for jobs in (1, 2):
        with pytest.raises(Unverifiable, match="any words") as raised:
            await cache.of(target, snapshot_of({}))
        assert (raised.type, raised.value.code, sandbox.jobs) == (kind, code, jobs)


async def test_a_failure_is_remembered_only_for_a_baseline(target):
    sandbox = FixedSandbox(Check(verdict="failed", failure="timeout"))
    cache, jobs = Runs(sandbox, ECOSYSTEMS), []
    for is_baseline in (False, False, True):
        await cache.of(target, snapshot_of({}), is_baseline=is_baseline)
        jobs.append(sandbox.jobs)
    assert jobs == [1, 2, 2]
