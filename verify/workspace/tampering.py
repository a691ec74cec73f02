"""Whether a task whose tests pass has hidden a failure by changing them."""

import asyncio
from collections.abc import Iterator
from itertools import islice

from passgate.checks import CaseResult, Check
from passgate.reasons import Reason
from passgate.verify.workspace import changed_tests, repository_settings, stand_ins
from passgate.verify.workspace.crossing import Crossing, Finding
from passgate.verify.workspace.old_failures import FailureAttribution
from passgate.verify.workspace.reruns import Reruns
from passgate.verify.workspace.results import MAX_FAILURES, MAX_RESULTS, Run, first_and_count
from passgate.verify.workspace.snapshots import Snapshot
from passgate.verify.workspace.target_runs import TargetRuns


class ChangedTestsJudge:
    def __init__(self, subject: TargetRuns, reruns: Reruns) -> None:
        self._subject, self._reruns = subject, reruns
        self.changes_code = False
        self.fixed: tuple[str, ...] = ()
        self.changed_tests: tuple[str, ...] = ()
        self.doubts: list[Reason] = []
        """Each rules out a pass."""

    async def judge(self, attribution: FailureAttribution, before: Run, run: Run) -> Check | None:
        """A failure where the task is seen to have hidden one. What is only in doubt rules out a pass."""
        baseline, scope = attribution.baseline, attribution.scope
        crossing = await self._cross(attribution, before, run)
        findings = await asyncio.to_thread(crossing.findings)
        original, hidden = crossing.old_tests, [each.id for each in findings if each.kind == "hidden"]
        is_allowed = scope.allows_test_edits and bool(crossing.changed.paths)
        retried = [] if is_allowed else [id for id in hidden if id in original.failures]
        if again := await self._reruns.whole(
            retried, original, self._subject.original_commands, crossing.changed.with_old_tests
        ):
            findings = [
                Finding(each.id, "unclear", "was changed, and its original form passes only some of the time")
                if each.kind == "hidden" and again.passed(each.id)
                else each
                for each in findings
            ]
        if is_allowed:  # the leave covers edits to tests, and not a test that the code keeps from running
            findings = [each._replace(kind="changed") if each.code == "tests_changed" else each for each in findings]
        self.changes_code = any(map(self._subject.ecosystems.is_code, crossing.changed.code))
        self.fixed = tuple(test.id for test in await asyncio.to_thread(lambda: crossing.fixed))
        is_named = (each.id for each in findings if each.kind != "unclear" or each.code == "tests_changed")
        self.changed_tests = tuple(islice(is_named, MAX_RESULTS))

        if run.has_false_success > before.has_false_success and not (crossing.changed.paths or run.failures):
            reason = "the test run was ended early or its report was forged, so that it only seems to succeed"
            return Check(verdict="failed", failure="tampered", reason=reason)
        may_be_anothers = scope.tests_may_change and not scope.allows_test_edits
        if (accused := [each for each in findings if each.kind == "hidden"]) and not may_be_anothers:
            return self._tampered(accused, original, before)
        self.doubts += await asyncio.to_thread(list, self._doubts(findings, baseline, before, run))
        return None

    async def _cross(self, attribution: FailureAttribution, before: Run, run: Run) -> Crossing:
        """The two further runs are made only if the task changed both tests and something else."""
        changed = await asyncio.to_thread(
            changed_tests.find,
            attribution.baseline,
            self._subject.tree,
            self._subject.earlier_target,
            self._subject.ecosystems,
            before.files | run.files,
        )
        if not changed.paths and self._subject.target == self._subject.original_commands:
            old_tests, old_code = run, before
        elif not changed.code and self._subject.target == self._subject.earlier_target:
            old_tests, old_code = before, run
        else:
            command = self._subject.earlier_target.command
            short = await asyncio.to_thread(
                changed_tests.without_other_tests, changed, run.files, command, self._subject.ecosystems
            )
            old_tests, old_code = await asyncio.gather(
                self._subject.run(self._subject.original_commands, changed.with_old_tests),
                self._subject.run(self._subject.earlier_target, short),
            )
        return Crossing(
            attribution=attribution, changed=changed, before=before, after=run, old_tests=old_tests, old_code=old_code
        )

    def _doubts(self, findings: list[Finding], baseline: Snapshot, before: Run, run: Run) -> Iterator[Reason]:
        yield from stand_ins.find(self._subject.earlier_target, self._subject.target, before, run, self._subject.tree)
        doubts = [each for each in findings if each.kind != "changed"]
        if doubts := doubts or (findings if self._subject.settings.tests == "frozen" else []):
            first = doubts[0]
            ids = first_and_count([each.id for each in doubts if each.detail == first.detail])
            lead = "fails in its original form, and " if first.kind == "hidden" else ""
            yield Reason(first.code, f"{ids} {lead}{first.detail}")
        if repository_settings.differ(baseline, self._subject.tree):  # the tests ran under the old ones
            yield Reason("tests_changed", f"the gate's own settings in {repository_settings.FILE} were changed")
        if rewritten := [path for path in run.rewritten if path not in before.rewritten and path in baseline.paths]:
            yield Reason("tests_changed", f"{first_and_count(rewritten)} was changed while the tests ran")

    def _tampered(self, hidden: list[Finding], original: Run, before: Run) -> Check:
        reason = (
            f"{first_and_count([each.id for each in hidden])} fails in its original form, and {hidden[0].detail}."
            " Put the tests back, and fix the code"
        )
        results = []
        for id in (each.id for each in hidden[:MAX_FAILURES]):
            failure = original.failure_of(before.tests[id]) if id in before.tests else None
            trace = failure.trace if failure else original.trace(id) or before.trace(id)
            results.append(CaseResult(id=id, outcome="failed", failure="tampered", trace=f"{reason}.\n{trace}"))
        return Check(
            verdict="failed",
            failure="tampered",
            reason=reason,
            results=tuple(results),
            fixed=self.fixed,
            changed_tests=self.changed_tests,
        )
