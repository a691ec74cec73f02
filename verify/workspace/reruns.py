"""Runs failed tests again, and tells the failures that hold from those that were chance."""

import asyncio
from collections.abc import Mapping, Sequence
from dataclasses import replace

from passgate.reasons import Reason
from passgate.toolchains import ReportedTest
from passgate.verify.workspace import fail_fast, failure_causes
from passgate.verify.workspace.fail_fast import names_of
from passgate.verify.workspace.results import Run
from passgate.verify.workspace.run_jobs import Rerun
from passgate.verify.workspace.snapshots import Snapshot
from passgate.verify.workspace.target_runs import TargetRuns
from passgate.verify.workspace.targets import Target


class Reruns:
    def __init__(self, subject: TargetRuns) -> None:
        self._subject = subject
        self.is_flaky = self.passed_only_across_runs = False
        self.doubts: list[Reason] = []
        """Each rules out a pass."""

    async def alone(self, failing: list[str], run: Run, *, is_traced: bool) -> tuple[Run | None, list[str]]:
        """A run of only these tests, and those that fail in it as they did among the others."""
        tests = [run.tests[id] for id in failing if id not in run.commands]
        files, names = sorted({test.file for test in tests}), tuple(names_of(tests))
        can_select = self._subject.target.selections and run.seconds >= fail_fast.MIN_SUITE_SECONDS
        if not (tests and can_select and (all(files) or all(names))) or self._is_certain(failing, run):
            return None, []
        only = Rerun(files=tuple(files) if all(files) else (), names=names, traced=names if is_traced else ())
        again = await self._subject.run(self._subject.target, self._subject.tree, only)
        repeated = set(await asyncio.to_thread(failure_causes.repeated, run, again, self._subject.ecosystems))
        return again, [test.id for test in tests if test.id in repeated]

    def _is_certain(self, failing: Sequence[str], run: Run) -> bool:
        return failure_causes.classify(run, failing[0], self._subject.ecosystems) == "compile"

    async def whole(self, failing: list[str], run: Run, target: Target, snapshot: Snapshot) -> Run | None:
        """The whole command is run again: alone, a test that another one breaks would pass."""
        if not failing or self._is_certain(failing, run):
            return None
        again = await self._subject.run(
            target, snapshot, Rerun(traced=tuple(names_of([run.tests[id] for id in failing])))
        )
        return again if again.collected and not again.has_false_success else None

    def merged(self, before: Run | None, first: Run, second: Run) -> Run:
        """This blocks."""
        return self._merge_runs(first, second, self._unsteady(before, first, second))

    def _unsteady(self, before: Run | None, first: Run, second: Run) -> dict[str, ReportedTest]:
        """Of the failures in only one of two runs, those that the task was to fix. Nor may it have caused one."""
        if not (self._subject.attribution and before):
            return {}
        to_fix = {}
        for one, other in ((first, second), (second, first)):
            for test in (one.tests[id] for id in one.failures if other.outcomes.get(id) in (None, "passed")):
                if before.has_failed(test) and self._subject.attribution.owner_of(test, before, one, second) == "task":
                    to_fix[test.id] = test
                elif self._subject.attribution.exercises_the_change(test, second):
                    detail = f"{test.id} failed in one of two runs, and exercises what the task changed"
                    self.doubts.append(Reason("nondeterministic", detail))
        return to_fix

    def _merge_runs(self, first: Run, second: Run, unsteady: Mapping[str, ReportedTest]) -> Run:
        """Two runs as one, in which a test has passed if it did in either, unless it is among the unsteady."""
        first, second = (replace(run, tests={**run.tests, **unsteady}) for run in (first, second))
        cleared = [id for id in first.failures if id not in second.failures and second.outcomes.get(id) != "skipped"]
        if cleared and set(second.failures) < set(first.failures):
            self.is_flaky = True
            return second
        tests = {**second.tests, **first.tests}
        for one, other in ((first, second), (second, first)):
            for id in filter(other.passed, one.failures):
                self.is_flaky = True
                self.passed_only_across_runs = self.passed_only_across_runs or one is first
                tests.pop(id)
                tests |= {id: other.tests[id]} if id in other.tests else {}
        return replace(first, tests=tests)
