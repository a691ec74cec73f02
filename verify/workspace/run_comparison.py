"""From the runs of one target's tests, before and after a task, to a verdict."""

import asyncio
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from itertools import islice

from passgate.checks import STOPPED_EARLY, CaseResult, Check, Unverifiable
from passgate.reasons import Reason
from passgate.verify.workspace import baselines, failure_causes
from passgate.verify.workspace.fail_fast import FailFast, LastFailures
from passgate.verify.workspace.reruns import Reruns
from passgate.verify.workspace.results import MAX_FAILURES, MAX_RESULTS, Run, first_and_count
from passgate.verify.workspace.runs import Untestable, abandon
from passgate.verify.workspace.tampering import ChangedTestsJudge
from passgate.verify.workspace.target_runs import TargetRuns

MAX_CONFIRMED = 10


@dataclass
class _Triage:
    """A run's failures."""

    blocking: list[str] = field(default_factory=list)
    set_aside: list[str] = field(default_factory=list)
    unverified_reasons: list[Reason] = field(default_factory=list)


class RunComparison:
    """The judging of one tree. Whatever grows with the suite or the repository is done in a thread."""

    def __init__(self, subject: TargetRuns, last_failures: LastFailures, *, fails_fast: bool = False) -> None:
        self._subject, self._last_failures, self._fails_fast = subject, last_failures, fails_fast
        self.ecosystems, self.target, self.tree = subject.ecosystems, subject.target, subject.tree
        self.attribution = subject.attribution
        self.unread: frozenset[str] = frozenset()
        self.is_testable = True
        """False if the sandbox can run too few of these tests for any task to pass."""
        self._reruns = Reruns(subject)
        self.changes = ChangedTestsJudge(subject, self._reruns)

    async def verdict(self) -> Check:
        """Raises Unverifiable."""
        whole, quick = asyncio.ensure_future(self._first_runs()), asyncio.ensure_future(self._early_failure())
        try:
            await asyncio.wait([whole, quick], return_when=asyncio.FIRST_COMPLETED)
            if quick.done() and (failure := quick.result()):
                return failure
            before, run = await whole
        finally:
            abandon(whole, quick)
        return await self._judge_runs(before, run)

    async def _early_failure(self) -> Check | None:
        if not (self._fails_fast and self.attribution):
            return None
        early = await FailFast(self._subject, self.attribution, self._last_failures).find()
        if not early:
            return None
        found = await asyncio.to_thread(self._triage, early.run, early.before, early.again)
        if not found.blocking:
            return None
        check = await self._with_results(self._failed(early.run, found.blocking), early.run, ())
        return replace(check, flags=(STOPPED_EARLY,))

    def _failed(self, run: Run, blocking: Sequence[str]) -> Check:
        self._last_failures.note(self.target, self.tree.root, [run.tests[id] for id in blocking])
        results = self._failures(run, blocking)
        cause = failure_causes.summary(results[0].trace or "", self.ecosystems)
        reason = f"{first_and_count(blocking)} failed: {cause}".removesuffix(": ")
        return Check(verdict="failed", failure=results[0].failure, reason=reason, results=results)

    async def _judge_runs(self, before: Run | None, run: Run) -> Check:
        if run.stopped:
            return replace(run.stopped, reason=f"the tests finished before this task, but now: {run.stopped.reason}")
        found = await asyncio.to_thread(self._triage, run, before, None)
        failing = await asyncio.to_thread(self._worth_rerunning, found, run)
        # One new failure settles the verdict, however many there are. An old one is judged by what it calls.
        new = [id for id in found.blocking if not (before and before.may_have_failed(run.tests[id]))]
        again, repeated = await self._reruns.alone(new[:MAX_CONFIRMED] or failing, run, is_traced=not new)
        if new and repeated:
            found.blocking = list(dict.fromkeys([*repeated, *found.blocking]))
        elif again and repeated == failing:
            found = await asyncio.to_thread(self._triage, run, before, again)
        elif again := await self._reruns.whole(failing, run, self.target, self.tree):
            run = await asyncio.to_thread(self._reruns.merged, before, run, again)
            found = await asyncio.to_thread(self._triage, run, before, again)
        if before:
            self.changes.fixed = await asyncio.to_thread(_fixed, before, run)
        self.unread = run.unread
        if found.blocking:
            failed = self._failed(run, found.blocking)
            if again and again.passed(found.blocking[0]):
                remark = "It passed in a second run, so the code is right only some of the time"
                failed = replace(failed, reason=f"{failed.reason}. {remark}")
            return await self._with_results(failed, run, found.set_aside)
        self._last_failures.note(self.target, self.tree.root, [])
        if self.attribution and before and (tampered := await self.changes.judge(self.attribution, before, run)):
            return tampered
        doubts = [*self._reruns.doubts, *found.unverified_reasons, *self.changes.doubts]
        if not self.attribution:
            doubts.append(Reason("tests_changed", "the task's start was not seen, so its tests may have been changed"))
        doubts += await asyncio.to_thread(list, self._why_no_pass(run, found.set_aside))
        has_too_few = await asyncio.to_thread(
            baselines.why_too_few_tests, run, found.set_aside, self.tree, self.ecosystems
        )
        self.is_testable = not has_too_few and (run.collected or bool(before and before.collected))
        check = Check.unverified(doubts[0]) if doubts else Check(verdict="passed")
        return await self._with_results(check, run, found.set_aside)

    async def _first_runs(self) -> tuple[Run | None, Run]:
        current, before = asyncio.ensure_future(self._subject.run(self.target, self.tree)), None
        try:
            if self.attribution:
                baseline = self.attribution.baseline
                before = await self._subject.run(self._subject.earlier_target, baseline)
                if why := await asyncio.to_thread(baselines.why_no_baseline, before, baseline, self.ecosystems):
                    raise Untestable(f"before this task, {why.detail}", code=why.code)
            try:
                run = await current
            except Untestable as error:
                lead = "with the task's own list of dependencies, " if before else ""
                raise Unverifiable(f"{lead}{error}", code=error.code) from None
        finally:
            abandon(current)
        was_whole = before and not before.unloaded  # else these tests may always have needed longer
        may_be_unusable = (run.stopped and not was_whole) or not (before or run.collected)
        if may_be_unusable and (
            why := await asyncio.to_thread(baselines.why_unusable, run, self.tree, self.ecosystems)
        ):
            raise Unverifiable(why.detail, code=why.code)
        return before, run

    def _triage(self, run: Run, before: Run | None, again: Run | None) -> _Triage:
        """The task's own come first among those that block."""
        found, old = _Triage(), []
        for id in run.failures:
            test = run.tests[id]
            is_new_file = self.attribution and test.file and test.file not in self.attribution.baseline.paths
            if self.attribution and before and before.may_have_failed(test) and not is_new_file:
                owner = self.attribution.owner_of(test, before, run, again)
                if owner == "task" and not self._subject.settings.allow_preexisting:
                    old.append(id)
                elif owner == "nobody" and run.collected:
                    found.set_aside.append(id)
                elif id in run.unloaded:
                    found.unverified_reasons.append(baselines.collection_error(run, id, self.tree, self.ecosystems))
                else:
                    detail = f"{id} failed before this task, still fails, and may be the task's to fix"
                    found.unverified_reasons.append(Reason("old_failures", detail))
            elif reason := self._sandbox_fault(run, id, before):
                found.unverified_reasons.append(reason)
            else:
                found.blocking.append(id)
        found.blocking += old
        return found

    def _sandbox_fault(self, run: Run, id: str, before: Run | None) -> Reason | None:
        """Why a new failure is the sandbox's."""
        trace, snapshots = run.trace(id), [self.tree, *([self.attribution.baseline] if self.attribution else [])]
        if package := self.ecosystems.missing_package(trace, *snapshots):
            return baselines.missing_package(package)
        is_new_test = not (
            before and (id in before.tests or id in before.commands or run.tests[id].outcome == "broken")
        )
        if is_new_test and failure_causes.lacks_a_resource(trace, self.tree, self.ecosystems):
            cause = failure_causes.summary(trace, self.ecosystems)
            return Reason("needs_outside_access", f"{id} needs what the sandbox lacks: {cause}")
        if not before and id in run.unloaded and not failure_causes.is_own_fault(trace, self.ecosystems, self.tree):
            return baselines.collection_error(run, id, self.tree, self.ecosystems)
        return None

    def _worth_rerunning(self, found: _Triage, run: Run) -> list[str]:
        """The failures that a second run may clear, or may show to be the task's."""
        tests = (id for id in run.failures if run.outcomes[id] == "failed" and id not in run.commands)
        open_ones = (id for id in tests if not baselines.is_sandbox_fault(run.trace(id), self.tree, self.ecosystems))
        return list(dict.fromkeys([*found.blocking, *open_ones]))

    def _why_no_pass(self, run: Run, set_aside: list[str]) -> Iterator[Reason]:
        """Why a run in which no failure counts is still no pass."""
        # A whole module that is set aside accounts for its own tests.
        may_stop = any(run.outcomes[id] == "failed" or run.tests[id].file for id in set_aside)
        unreached = self.attribution.unreached_tests(run) if self.attribution and may_stop else []
        if run.has_false_success:
            yield Reason("tests_unfinished", "the test command claims a success that its runner did not see")
        if self._reruns.passed_only_across_runs:
            yield Reason("nondeterministic", "each test passed in one of two runs, but neither run passed them all")
        if too_few := baselines.why_too_few_tests(run, set_aside, self.tree, self.ecosystems):
            yield too_few
        if not run.is_complete:
            yield Reason("old_failures", "the runner stopped at a failure that is set aside, so some tests never ran")
        if unreached:
            yield Reason(
                "old_failures",
                f"the test command may have stopped at an old failure, before {first_and_count(unreached)}",
            )
        if not run.passes:
            yield Reason("tests_not_run", f"the test command reported no test that passed: {baselines.NO_REPORT}")

    def _failures(self, run: Run, ids: Sequence[str]) -> tuple[CaseResult, ...]:
        return tuple(
            CaseResult(
                id=id, outcome="failed", failure=failure_causes.classify(run, id, self.ecosystems), trace=run.trace(id)
            )
            for id in ids[:MAX_FAILURES]
        )

    async def _with_results(self, check: Check, run: Run, set_aside: Sequence[str]) -> Check:
        def others() -> list[CaseResult]:
            aside = [CaseResult(id=id, outcome="set_aside", trace=run.trace(id)) for id in set_aside[:MAX_FAILURES]]
            rest = ((id, how) for id, how in run.outcomes.items() if how in ("passed", "skipped"))
            shown = islice(rest, MAX_RESULTS - len(check.results) - len(aside))
            return aside + [CaseResult(id=id, outcome="skipped" if how == "skipped" else "passed") for id, how in shown]

        return replace(
            check,
            results=(*check.results, *await asyncio.to_thread(others)),
            flags=("flaky",) if self._reruns.is_flaky else (),
            set_aside=tuple(set_aside),
            fixed=self.changes.fixed,
            changed_tests=self.changes.changed_tests,
        )


def _fixed(before: Run, run: Run) -> tuple[str, ...]:
    return tuple(test.id for test in run.tests.values() if test.outcome == "passed" and before.has_failed(test))
