"""One target and the trees that a verdict compares, for each step of that verdict to run."""

import asyncio
from dataclasses import dataclass

from passgate.verify.workspace.ecosystems import Ecosystems
from passgate.verify.workspace.old_failures import FailureAttribution
from passgate.verify.workspace.results import Run
from passgate.verify.workspace.run_jobs import Rerun
from passgate.verify.workspace.runs import Runs
from passgate.verify.workspace.settings import WorkspaceSettings
from passgate.verify.workspace.snapshots import Snapshot
from passgate.verify.workspace.targets import Target


@dataclass(frozen=True, kw_only=True)
class TargetRuns:
    runs: Runs
    ecosystems: Ecosystems
    target: Target
    earlier_target: Target
    """It differs if the task changed the dependencies or the commands."""
    original_commands: Target
    """The baseline's commands, with the task's dependencies."""
    tree: Snapshot
    attribution: FailureAttribution | None
    """None if the task's start was not seen."""
    ignored: Snapshot
    """The files that git ignores and the tests get."""
    settings: WorkspaceSettings

    async def run(self, target: Target, snapshot: Snapshot, again: Rerun | None = None) -> Run:
        is_baseline = self.attribution is not None and snapshot is self.attribution.baseline
        files = await asyncio.to_thread(snapshot.over, self.ignored)
        return await self.runs.of(target, files, again=again, is_baseline=is_baseline)
