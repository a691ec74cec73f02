from pathlib import Path

import pytest

from passgate.jobs import SandboxSettings
from passgate.workspace.settings import WorkspaceSettings
from passgate.workspace.snapshots import Entry, Snapshot
from passgate.workspace.testing import Suite, Workspaces
from tests.support.sandboxes import make_sandbox


class Bench:
    """A real sandbox, which counts its jobs."""

    def __init__(self, kind, **settings):
        self.sandbox = make_sandbox(kind, **{"pool": 2} | settings)
        self.workspaces = Workspaces(self, SandboxSettings(pool=2))
        self.prepare = self.sandbox.prepare
        self.jobs = 0

    async def run(self, job):
        self.jobs += 1
        return await self.sandbox.run(job)

    @staticmethod
    def snapshot(files):
        return Snapshot(Path("/repository"), {path: Entry.of(text.encode()) for path, text in files.items()})

    async def judge(self, files, changes, *, seen=True, may_change=False, **settings):
        baseline = self.snapshot(files)
        tree = baseline.edited({path: None if text is None else text.encode() for path, text in changes.items()})
        suite = Suite(settings=WorkspaceSettings(root=baseline.root, **settings))
        return await self.workspaces.judge(baseline if seen else None, tree, suite, tests_may_change=may_change)

    async def __aenter__(self):
        return self

    async def __aexit__(self, *_):
        await self.workspaces.close()
        await self.sandbox.close()


@pytest.fixture(scope="module")
async def bench():
    async with Bench("docker") as made:
        yield made


@pytest.fixture(scope="session")
def make_bench():
    return Bench


@pytest.fixture(scope="session")
def snapshot_of():
    return Bench.snapshot
