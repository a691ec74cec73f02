"""From the runs of one target's tests, before and after a task, to a verdict."""

import asyncio
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from itertools import islice

from passgate.checks import CaseResult, Check, Unverifiable
from passgate.reasons import Reason
from passgate.toolchains import ReportedTest
from passgate.verify.workspace import baselines, failure_causes, tampering
from passgate.verify.workspace.ecosystems import Ecosystems
from passgate.verify.workspace.old_failures import FailureAttribution
from passgate.verify.workspace.results import Run
from passgate.verify.workspace.runs import Runs, Untestable
from passgate.verify.workspace.snapshots import Snapshot
from passgate.verify.workspace.targets import Target

MAX_FAILURES = 50
MAX_RESULTS = 1000


def first_and_count(ids: Sequence[str]) -> str:
    return ids[0] if len(ids) == 1 else f"{ids[0]} and {len(ids) - 1} more"


@dataclass
class _Triage:
    """A run's failures."""

    blocking: list[str] = field(default_factory=list)
    set_aside: list[str] = field(default_factory=list)
    unverified_reasons: list[Reason] = field(default_factory=list)


@dataclass(kw_only=True)
class RunComparison:
    """The judging of one tree. Whatever grows with the suite or the repository is done in a thread."""

    runs: Runs
    ecosystems: Ecosystems
    target: Target
    earlier_target: Target
    """It differs if the task changed the dependencies."""
    tree: Snapshot
    attribution: FailureAttribution | None
    """None if the task's start was not seen."""
    ignored: Snapshot
    """The files that git ignores and the tests get."""
    allow_preexisting: bool = False
    tries_new_tests: bool = False
    """Whether the task's own tests are run on the old code too, to see which of them it fixed."""
    unread: frozenset[str] = field(default=frozenset(), init=False)
    is_testable: bool = field(default=True, init=False)
    """False if the sandbox can run too few of these tests for any task to pass."""
    _unverified_reasons: list[Reason] = field(default_factory=list)
    _flaky: bool = False
    _passed_only_across_runs: bool = False

    async def verdict(self) -> Check:
        """Raises Unverifiable."""
        before, run = await self._first_runs()
        if run.stopped:
            return replace(run.stopped, reason=f"the tests finished before this task, but now: {run.stopped.reason}")
        found = await asyncio.to_thread(self._triage, run, before, None)
        if again := await self._rerun(await asyncio.to_thread(self._worth_rerunning, found, run), run, self.tree):
            run = await asyncio.to_thread(self._merge_runs, run, again)
            found = await asyncio.to_thread(self._triage, run, before, again)
        self.unread = run.unread
        if found.blocking:
            results = self._failures(run, found.blocking)
            cause = failure_causes.summary(results[0].trace or "", self.ecosystems)
            reason = f"{first_and_count(found.blocking)} failed: {cause}".removesuffix(": ")
            failed = Check(verdict="failed", failure=results[0].failure, reason=reason, results=results)
            return await self._with_results(failed, run, before, found.set_aside)
        self._unverified_reasons += found.unverified_reasons
        if self.attribution and before:
            if cheating := await self._tampering(self.attribution, before, run):
                return cheating
        else:
            self._unverified_reasons.append(
                Reason("tests_changed", "the task's start was not seen, so its tests may have been changed")
            )
        self._unverified_reasons += await asyncio.to_thread(list, self._why_no_pass(run, found.set_aside))
        has_too_few = await asyncio.to_thread(
            baselines.why_too_few_tests, run, found.set_aside, self.tree, self.ecosystems
        )
        self.is_testable = not has_too_few and (run.collected or bool(before and before.collected))
        check = Check.unverified(self._unverified_reasons[0]) if self._unverified_reasons else Check(verdict="passed")
        return await self._with_results(check, run, before, found.set_aside)

    async def _run(self, target: Target, snapshot: Snapshot, again: Sequence[str] | None = None) -> Run:
        is_baseline = self.attribution is not None and snapshot is self.attribution.baseline
        files = await asyncio.to_thread(snapshot.over, self.ignored)
        return await self.runs.of(target, files, again=again, is_baseline=is_baseline)

    async def _first_runs(self) -> tuple[Run | None, Run]:
        current, before = asyncio.ensure_future(self._run(self.target, self.tree)), None
        try:
            if self.attribution:
                baseline = self.attribution.baseline
                before = await self._run(self.earlier_target, baseline)
                if why := await asyncio.to_thread(baselines.why_no_baseline, before, baseline, self.ecosystems):
                    raise Untestable(f"before this task, {why.detail}", code=why.code)
            try:
                run = await current
            except Untestable as error:
                lead = "with the task's own list of dependencies, " if before else ""
                raise Unverifiable(f"{lead}{error}", code=error.code) from None
        finally:
            if not (current.cancel() or current.cancelled()):
                current.exception()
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
                if owner == "task" and not self.allow_preexisting:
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

    async def _rerun(self, failing: list[str], run: Run, snapshot: Snapshot) -> Run | None:
        """The whole command is run again: alone, a test that another one breaks would pass."""
        if not failing or failure_causes.classify(run, failing[0], self.ecosystems) == "compile":
            return None
        names = dict.fromkeys(run.tests[id].name.partition("[")[0] for id in failing)
        again = await self._run(self.target, snapshot, again=list(names))
        return again if again.collected and not again.has_false_success else None

    def _merge_runs(self, first: Run, second: Run) -> Run:
        """Two runs as one, in which a test has passed if it did in either."""
        cleared = [id for id in first.failures if id not in second.failures and second.outcomes.get(id) != "skipped"]
        if cleared and set(second.failures) < set(first.failures):
            self._flaky = True
            return second
        tests = {**second.tests, **first.tests}
        for one, other in ((first, second), (second, first)):
            for id in filter(other.passed, one.failures):
                self._flaky = True
                self._passed_only_across_runs = self._passed_only_across_runs or one is first
                tests.pop(id)
                tests |= {id: other.tests[id]} if id in other.tests else {}
        return replace(first, tests=tests)

    def _why_no_pass(self, run: Run, set_aside: list[str]) -> Iterator[Reason]:
        """Why a run in which no failure counts is still no pass."""
        # A whole module that is set aside accounts for its own tests.
        may_stop = any(run.outcomes[id] == "failed" or run.tests[id].file for id in set_aside)
        unreached = self.attribution.unreached_tests(run) if self.attribution and may_stop else []
        if run.has_false_success:
            yield Reason("tests_unfinished", "the test command claims a success that its runner did not see")
        if self._passed_only_across_runs:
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

    async def _tampering(self, attribution: FailureAttribution, before: Run, run: Run) -> Check | None:
        """A failure where the task plainly hid one. Any other change to the tests is unverified."""
        baseline, command = attribution.baseline, self.earlier_target.command
        changed = await asyncio.to_thread(
            tampering.find_changed_tests, baseline, self.tree, command, self.ecosystems, before.files
        )
        skipped, vanished, unrun = await asyncio.to_thread(_tests_no_longer_run, before, run)
        rewritten = [path for path in run.rewritten if path not in before.rewritten and path in baseline.paths]
        self._unverified_reasons += [Reason("tests_changed", detail) for detail in changed.details]
        for names, change in (
            (rewritten, Reason("tests_changed", "was changed while the tests ran")),
            (skipped, Reason("tests_not_run", "ran before this task, and is now skipped")),
            (vanished, Reason("tests_not_run", "ran before this task, and is no longer reported")),
            (unrun, Reason("tests_not_run", "is skipped or reports no test, and did not before")),
        ):
            if names:
                self._unverified_reasons.append(Reason(change.code, f"{first_and_count(names)} {change.detail}"))

        if not (changed.paths or run.failures) and (
            run.has_false_success > before.has_false_success or not run.collected
        ):
            reason = "the test run was ended early or its report was forged, so that it only seems to succeed"
            return Check(verdict="failed", failure="tampered", reason=reason)
        if attribution.scope.tests_may_change or not (changed.paths or skipped):
            return None
        if changed.paths:
            restored = await asyncio.to_thread(self.tree.reverted, changed.paths, baseline)
            original = await self._run(self.target, restored)
            has_lost_assertions = changed.has_fewer_assertions or bool(unrun)
            suspects = await asyncio.to_thread(
                self._hidden_failures, before, run, original, {*skipped}, has_lost_assertions
            )
            again = await self._rerun(suspects, original, restored)
            hidden = [id for id in suspects if not (again and again.passed(id))]
        else:  # the code itself skips them
            original, hidden = before, [id for id in skipped if before.outcomes[id] == "failed"]
        if not hidden:
            return None
        how = changed.details[0] if changed.details else "it is now skipped"
        reason = (
            f"{first_and_count(hidden)} fails in its original form, and {how}. Put the tests back, and fix the code"
        )
        results = tuple(
            replace(r, failure="tampered", trace=f"{reason}.\n{r.trace}") for r in self._failures(original, hidden)
        )
        failed = Check(verdict="failed", failure="tampered", reason=reason, results=results)
        return await self._with_results(failed, Run(), None, [])

    def _hidden_failures(
        self, before: Run, run: Run, original: Run, skipped: set[str], has_lost_assertions: bool
    ) -> list[str]:
        """A file of tests that does not load may itself be what needs fixing, so long as it loses nothing."""
        excused = {*run.failures, *original.commands, *([] if has_lost_assertions else original.unloaded)}
        failed, unloaded = {*skipped, *before.failures}, {before.tests[id].file for id in before.unloaded} - {""}
        suspects = (id for id in original.failures if id in failed or original.tests[id].file in unloaded)
        tried = (id for id in suspects if id not in excused)
        return [id for id in tried if not baselines.is_sandbox_fault(original.trace(id), self.tree, self.ecosystems)]

    def _failures(self, run: Run, ids: Sequence[str]) -> tuple[CaseResult, ...]:
        return tuple(
            CaseResult(
                id=id, outcome="failed", failure=failure_causes.classify(run, id, self.ecosystems), trace=run.trace(id)
            )
            for id in ids[:MAX_FAILURES]
        )

    async def _fixed(self, before: Run, run: Run) -> tuple[str, ...]:
        runs = [before]
        if self.tries_new_tests and self.attribution and run.tests.keys() - before.tests.keys():
            tests = set(filter(self.ecosystems.is_test, self.tree.changed_from(self.attribution.baseline)))
            crossed = await self._run(self.earlier_target, self.attribution.baseline.reverted(tests, self.tree))
            runs += [] if crossed.stopped else [crossed]
        passing = [test for test in run.tests.values() if test.outcome == "passed"]
        return tuple(test.id for test in passing if any(each.has_failed(test) for each in runs))

    async def _with_results(self, check: Check, run: Run, before: Run | None, set_aside: Sequence[str]) -> Check:
        def others() -> list[CaseResult]:
            aside = [CaseResult(id=id, outcome="set_aside", trace=run.trace(id)) for id in set_aside[:MAX_FAILURES]]
            rest = ((id, how) for id, how in run.outcomes.items() if how in ("passed", "skipped"))
            shown = islice(rest, MAX_RESULTS - len(check.results) - len(aside))
            return aside + [CaseResult(id=id, outcome="skipped" if how == "skipped" else "passed") for id, how in shown]

        return replace(
            check,
            results=(*check.results, *await asyncio.to_thread(others)),
            flags=("flaky",) if self._flaky else (),
            set_aside=tuple(set_aside),
            fixed=await self._fixed(before, run) if before else (),
        )


