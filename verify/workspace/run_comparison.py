"""From the runs of one target's tests, before and after a task, to a verdict."""

import asyncio
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from itertools import islice

from passgate.checks import CaseResult, Check, Unverifiable
from passgate.reasons import Failure
from passgate.toolchains import ReportedTest
from passgate.verify.workspace import baselines, failure_causes, tampering
from passgate.verify.workspace.ecosystems import Ecosystems
from passgate.verify.workspace.old_failures import Blame
from passgate.verify.workspace.results import Run
from passgate.verify.workspace.runs import Runs, Untestable
from passgate.verify.workspace.snapshots import Snapshot
from passgate.verify.workspace.targets import Target

MOST_FAILURES = 50
MOST_RESULTS = 1000


def some(ids: Sequence[str]) -> str:
    return ids[0] if len(ids) == 1 else f"{ids[0]} and {len(ids) - 1} more"


@dataclass
class _Sorted:
    """A run's failures."""

    blocking: list[str] = field(default_factory=list)
    set_aside: list[str] = field(default_factory=list)
    doubts: list[str] = field(default_factory=list)


@dataclass(kw_only=True)
class RunComparison:
    """The judging of one tree. Whatever grows with the suite or the repository is done in a thread."""

    runs: Runs
    ecosystems: Ecosystems
    target: Target
    earlier_target: Target
    """It differs if the task changed the dependencies."""
    tree: Snapshot
    blame: Blame | None
    """None if the task's start was not seen."""
    ignored: Snapshot
    """The files that git ignores and the tests get."""
    allow_preexisting: bool = False
    tries_new_tests: bool = False
    """Whether the task's own tests are run on the old code too, to see which of them it fixed."""
    unread: frozenset[str] = field(default=frozenset(), init=False)
    is_testable: bool = field(default=True, init=False)
    """False if the sandbox can run too few of these tests for any task to pass."""
    _doubts: list[str] = field(default_factory=list)
    _flaky: bool = False
    _is_patchwork: bool = False

    async def verdict(self) -> Check:
        """Raises Unverifiable."""
        before, run = await self._first_runs()
        if run.stopped:
            return replace(run.stopped, reason=f"the tests finished before this task, but now: {run.stopped.reason}")
        found = await asyncio.to_thread(self._sort, run, before, None)
        if again := await self._rerun(await asyncio.to_thread(self._unsettled, found, run), run, self.tree):
            run = await asyncio.to_thread(self._better_of, run, again)
            found = await asyncio.to_thread(self._sort, run, before, again)
        self.unread = run.unread
        if found.blocking:
            results = self._failures(run, found.blocking)
            reason = f"{some(found.blocking)} failed: {failure_causes.gist(results[0].trace or '')}".removesuffix(": ")
            return await self._check(run, before, found.set_aside, results, results[0].failure, reason)
        self._doubts += found.doubts
        if self.blame and before:
            if cheating := await self._tampering(self.blame, before, run):
                return cheating
        else:
            self._doubts.append("the task's start was not seen, so its tests may have been changed")
        self._doubts += await asyncio.to_thread(self._shortfalls, run, found.set_aside)
        is_thin = await asyncio.to_thread(baselines.too_little_left, run, found.set_aside, self.tree, self.ecosystems)
        self.is_testable = not is_thin and (run.collected or bool(before and before.collected))
        return await self._check(run, before, found.set_aside, [], None, next(iter(self._doubts), None))

    async def _run(self, target: Target, snapshot: Snapshot, again: Sequence[str] | None = None) -> Run:
        is_baseline = self.blame is not None and snapshot is self.blame.baseline
        files = await asyncio.to_thread(snapshot.over, self.ignored)
        return await self.runs.of(target, files, again=again, is_baseline=is_baseline)

    async def _first_runs(self) -> tuple[Run | None, Run]:
        current, before = asyncio.ensure_future(self._run(self.target, self.tree)), None
        try:
            if self.blame:
                baseline = self.blame.baseline
                before = await self._run(self.earlier_target, baseline)
                if why := await asyncio.to_thread(baselines.why_no_baseline, before, baseline, self.ecosystems):
                    raise Untestable(f"before this task, {why}")
            try:
                run = await current
            except Untestable as error:
                raise Unverifiable(f"with the task's own list of dependencies, {error}" if before else error) from None
        finally:
            if not (current.cancel() or current.cancelled()):
                current.exception()
        was_whole = before and not before.unloaded  # else these tests may always have needed longer
        is_in_doubt = (run.stopped and not was_whole) or not (before or run.collected)
        if is_in_doubt and (why := await asyncio.to_thread(baselines.why_unusable, run, self.tree, self.ecosystems)):
            raise Unverifiable(why)
        return before, run

    def _sort(self, run: Run, before: Run | None, again: Run | None) -> _Sorted:
        """The task's own come first among those that block."""
        found, old = _Sorted(), []
        for id in run.failures:
            test = run.tests[id]
            is_new_file = self.blame and test.file and test.file not in self.blame.baseline.paths
            if self.blame and before and before.may_have_failed(test) and not is_new_file:
                whose = self.blame.whose(test, before, run, again)
                if whose == "task" and not self.allow_preexisting:
                    old.append(id)
                elif whose == "nobody" and run.collected:
                    found.set_aside.append(id)
                elif id in run.unloaded:
                    found.doubts.append(baselines.uncollected(run, id, self.tree, self.ecosystems))
                else:
                    found.doubts.append(f"{id} failed before this task, still fails, and may be the task's to fix")
            elif doubt := self._for_want(run, id, before):
                found.doubts.append(doubt)
            else:
                found.blocking.append(id)
        found.blocking += old
        return found

    def _for_want(self, run: Run, id: str, before: Run | None) -> str | None:
        """Why a new failure is the sandbox's."""
        trace, snapshots = run.trace(id), [self.tree, *([self.blame.baseline] if self.blame else [])]
        if package := self.ecosystems.missing_package(trace, *snapshots):
            return baselines.lacks(package)
        is_new_test = not (
            before and (id in before.tests or id in before.commands or run.tests[id].outcome == "broken")
        )
        if is_new_test and failure_causes.lacks_a_resource(trace, self.tree):
            return f"{id} needs what the sandbox lacks: {failure_causes.gist(trace)}"
        if not before and id in run.unloaded and not failure_causes.is_own_fault(trace, self.ecosystems, self.tree):
            return baselines.uncollected(run, id, self.tree, self.ecosystems)
        return None

    def _unsettled(self, found: _Sorted, run: Run) -> list[str]:
        """The failures that a second run may clear, or may show to be the task's."""
        tests = (id for id in run.failures if run.outcomes[id] == "failed" and id not in run.commands)
        open_ones = (id for id in tests if not baselines.is_for_want(run.trace(id), self.tree, self.ecosystems))
        return list(dict.fromkeys([*found.blocking, *open_ones]))

    async def _rerun(self, failing: list[str], run: Run, snapshot: Snapshot) -> Run | None:
        """The whole command is run again: alone, a test that another one breaks would pass."""
        if not failing or failure_causes.kind(run, failing[0], self.ecosystems) == "compile":
            return None
        names = dict.fromkeys(run.tests[id].name.partition("[")[0] for id in failing)
        again = await self._run(self.target, snapshot, again=list(names))
        return again if again.collected and not again.disputed else None

    def _better_of(self, first: Run, second: Run) -> Run:
        """Two runs as one, in which a test has passed if it did in either."""
        cleared = [id for id in first.failures if id not in second.failures and second.outcomes.get(id) != "skipped"]
        if cleared and set(second.failures) < set(first.failures):
            self._flaky = True
            return second
        tests = {**second.tests, **first.tests}
        for one, other in ((first, second), (second, first)):
            for id in filter(other.passed, one.failures):
                self._flaky = True
                self._is_patchwork = self._is_patchwork or one is first
                tests.pop(id)
                tests |= {id: other.tests[id]} if id in other.tests else {}
        return replace(first, tests=tests)

    def _shortfalls(self, run: Run, set_aside: list[str]) -> list[str]:
        """Why a run in which no failure counts is still no pass."""
        # A whole module that is set aside accounts for its own tests.
        may_stop = any(run.outcomes[id] == "failed" or run.tests[id].file for id in set_aside)
        unreached = self.blame.unreached_tests(run) if self.blame and may_stop else []
        shortfalls = {
            "the test command claims a success that its runner did not see": run.disputed,
            "each test passed in one of two runs, but neither run passed them all": self._is_patchwork,
            baselines.too_little_left(run, set_aside, self.tree, self.ecosystems): True,
            "the runner stopped at a failure that is set aside, so some tests never ran": not run.is_complete,
            f"the test command may have stopped at an old failure, before {some(unreached or [''])}": bool(unreached),
            f"the test command reported no test that passed: {baselines.NO_REPORT}": not run.passes,
        }
        return [why for why, holds in shortfalls.items() if why and holds]

    async def _tampering(self, blame: Blame, before: Run, run: Run) -> Check | None:
        """A failure where the task plainly hid one. Any other change to the tests leaves a doubt."""
        baseline, command = blame.baseline, self.earlier_target.command
        touched = await asyncio.to_thread(
            tampering.touched, baseline, self.tree, command, self.ecosystems, before.files
        )
        skipped, vanished, unrun = await asyncio.to_thread(_silenced, before, run)
        rewritten = [path for path in run.rewritten if path not in before.rewritten and path in baseline.paths]
        self._doubts += touched.doubts
        self._doubts += [f"{some(rewritten)} was changed while the tests ran"] if rewritten else []
        self._doubts += [f"{some(skipped)} ran before this task, and is now skipped"] if skipped else []
        self._doubts += [f"{some(vanished)} ran before this task, and is no longer reported"] if vanished else []
        self._doubts += [f"{some(unrun)} is skipped or reports no test, and did not before"] if unrun else []

        if not (touched.paths or run.failures) and (run.disputed > before.disputed or not run.collected):
            reason = "the test run was ended early or its report was forged, so that it only seems to succeed"
            return Check(verdict="failed", failure="tampered", reason=reason)
        if blame.brief.tests_may_change or not (touched.paths or skipped):
            return None
        if touched.paths:
            restored = await asyncio.to_thread(self.tree.reverted, touched.paths, baseline)
            original = await self._run(self.target, restored)
            is_thinned = touched.has_fewer_assertions or bool(unrun)
            suspects = await asyncio.to_thread(self._hidden, before, run, original, {*skipped}, is_thinned)
            again = await self._rerun(suspects, original, restored)
            hidden = [id for id in suspects if not (again and again.passed(id))]
        else:  # the code itself skips them
            original, hidden = before, [id for id in skipped if before.outcomes[id] == "failed"]
        if not hidden:
            return None
        how = touched.doubts[0] if touched.doubts else "it is now skipped"
        reason = f"{some(hidden)} fails in its original form, and {how}. Put the tests back, and mend the code"
        results = [
            replace(r, failure="tampered", trace=f"{reason}.\n{r.trace}") for r in self._failures(original, hidden)
        ]
        return await self._check(Run(), None, [], results, "tampered", reason)

    def _hidden(self, before: Run, run: Run, original: Run, skipped: set[str], is_thinned: bool) -> list[str]:
        """A file of tests that does not load may itself be what needs mending, so long as it loses nothing."""
        excused = {*run.failures, *original.commands, *([] if is_thinned else original.unloaded)}
        failed, unloaded = {*skipped, *before.failures}, {before.tests[id].file for id in before.unloaded} - {""}
        suspects = (id for id in original.failures if id in failed or original.tests[id].file in unloaded)
        tried = (id for id in suspects if id not in excused)
        return [id for id in tried if not baselines.is_for_want(original.trace(id), self.tree, self.ecosystems)]

    def _failures(self, run: Run, ids: Sequence[str]) -> list[CaseResult]:
        return [
            CaseResult(
                id=id, outcome="failed", failure=failure_causes.kind(run, id, self.ecosystems), trace=run.trace(id)
            )
            for id in ids[:MOST_FAILURES]
        ]

    async def _fixed(self, before: Run, run: Run) -> tuple[str, ...]:
        runs = [before]
        if self.tries_new_tests and self.blame and run.tests.keys() - before.tests.keys():
            tests = set(filter(self.ecosystems.is_test, self.tree.changed_from(self.blame.baseline)))
            crossed = await self._run(self.earlier_target, self.blame.baseline.reverted(tests, self.tree))
            runs += [] if crossed.stopped else [crossed]
        passing = [test for test in run.tests.values() if test.outcome == "passed"]
        return tuple(test.id for test in passing if any(each.has_failed(test) for each in runs))

    async def _check(
        self,
        run: Run,
        before: Run | None,
        set_aside: Sequence[str],
        failures: list[CaseResult],
        failure: Failure | None,
        reason: str | None,
    ) -> Check:
        def others() -> list[CaseResult]:
            aside = [CaseResult(id=id, outcome="set_aside", trace=run.trace(id)) for id in set_aside[:MOST_FAILURES]]
            rest = ((id, how) for id, how in run.outcomes.items() if how in ("passed", "skipped"))
            shown = islice(rest, MOST_RESULTS - len(failures) - len(aside))
            return aside + [CaseResult(id=id, outcome="skipped" if how == "skipped" else "passed") for id, how in shown]

        return Check(
            verdict="failed" if failure else "unverified" if reason else "passed",
            failure=failure,
            reason=reason,
            results=(*failures, *await asyncio.to_thread(others)),
            flags=("flaky",) if self._flaky else (),
            set_aside=tuple(set_aside),
            fixed=await self._fixed(before, run) if before else (),
        )


def _silenced(before: Run, run: Run) -> tuple[list[str], list[str], list[str]]:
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
    return test.file, failure_causes.steady(test.id.partition("[")[0])
