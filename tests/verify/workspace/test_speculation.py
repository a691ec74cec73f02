"""Testing a tree before its claim. The sandbox is scripted: a job ends when the test says so."""

import asyncio
import base64
import json
import zlib

import pytest

from passgate.jobs import Findings, SandboxSettings
from passgate.verify.workspace import speculation
from passgate.verify.workspace.runs import BOX_CPU_SECONDS
from passgate.verify.workspace.settings import WorkspaceSettings
from passgate.verify.workspace.workspaces import Suite, TaskScope, Workspaces
from tests.support.repositories import write
from tests.support.workspaces import TOOLCHAINS

pytestmark = pytest.mark.anyio


class ScriptedSandbox:
    """It logs each job by the text of calc.py. The one test fails if that is "wrong"."""

    def __init__(self):
        self.log, self.may_end = [], asyncio.Event()

    async def run(self, job):
        [digest] = [row.split()[1] for row in job.parcels["listing"].decode().split("\0") if row.endswith(" calc.py")]
        if (code := job.parcels[digest].decode()) != "old":
            self.log.append(code)
            try:
                await self.may_end.wait()
            except asyncio.CancelledError:
                self.log.append(f"{code} cancelled")
                raise
        events = [{"id": "t", "name": "t", "outcome": "failed" if code == "wrong" else "passed"}, {"complete": True}]
        index = len(job.payload["steps"]) - 1
        step = {"index": index, "status": 0, "text": "", "reports": {"a.jsonl": "\n".join(map(json.dumps, events))}}
        packed = zlib.compress(json.dumps({"steps": [step], "seconds": 1, "cpu_seconds": 0.01}).encode())
        return Findings(verdict="unverified", data=base64.b64encode(packed).decode())


class Task:
    def __init__(self, workspaces, sandbox, root):
        self.workspaces, self.sandbox, self.root = workspaces, sandbox, root

    async def begin(self, is_awaited=True, **settings):
        self.suite = Suite(settings=WorkspaceSettings(root=self.root, **settings), is_awaited=is_awaited)
        self.baseline = await self.workspaces.snapshot(write(self.root, {"calc.py": "old", "test_a.py": ""}))
        return self

    async def edit(self, code, **others):
        """Returns once the speculation has come as far as it can."""
        write(self.root, {"calc.py": code} | others)
        self.workspaces.speculate(self.root, self.baseline, self.suite, TaskScope())
        speculator = self.workspaces._speculator
        await asyncio.gather(*speculator._looking.values())
        while speculator._latest and not speculator._latest.task.done():
            if not self.sandbox.may_end.is_set() and self.sandbox.log[-1:] not in ([], [f"{self.last} cancelled"]):
                break
            await asyncio.sleep(0.01)
        self.last = code

    last = None

    async def claim(self):
        tree = await self.workspaces.snapshot(self.root)
        asyncio.get_running_loop().call_later(0.2, self.sandbox.may_end.set)
        return (await self.workspaces.judge(self.baseline, tree, self.suite, TaskScope())).verdict


@pytest.fixture
async def task(tmp_path, monkeypatch):
    monkeypatch.setattr(speculation, "DELAY_SECONDS", 0)
    workspaces = Workspaces(sandbox := ScriptedSandbox(), SandboxSettings(), TOOLCHAINS)
    yield await Task(workspaces, sandbox, tmp_path.resolve() / "one").begin()
    await workspaces.close()


async def test_a_claim_joins_the_run_that_is_under_way(task):
    await task.edit("right")
    await task.edit("right")
    assert task.sandbox.log == ["right"]
    assert (await task.claim(), task.sandbox.log) == ("passed", ["right"])


async def test_a_failure_and_its_rerun_serve_one_claim(task):
    task.sandbox.may_end.set()
    await task.edit("wrong")
    assert (len(task.sandbox.log), await task.claim(), len(task.sandbox.log)) == (2, "failed", 2)
    assert (await task.claim(), len(task.sandbox.log)) == ("failed", 4)


async def test_the_result_for_another_tree_is_not_used(task):
    task.sandbox.may_end.set()
    await task.edit("right")
    write(task.root, {"calc.py": "wrong"})
    assert await task.claim() == "failed"


async def test_it_is_cancelled_when_the_tree_moves_on(task):
    await task.edit("first")
    await task.edit("second")
    assert task.sandbox.log == ["first", "first cancelled", "second"]


async def test_it_gives_way_to_a_claim_elsewhere_and_only_one_runs(task):
    other = await Task(task.workspaces, task.sandbox, task.root.with_name("two")).begin()
    await task.edit("early")
    await other.edit("claimed")
    assert (await other.claim(), task.sandbox.log) == ("passed", ["early", "early cancelled", "claimed"])


async def test_waste_uses_up_the_allowance_and_a_claimed_run_does_not(task):
    task.sandbox.may_end.set()
    await task.begin(speculation=1e-9)
    task.workspaces._speculator._allowance.seconds = 0.5  # less than a box costs
    await task.edit("used")
    await task.claim()
    await task.edit("wasted")
    await task.edit("not tried")
    assert task.sandbox.log == ["used", "wasted"]


async def test_a_cancelled_run_is_charged_a_whole_core_though_the_suite_mostly_waits(task):
    await task.edit("endless loop")
    await asyncio.sleep(0.3)
    await task.edit("next")
    assert task.workspaces._speculator._allowance.seconds < speculation.ALLOWANCE_SECONDS - BOX_CPU_SECONDS - 0.2


@pytest.mark.parametrize(
    ("options", "others"), [({"speculation": 0}, {}), ({"is_awaited": False}, {}), ({}, {"requirements.txt": "six"})]
)
async def test_nothing_runs_if_it_is_off_or_nobody_waits_or_a_package_would_be_fetched(task, options, others):
    await task.begin(**options)
    await task.edit("right", **others)
    assert task.sandbox.log == []