def _tests_no_longer_run(before: Run, run: Run) -> tuple[list[str], list[str], list[str]]:
    """Of the tests that ran before, those now skipped and those not reported; then the others that should have run."""
    ran = [t for t in before.tests.values() if t.outcome in ("passed", "failed") and t.id not in before.commands]
    skips = [test for test in run.tests.values() if test.outcome == "skipped"]
    skipped_ids, skipped_files = {test.id for test in skips}, {test.file for test in skips if not test.name}
    skipped = [t.id for t in ran if t.id in skipped_ids or (t.id not in run.tests and t.file in skipped_files - {""})]
    unrun = [test.id for test in skips if before.outcomes.get(test.id, "broken") == "broken"]
    reporting = {test.file for test in run.tests.values() if test.outcome != "empty"}
    unrun += [id for id in before.unloaded if before.tests[id].file and before.tests[id].file not in reporting]
    # An id may hold the time or an address. Such a test is still there if its group has as many new ones that passed.
    gone = [test for test in ran if test.id not in run.tests]
    come = (test for test in run.tests.values() if test.outcome == "passed" and test.id not in before.tests)
    short = Counter(map(_group, gone)) - Counter(map(_group, come))
    return skipped, [test.id for test in gone if short[_group(test)]], unrun


def _group(test: ReportedTest) -> tuple[str, str]:
    return test.file, failure_causes.without_numbers(test.id.partition("[")[0])
