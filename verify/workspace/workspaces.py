"""What the gate asks of workspaces: snapshots, and the verdict on one against its baseline."""

import asyncio
import logging
import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from cachetools import LRUCache, TTLCache

from passgate.checks import STOPPED_EARLY, Check, Unverifiable
from passgate.jobs import Progress, Sandbox, SandboxSettings, SandboxUnavailable
from passgate.reasons import Reason
from passgate.toolchains import Toolchain
from passgate.verify.workspace import baselines, git, ignored_files, projects
from passgate.verify.workspace.blob_store import RENEW_SECONDS
from passgate.verify.workspace.ecosystems import Ecosystems
from passgate.verify.workspace.fail_fast import LastFailures
from passgate.verify.workspace.judge import Judge, one_line
from passgate.verify.workspace.old_failures import TaskScope
from passgate.verify.workspace.results import Run
from passgate.verify.workspace.runs import Runs
from passgate.verify.workspace.scanner import Scanner
from passgate.verify.workspace.settings import Suite
from passgate.verify.workspace.snapshot_store import SnapshotStore
from passgate.verify.workspace.snapshots import Snapshot
from passgate.verify.workspace.speculation import Speculator
from passgate.verify.workspace.targets import Target

__all__ = ["DryRun", "Suite", "TaskScope", "Workspaces"]

log = logging.getLogger("passgate")

MAX_ROOTS = 32
MAX_WARMING = 8
MAX_FAILED_EARLY = 1024


@dataclass(frozen=True)
class DryRun:
    """How one target's baseline stands."""

    target: Target
    run: Run
    problem: Reason | None
    """What keeps any task from passing."""

    @property
    def account(self) -> str:
        if self.problem:
            return one_line(f"`{self.target.command}` cannot gate a task: {self.problem.detail}")
        line = f"`{self.target.command}` ran in the sandbox: {self.run.passes} passed, {len(self.run.failures)} failed"
        return one_line(f"{line}, such as {self.run.failures[0]}" if self.run.failures else line)


