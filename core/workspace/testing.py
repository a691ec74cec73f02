"""What the gate asks of workspaces: snapshots, and the verdict on one against its baseline."""

import asyncio
import logging
from collections import OrderedDict
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from passgate.checks import Check, Unverifiable
from passgate.jobs import Progress, Sandbox, SandboxSettings, SandboxUnavailable
from passgate.workspace import judging, projects
from passgate.workspace.projects import Suite
from passgate.workspace.recent import Recent
from passgate.workspace.runs import Run, Runs
from passgate.workspace.scanning import Scanner
from passgate.workspace.snapshots import Snapshot

__all__ = ["Suite", "Workspaces"]

log = logging.getLogger("passgate")

MOST_ROOTS = 16
MOST_WARMING = 8
MAX_REASON = 600


class Workspaces:
    def __init__(
        self, sandbox: Sandbox, settings: SandboxSettings, own_files: Sequence[Path] = (), recent: Recent | None = None
    ) -> None:
        """`own_files` are passgate's, such as its ledger. They and what lies beside them by name are no change."""
        self._sandbox = sandbox
        self._own_files = [path.resolve() for path in own_files]
        self._most_warming = min(MOST_WARMING, settings.pool)
        self._scanners: OrderedDict[Path, Scanner] = OrderedDict()
        self._recent = recent or Recent()
        self._runs = Runs(sandbox)
        self._warming: dict[tuple[str, Suite], asyncio.Task[None]] = {}

    async def snapshot(self, root: Path) -> Snapshot:
        """Raises Unverifiable."""
        scanner = await self._scanner(root)
        return await asyncio.to_thread(lambda: self._recent.keep(scanner.snapshot()))

    async def committed(self, root: Path) -> Snapshot | None:
        """The files of git's HEAD, or None if there is no commit."""
        scanner = await self._scanner(root)
        return await asyncio.to_thread(lambda: (found := scanner.committed()) and self._recent.keep(found))

    def recall(self, id: str) -> Snapshot | None:
        return self._recent.recall(id)

    def warm(self, baseline: Snapshot, suite: Suite) -> None:
        """Build the image and run the baseline's tests in the background, unless the sandbox is busy with such."""
        key = baseline.id, suite
        if key not in self._warming and len(self._warming) < self._most_warming:
            self._warming[key] = asyncio.create_task(self._warm(baseline, suite))
            self._warming[key].add_done_callback(lambda _: self._warming.pop(key))

    async def judge(self, baseline: Snapshot | None, tree: Snapshot, suite: Suite, *, tests_may_change: bool) -> Check:
        if baseline and baseline.root != tree.root:  # two roots with equal files share one id
            baseline = await asyncio.to_thread(Snapshot, tree.root, baseline.entries)
        try:
            check = await judging.Trial(
                runs=self._runs,
                project=await asyncio.to_thread(projects.describe, baseline or tree, suite),
                baseline=baseline,
                tree=tree,
                allow_preexisting=suite.settings.allow_preexisting,
                tests_may_change=tests_may_change,
            ).verdict()
        except Unverifiable as error:
            check = Check(verdict="unverified", reason=str(error))
        return replace(check, reason=check.reason and _one_line(check.reason))

    async def rehearse(self, snapshot: Snapshot, suite: Suite, progress: Progress) -> tuple[str, Run]:
        """Build the image, run the tests, and say how that went. Raises Unverifiable if they cannot be a baseline."""
        project = await asyncio.to_thread(projects.describe, snapshot, suite)
        try:
            await self._sandbox.prepare(project.environment, progress)
        except SandboxUnavailable as error:
            raise Unverifiable(str(error)) from error
        run = await self._runs.of(project, snapshot)
        if why := await asyncio.to_thread(judging.why_unusable, run, snapshot):
            raise Unverifiable(_one_line(why))
        passed = sum(outcome == "passed" for outcome in run.outcomes.values())
        account = f"`{project.command}` ran in the sandbox: {passed} passed, {len(run.failures)} failed"
        return _one_line(f"{account}, such as {run.failures[0]}" if run.failures else account), run

    async def close(self) -> None:
        """The sandbox is its owner's to close."""
        tasks = list(self._warming.values())
        for task in tasks:
            task.cancel()
        await asyncio.gather(*tasks, return_exceptions=True)

    async def _warm(self, baseline: Snapshot, suite: Suite) -> None:
        try:
            await self._runs.of(await asyncio.to_thread(projects.describe, baseline, suite), baseline)
        except Unverifiable as error:
            log.warning("the workspace %s cannot be tested: %s", baseline.root, Unverifiable(_one_line(str(error))))
        except Exception:
            log.exception("the first run of the tests in %s broke", baseline.root)

    async def _scanner(self, root: Path) -> Scanner:
        root = await asyncio.to_thread(lambda: root.expanduser().resolve())
        if root not in self._scanners:
            self._scanners[root] = Scanner(root, self._own_files)
        self._scanners.move_to_end(root)
        if len(self._scanners) > MOST_ROOTS:
            self._scanners.popitem(last=False)
        return self._scanners[root]


def _one_line(text: str) -> str:
    """Names and messages from a repository, made safe to print and to store."""
    return " ".join("".join(c if c.isprintable() else " " for c in text[:MAX_REASON]).split())
