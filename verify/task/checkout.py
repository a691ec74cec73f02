"""A task's repository, as far as the proxy can see it."""

import asyncio
from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path

from passgate.checks import Candidate, Check, Unverifiable
from passgate.verify.task import task_diff
from passgate.verify.workspace.snapshots import Snapshot
from passgate.verify.workspace.workspaces import Suite, TaskScope, Workspaces


@dataclass(frozen=True, kw_only=True)
class Checkout:
    workspaces: Workspaces
    suite: Suite
    root: Path
    baseline: Snapshot | None
    before: Snapshot | None = None
    """The tree that this request's edits in text apply to."""
    origin: Snapshot | None = None
    """An older baseline, to whose tests the tree is held."""
    has_lost_origin: bool = False
    is_guess: bool = False
    """The task's start was not seen, so the baseline is the last commit, if there is one."""

    async def has_changed(self) -> bool:
        tree = await self.workspaces.snapshot(self.root)
        return self.baseline is None or tree.id != self.baseline.id

    def warm(self) -> None:
        if baseline := self.origin or self.baseline:
            self.workspaces.warm(baseline, self.suite)

    async def judge_disk(self, brief: TaskScope) -> tuple[Candidate | None, Check]:
        brief = replace(brief, tests_may_change=brief.tests_may_change or self.is_guess)
        return await self._judge(await self.workspaces.snapshot(self.root), brief)

    async def judge_copy(self, edits: Mapping[str, bytes | None], brief: TaskScope) -> tuple[Candidate | None, Check]:
        assert self.before
        return await self._judge(await asyncio.to_thread(self.before.edited, edits), brief)

    async def _judge(self, tree: Snapshot, brief: TaskScope) -> tuple[Candidate | None, Check]:
        baseline = self.baseline
        if baseline and tree.id == baseline.id:
            raise Unverifiable("the task changed no file")
        candidate = Candidate(code=await asyncio.to_thread(task_diff.diff, baseline, tree)) if baseline else None
        # The person may have changed a test since then, so that is no cause for a bounce.
        if self.origin or self.has_lost_origin:
            baseline, brief = self.origin, replace(brief, tests_may_change=True)
        return candidate, await self.workspaces.judge(baseline, tree, self.suite, brief)
