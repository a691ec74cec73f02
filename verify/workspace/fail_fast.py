"""Looks for a failure among the likeliest tests, while the whole suite runs in another box. It never gives a pass."""

import asyncio
import contextlib
import math
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from cachetools import LRUCache

from passgate.checks import Unverifiable
from passgate.toolchains import ReportedTest
from passgate.verify.workspace import baselines, failure_causes, nearest_tests
from passgate.verify.workspace.old_failures import FailureAttribution
from passgate.verify.workspace.results import Run
from passgate.verify.workspace.run_jobs import Search
from passgate.verify.workspace.snapshots import Snapshot
from passgate.verify.workspace.target_runs import TargetRuns
from passgate.verify.workspace.targets import Target

MIN_SUITE_SECONDS = 4.0
"""A quicker suite is just run."""
WAIT_SECONDS = 1.5
"""A suite whose baseline's run has gone on for this long is taken to be slow."""
BATCHES = (slice(0, 1), slice(1, 4), slice(4, 12))
SEARCH_SHARE = 1 / 3
"""Of the suite's time: the most that the search may take, unless that is under `MIN_SUITE_SECONDS`."""
BLIND_SECONDS = 30
"""The most that it may take while the suite's time is not yet known."""
MAX_TARGETS, MAX_REMEMBERED = 128, 200


@dataclass(frozen=True)
class EarlyFailure:
    run: Run
    """Only the failures that are confirmed."""
    before: Run
    again: Run


class LastFailures:
    """Those of each target's latest verdict in each root."""

    def __init__(self) -> None:
        self._known: LRUCache[tuple[Target, Path], Sequence[ReportedTest]] = LRUCache(MAX_TARGETS)

    def of(self, target: Target, root: Path) -> dict[str, ReportedTest]:
        return {test.id: test for test in self._known.get((target, root), ())}

    def note(self, target: Target, root: Path, tests: Sequence[ReportedTest]) -> None:
        self._known[target, root] = tests[:MAX_REMEMBERED]


class FailFast:
    def __init__(self, subject: TargetRuns, attribution: FailureAttribution, last_failures: LastFailures) -> None:
        self.runs, self.ecosystems, self.ignored = subject.runs, subject.ecosystems, subject.ignored
        self.target, self.earlier_target = subject.target, subject.earlier_target
        self.attribution, self.last_failures = attribution, last_failures

    async def find(self) -> EarlyFailure | None:
        if not self.target.selections:
            return None
        baseline, tree = await asyncio.to_thread(
            lambda: (self.attribution.baseline.over(self.ignored), self.attribution.tree.over(self.ignored))
        )
        if self.runs.has_result(self.target, tree):
            return None
        with contextlib.suppress(Unverifiable):  # the whole run tells of any fault
            before = await self._baseline_run(baseline)
            if before and (before.seconds < MIN_SUITE_SECONDS or not before.collected):
                return None
            known = self.last_failures.of(self.target, tree.root)
            search = await asyncio.to_thread(self._search, baseline, before, known)
            if search.batches and (found := await self.runs.quick(self.target, tree, search)):
                before = before or self.runs.baseline_result(self.earlier_target, baseline)
                return await asyncio.to_thread(self._confirmed, before, known, *found)
        return None

    async def _baseline_run(self, baseline: Snapshot) -> Run | None:
        """Only it can show that a test is one of the project's, where a selection could bring in others."""
        left = WAIT_SECONDS - self.runs.seconds_under_way(self.earlier_target, baseline)
        seconds = None if "replaces" in self.target.selections else left
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(seconds):
                return await self.runs.of(self.earlier_target, baseline, is_baseline=True)
        return None

    def _search(self, baseline: Snapshot, before: Run | None, known: dict[str, ReportedTest]) -> Search:
        """Of the old failures, it leaves in `known` those that are the task's to fix."""
        tree, ignored = self.attribution.tree, list[ReportedTest]()
        for test in (before.tests[id] for id in before.failures if id not in before.commands) if before else ():
            if before and self.attribution.owner_of(test, before, before, None) == "task":
                known.setdefault(test.id, test)
            else:
                known.pop(test.id, None)
                ignored.append(test)
        failed_last = {self.attribution.with_file(test).file for test in known.values()} & tree.entries.keys()
        files = self._files_of_tests(before) - {test.file for test in ignored if test.outcome == "broken"} | failed_last
        ranked = nearest_tests.rank(files, self.attribution.baseline, tree)
        ranked.sort(key=lambda path: path not in failed_last)
        return Search(
            batches=[ranked[batch] for batch in BATCHES if ranked[batch]],
            known=names_of(known.values()),
            ignored=[name for name in names_of(ignored) if name],
            seconds=math.ceil(max(before.seconds * SEARCH_SHARE, MIN_SUITE_SECONDS)) if before else BLIND_SECONDS,
            baseline=baseline,
        )

    def _files_of_tests(self, before: Run | None) -> set[str]:
        tree, parts = self.attribution.tree, self.target.parts
        if before and all(test.file for test in before.tests.values() if test.outcome == "passed"):
            return {test.file for test in before.tests.values()} & tree.entries.keys()
        return {
            path
            for part in parts
            for path in map(part.project.from_root, part.project.paths)
            if path in tree.entries and path.endswith(part.toolchain.suffixes) and part.toolchain.is_test(path)
        } | (before.files & tree.entries.keys() if before else set())

    def _confirmed(
        self, before: Run | None, known: Mapping[str, ReportedTest], first: Run, again: Run, undone: Run
    ) -> EarlyFailure | None:
        """Our order is not the cause if a test passes in it without the change, or has failed just so in theirs."""

        def is_the_tasks(test: ReportedTest) -> bool:
            needs_others = before and before.passed(test.id) and not undone.passed(test.id)
            earlier = None if needs_others else known.get(test.id)
            if earlier and failure_causes.are_alike(test, earlier, self.ecosystems, exactly=True):
                return True
            if before and before.may_have_failed(test):
                return False
            if test.outcome == "broken":
                return undone.collected and not undone.failures and (not test.file or test.file in undone.files)
            return undone.passed(test.id) and (before is None or before.passed(test.id))

        repeated = failure_causes.repeated(first, again, self.ecosystems)
        confirmed = {
            id: first.tests[id] for id in repeated if id not in first.commands and is_the_tasks(first.tests[id])
        }
        if before and baselines.why_no_baseline(before, self.attribution.baseline, self.ecosystems):
            return None
        if not confirmed:
            return None
        passed = {id: test for id, test in first.tests.items() if test.outcome == "passed"}
        return EarlyFailure(replace(first, tests=confirmed | passed), before or undone, again)


def names_of(tests: Collection[ReportedTest]) -> list[str]:
    """As a runner is told them. That of a file which did not load is empty."""
    return list(dict.fromkeys(test.name.partition("[")[0] for test in tests))