class Workspaces:
    def __init__(
        self,
        sandbox: Sandbox,
        settings: SandboxSettings,
        toolchains: Mapping[str, Toolchain],
        own_files: Sequence[Path] = (),
        store: SnapshotStore | None = None,
        *,
        speculates: bool = True,
    ) -> None:
        """`own_files` are passgate's, such as its ledger. They and what lies beside them by name are no change."""
        self._sandbox = sandbox
        self._ecosystems = Ecosystems(toolchains)
        self._own_files = [path.resolve() for path in own_files]
        self._max_warming = min(MAX_WARMING, settings.pool)
        # A new scanner saves every file again, which keeps the store from deleting those that never change.
        self._scanners: TTLCache[Path, Scanner] = TTLCache(MAX_ROOTS, RENEW_SECONDS, time.time)
        self._store = store or SnapshotStore()
        self._runs = Runs(sandbox, self._ecosystems)
        self._last_failures = LastFailures()
        self._speculator, self._speculates = Speculator(self._runs), speculates
        self._failed_early: LRUCache[tuple[str, str], None] = LRUCache(MAX_FAILED_EARLY)
        """Tasks, and their trees."""
        self._warming: dict[tuple[str, Suite], asyncio.Task[None]] = {}

    async def snapshot(self, root: Path) -> Snapshot:
        """Raises Unverifiable."""
        scanner = await self._scanner(root)
        return await asyncio.to_thread(scanner.snapshot)

    async def committed(self, root: Path, revision: str = "HEAD") -> Snapshot | None:
        """The files of a commit, or None if there is no such commit."""
        scanner = await self._scanner(root)
        return await asyncio.to_thread(scanner.committed, revision)

    async def head(self, root: Path) -> str | None:
        return await asyncio.to_thread(git.resolve_commit, root, "HEAD")

    async def keep(self, snapshot: Snapshot) -> None:
        """Have `recall` find it, after a restart too."""
        if not self._store.recent(snapshot.id, snapshot.root):
            await asyncio.to_thread(self._store.keep, snapshot)

    async def recall(self, id: str, root: Path) -> Snapshot | None:
        return self._store.recent(id, root) or await asyncio.to_thread(self._store.load, id, root)

    def warm(self, baseline: Snapshot, suite: Suite) -> None:
        """Build the images and run the baseline's tests in the background, unless the sandbox is busy with such."""
        key = baseline.id, suite
        if key not in self._warming and len(self._warming) < self._max_warming:
            self._warming[key] = asyncio.create_task(self._warm(baseline, suite))
            self._warming[key].add_done_callback(lambda _: self._warming.pop(key))

    async def targets(self, snapshot: Snapshot, suite: Suite) -> list[Target]:
        """Raises Unverifiable."""
        layout = await asyncio.to_thread(projects.describe, snapshot, suite, self._ecosystems)
        return await asyncio.to_thread(lambda: list(map(layout.target, layout.groups)))

    async def prepare(self, target: Target, progress: Progress) -> None:
        """Raises SandboxUnavailable."""
        await self._sandbox.prepare(target.environment, progress)

    async def judge(self, baseline: Snapshot | None, tree: Snapshot, suite: Suite, scope: TaskScope) -> Check:
        with self._speculator.claim((tree.root, suite.owner), tree) as runs:
            check = await self._judge_with(runs, baseline, tree, suite, scope)
        if STOPPED_EARLY in check.flags:
            self._failed_early[scope.task, tree.id] = None
        return check

    def speculate(self, root: Path, baseline: Snapshot, suite: Suite, scope: TaskScope) -> None:
        """Begin on the verdict that a claim about the files, as they now are, would get."""

        def needs_a_build(tree: Snapshot) -> bool:
            layout = projects.describe(baseline, suite, self._ecosystems)
            pairs = ((layout.target(group), layout.targets_for(group, tree)[0]) for group in layout.groups)
            return any(old.environment != new.environment for old, new in pairs)

        async def work(tree: Snapshot, runs: Runs) -> None:
            # Nothing is fetched for a list of packages that the agent may still be writing.
            if tree.id != baseline.id and not await asyncio.to_thread(needs_a_build, tree):
                await self._judge_with(runs, baseline, tree, suite, scope)

        if self._speculates and suite.is_awaited and (share := suite.settings.speculation):
            self._speculator.notice((root, suite.owner), lambda: self.snapshot(root), work, share)

    async def _judge_with(
        self, runs: Runs, baseline: Snapshot | None, tree: Snapshot, suite: Suite, scope: TaskScope
    ) -> Check:
        """A task that stands by a tree which failed early gets the verdict of the whole suite."""
        fails_fast = suite.is_awaited and suite.settings.fail_fast and (scope.task, tree.id) not in self._failed_early
        judge = Judge(runs, self._ecosystems, self._own_files, self._last_failures, fails_fast)
        return await judge.judge(baseline, tree, suite, scope, (await self._scanner(tree.root)).committed)

    async def rehearse(self, snapshot: Snapshot, suite: Suite, progress: Progress | None = None) -> list[DryRun]:
        """Run a baseline's tests. With `progress`, a build that failed lately is tried again. Raises Unverifiable."""
        layout = await asyncio.to_thread(projects.describe, snapshot, suite, self._ecosystems)
        find_ignored = partial(ignored_files.find, snapshot, layout.settings.files, self._ecosystems, self._own_files)
        files = await asyncio.to_thread(lambda: snapshot.over(find_ignored()))

        async def dry_run(target: Target) -> DryRun:
            try:
                if progress:
                    await self.prepare(target, progress)
                run = await self._runs.of(target, files, is_baseline=True)
            except (SandboxUnavailable, Unverifiable) as error:
                return DryRun(target, Run(), Reason(error.code, str(error)))
            return DryRun(target, run, await asyncio.to_thread(baselines.why_unusable, run, files, self._ecosystems))

        return await asyncio.gather(
            *map(dry_run, await asyncio.to_thread(lambda: list(map(layout.target, layout.groups))))
        )

    async def close(self) -> None:
        """The sandbox is its owner's to close."""
        await self._speculator.close()
        tasks = list(self._warming.values())
        for task in tasks:
            task.cancel()
        await asyncio.gather(*tasks, return_exceptions=True)

    async def _warm(self, baseline: Snapshot, suite: Suite) -> None:
        try:
            problems = [each.problem for each in await self.rehearse(baseline, suite) if each.problem]
        except Unverifiable as error:
            problems = [error.reason]
        except Exception:
            log.exception("the first run of the tests in %s broke", baseline.root)
            return
        for problem in problems:  # as an exception, so that the log's redaction can withhold its text
            cause = Unverifiable(one_line(problem.detail), code=problem.code)
            log.warning("the workspace %s cannot be tested: %s", baseline.root, cause)

    async def _scanner(self, root: Path) -> Scanner:
        root = await asyncio.to_thread(lambda: root.expanduser().resolve())
        if not (scanner := self._scanners.get(root)):
            scanner = self._scanners[root] = Scanner(root, self._ecosystems, self._own_files, self._store)
        return scanner
