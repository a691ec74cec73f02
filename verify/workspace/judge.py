"""The verdict on a repository's tree against its baseline, over all its projects."""

import asyncio
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

from passgate.checks import STOPPED_EARLY, Check, Unverifiable
from passgate.verify.workspace import fail_fast, ignored_files, overall_verdict, projects
from passgate.verify.workspace.ecosystems import Ecosystems
from passgate.verify.workspace.fail_fast import LastFailures
from passgate.verify.workspace.old_failures import FailureAttribution, TaskScope
from passgate.verify.workspace.overall_verdict import TargetVerdict
from passgate.verify.workspace.projects import Layout
from passgate.verify.workspace.run_comparison import RunComparison
from passgate.verify.workspace.runs import Runs, Untestable
from passgate.verify.workspace.settings import Suite
from passgate.verify.workspace.snapshots import Snapshot
from passgate.verify.workspace.target_runs import TargetRuns
from passgate.verify.workspace.targets import name_of

MAX_REASON = 700


@dataclass(frozen=True)
class Judge:
    runs: Runs
    ecosystems: Ecosystems
    own_files: Sequence[Path]
    last_failures: LastFailures = field(default_factory=LastFailures)
    fails_fast: bool = False

    async def judge(
        self,
        baseline: Snapshot | None,
        tree: Snapshot,
        suite: Suite,
        scope: TaskScope,
        committed: Callable[[], Snapshot | None],
    ) -> Check:
        if baseline and baseline.root != tree.root:  # two roots with equal files share one id
            baseline = await asyncio.to_thread(Snapshot, tree.root, baseline.entries)
        try:
            layout = await asyncio.to_thread(projects.describe, baseline or tree, suite, self.ecosystems)
            attribution = FailureAttribution(self.ecosystems, baseline, tree, committed, scope) if baseline else None
            comparisons, unreadable = await asyncio.to_thread(self._comparisons, layout, tree, attribution)
            found = [
                *await self._verdicts(comparisons),
                *map(self._unreadable_verdict, layout.unreadable),
            ]
            check = await asyncio.to_thread(overall_verdict.combine, found, baseline or tree, tree, self.ecosystems)
            if unreadable and check.verdict == "passed":
                raise unreadable
            lacks_proof = not check.fixed and any(each.changes.changes_code for each in comparisons)
            if check.verdict == "passed" and suite.settings.require == "proof" and lacks_proof:
                check = _request_for_proof(check)
        except Unverifiable as error:
            check = Check.unverified(error.reason)
        return replace(check, reason=check.reason and one_line(check.reason))

    async def _verdicts(self, comparisons: Sequence[RunComparison]) -> list[TargetVerdict]:
        """Once one target has failed, a slow one is not waited for."""
        tasks = [asyncio.ensure_future(_target_verdict(each)) for each in comparisons]
        try:
            for coming in asyncio.as_completed(tasks):
                if (await coming).check.verdict == "failed" and self.fails_fast:
                    await asyncio.wait(tasks, timeout=fail_fast.MIN_SUITE_SECONDS)
                    break
            found = [task.result() for task in tasks if task.done()]
        finally:
            for task in tasks:
                task.cancel()
        flags = (STOPPED_EARLY,) * (len(found) < len(tasks))
        return [replace(each, check=replace(each.check, flags=(*each.check.flags, *flags))) for each in found]

    def _comparisons(
        self, layout: Layout, tree: Snapshot, attribution: FailureAttribution | None
    ) -> tuple[list[RunComparison], Unverifiable | None]:
        """Also why the task's lists of packages cannot be read, which may well fail its tests."""
        comparisons, unreadable = [], None
        ignored = ignored_files.find(tree, layout.settings.files, self.ecosystems, self.own_files)
        for group in layout.groups:
            target = original = earlier = layout.target(group)
            try:
                target, original = layout.targets_for(group, tree)
            except Unverifiable as error:
                unreadable = error
            subject = TargetRuns(
                runs=self.runs,
                ecosystems=self.ecosystems,
                target=target,
                earlier_target=earlier,
                original_commands=original,
                tree=tree,
                attribution=attribution,
                ignored=ignored,
                settings=layout.suite.settings,
            )
            comparisons.append(RunComparison(subject, self.last_failures, fails_fast=self.fails_fast))
        return comparisons, unreadable

    def _unreadable_verdict(self, project: projects.Unreadable) -> TargetVerdict:
        return TargetVerdict(
            name=name_of(project.toolchain, project.folder),
            places=[(self.ecosystems.toolchains[project.toolchain], project.folder)],
            check=Check.unverified(project.reason),
            is_testable=False,
        )


def _request_for_proof(check: Check) -> Check:
    reason = (
        "the tests pass, but none of them shows this change. Add a test that fails on the code as it was before"
        " this task, and passes now"
    )
    return replace(
        check, verdict="failed", failure="wrong_answer", reason_code="no_proof", flags=("no_proof",), reason=reason
    )


async def _target_verdict(comparison: RunComparison) -> TargetVerdict:
    try:
        check = await comparison.verdict()
    except Unverifiable as error:
        check, comparison.is_testable = Check.unverified(error.reason), not isinstance(error, Untestable)
    places = [(part.toolchain, part.project.folder) for part in comparison.target.parts]
    return TargetVerdict(
        name=comparison.target.name,
        places=places,
        check=check,
        unread=comparison.unread,
        is_testable=comparison.is_testable,
    )


def one_line(text: str) -> str:
    """Names and messages from a repository, made safe to print and to store."""
    return " ".join("".join(c if c.isprintable() else " " for c in text[:MAX_REASON]).split())
