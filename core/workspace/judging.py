"""From the runs of a workspace's tests, before and after a task, to a verdict."""

import asyncio
import re
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from itertools import islice

from passgate.checks import CaseResult, Check, Failure, Unverifiable
from passgate.workspace import causes, guarded, loading, projects
from passgate.workspace.projects import Project
from passgate.workspace.runs import COMMAND, Run, Runs
from passgate.workspace.snapshots import Snapshot

MOST_FAILURES = 50
MOST_RESULTS = 1000

_SCRIPT = re.compile(r"\.[cm]?[jt]sx?\b")
_NO_REPORT = "have it write JUnit XML to $PASSGATE_REPORT"
_LIMITS = {"timeout": "sandbox.workspace_timeout", "memory": "sandbox.workspace_memory"}


def why_unusable(run: Run, snapshot: Snapshot) -> str | None:
    """What keeps any task from passing here, and how to mend it. This blocks."""
    foreign = (id for id in run.unloaded[:MOST_FAILURES] if not loading.is_own_fault(run.trace(id), snapshot))
    return _why_no_baseline(run, snapshot) or next((_uncollected(run, id, snapshot) for id in foreign), None)


def _why_no_baseline(run: Run, snapshot: Snapshot) -> str | None:
    """Tests that do not load are no such cause: the task may be to make them."""
    if run.stopped:
        limit = _LIMITS.get(run.stopped.failure or "")
        return f"the tests did not finish: {run.stopped.reason}" + (f". Raise {limit}" if limit else "")
    if run.collected:
        return None
    if not run.failures:
        return "pytest found no tests" if run.status else f"the test command reported no tests: {_NO_REPORT}"
    trace = run.trace(run.failures[0])
    if run.status in causes.CANNOT_RUN:
        return f"the test command did not start: {causes.gist(trace)}. Add its program to the route's sandbox.apt"
    is_wrong = run.failures == [COMMAND] and not loading.reached_the_code(trace)
    return _uncollected(run, COMMAND, snapshot) if is_wrong else None


def _uncollected(run: Run, id: str, snapshot: Snapshot) -> str:
    package = causes.missing_package(run.trace(id), snapshot)
    return f"the tests could not be collected: {_lacks(package) if package else causes.gist(run.trace(id))}"


def _lacks(package: str) -> str:
    return f"the sandbox lacks {package}. List it among the project's dependencies, or in the route's sandbox section"


def _some(ids: Sequence[str]) -> str:
    return ids[0] if len(ids) == 1 else f"{ids[0]} and {len(ids) - 1} more"


@dataclass(kw_only=True)
class Trial:
    """The judging of one tree. Whatever grows with the suite or the repository is done in a thread."""

    runs: Runs
    project: Project
    baseline: Snapshot | None
    tree: Snapshot
    allow_preexisting: bool
    tests_may_change: bool
    _doubts: list[str] = field(default_factory=list)
    _flaky: bool = False
    _is_patchwork: bool = False

    async def verdict(self) -> Check:
        """Raises Unverifiable."""
        current = asyncio.ensure_future(self.runs.of(self.project, self.tree))
        try:
            before = await self._baseline_run()
            run = await current
        finally:
            if not (current.cancel() or current.cancelled()):
                current.exception()
        was_whole = before and not before.unloaded  # else these tests may always have needed longer
        if (run.stopped and not was_whole) or (before is None and run.status in causes.CANNOT_RUN):
            raise Unverifiable(await asyncio.to_thread(why_unusable, run, self.tree))
        if run.stopped:
            return replace(run.stopped, reason=f"the tests finished before this task, but now: {run.stopped.reason}")
        unreadable = await asyncio.to_thread(self._same_dependencies)

        failing = await asyncio.to_thread(self._blocking, run, before)
        if again := await self._rerun(failing, run, self.tree):
            run = await asyncio.to_thread(self._better_of, run, again)
            self._doubts.clear()
            failing = await asyncio.to_thread(self._blocking, run, before)
        if failing:
            results = self._failures(run, failing)
            reason = f"{_some(failing)} failed: {causes.gist(results[0].trace or '')}".removesuffix(": ")
            return await self._check(run, results, results[0].failure, reason)
        self._doubts += [unreadable] if unreadable else []
        if self.baseline and before:
            if cheating := await self._tampering(self.baseline, before, run):
                return cheating
        else:
            self._doubts.append("the task's start was not seen, so its tests may have been changed")
        if run.disputed:
            self._doubts.append("the test command claims a success that pytest did not see")
        if self._is_patchwork:
            self._doubts.append("each test passed in one of two runs, but neither run passed them all")
        if "passed" not in run.outcomes.values():
            self._doubts.append(f"the test command reported no test that passed: {_NO_REPORT}")
        return await self._check(run, [], None, self._doubts[0] if self._doubts else None)

    async def _baseline_run(self) -> Run | None:
        if not self.baseline:
            return None
        before = await self.runs.of(self.project, self.baseline)
        if why := await asyncio.to_thread(_why_no_baseline, before, self.baseline):
            raise Unverifiable(f"before this task, {why}")
        return before

    def _same_dependencies(self) -> str | None:
        """Raises Unverifiable if the image has others than the tree lists. Returns why that cannot be told."""
        try:
            before, after = (
                [need.files for need in projects.needs_of(files, self.project.command) if need.files]
                for files in (self.baseline or self.tree, self.tree)
            )
        except Unverifiable as error:  # a manifest that no longer parses may well fail the tests
            return str(error)
        if before != after:
            raise Unverifiable("the task changed the project's dependencies, which are installed for the next task")
        return None

    def _blocking(self, run: Run, before: Run | None) -> list[str]:
        """The failures that are the task's to mend, new ones first. The others leave a doubt."""
        old = {id for id in run.failures if before and before.may_have_failed(id)}
        if unfit := self._why_unfit(run, before, old):
            if not before:
                raise Unverifiable(unfit)
            self._doubts.append(unfit)
        snapshots = [self.tree, *([self.baseline] if self.baseline else [])]
        lacking = {id: causes.missing_package(run.trace(id), *snapshots) for id in run.traces or run.failures[:1]}
        if package := next(filter(None, lacking.values()), None):
            self._doubts.append(_lacks(package))
        # A failure past the last trace may have the same cause.
        failing = [id for id in run.failures if not lacking.get(id, package)]
        if self.allow_preexisting or unfit:
            if remaining := [id for id in failing if id in old]:
                self._doubts.append(f"{_some(remaining)} failed before this task, and still fails")
            return [id for id in failing if id not in old]
        return sorted(failing, key=old.__contains__)

    def _why_unfit(self, run: Run, before: Run | None, old: set[str]) -> str | None:
        """Why the sandbox cannot load some tests that did not load before the task either."""
        for id in [id for id in run.unloaded if id in old or not before][:MOST_FAILURES]:
            if not loading.is_own_fault(run.trace(id), self.tree, self.baseline, before):
                return _uncollected(run, id, self.tree)
        return None

    async def _rerun(self, failing: list[str], run: Run, snapshot: Snapshot) -> Run | None:
        """The whole command is run again: alone, a test that another one breaks would pass."""
        if not failing or causes.kind(run, failing[0]) == "compile":
            return None
        again = await self.runs.of(self.project, snapshot, again=True)
        return again if again.collected and not again.disputed else None

    def _better_of(self, first: Run, second: Run) -> Run:
        """Two runs as one, in which a test has passed if it did in either."""
        if not second.failures:
            self._flaky = any(second.outcomes.get(id) != "skipped" for id in first.failures)
            if self._flaky:
                return second
        outcomes = {**second.outcomes, **first.outcomes}
        mended = {id for one, other in ((first, second), (second, first)) for id in one.failures if other.passed(id)}
        self._flaky = self._is_patchwork = bool(mended)
        outcomes |= dict.fromkeys(mended - {COMMAND}, "passed")
        status = first.status if COMMAND in (*first.failures, *second.failures) or not mended else 0
        return replace(first, outcomes=outcomes, traces={**second.traces, **first.traces}, status=status)

    async def _tampering(self, baseline: Snapshot, before: Run, run: Run) -> Check | None:
        """A failure where the task plainly hid one. Any other change to the tests leaves a doubt."""
        touched = await asyncio.to_thread(
            lambda: guarded.touched(baseline, self.tree, self.project.command, run.holders)
        )
        skipped, vanished, unrun = await asyncio.to_thread(_silenced, before, run)
        rewritten = [path for path in run.rewritten if path not in before.rewritten and path in baseline.paths]
        self._doubts += touched.doubts
        self._doubts += [f"{_some(rewritten)} was changed while the tests ran"] if rewritten else []
        self._doubts += [f"{_some(skipped)} ran before this task, and is now skipped"] if skipped else []
        self._doubts += [f"{_some(vanished)} ran before this task, and is no longer reported"] if vanished else []
        self._doubts += [f"{_some(unrun)} is skipped or reports no test, and did not before"] if unrun else []

        if not touched.paths and not run.status and (run.disputed > before.disputed or not run.collected):
            reason = "the test run was ended early or its report was forged, so that it only seems to succeed"
            return Check(verdict="failed", failure="tampered", reason=reason)
        if self.tests_may_change or not (touched.paths or skipped):
            return None
        if touched.paths:
            restored = await asyncio.to_thread(self.tree.reverted, touched.paths, baseline)
            original = await self.runs.of(self.project, restored)
            is_thinned = touched.has_fewer_assertions or bool(unrun)
            suspects = await asyncio.to_thread(self._hidden, before, run, original, {*skipped}, is_thinned)
            again = await self._rerun(suspects, original, restored)
            hidden = [id for id in suspects if not (again and again.passed(id))]
        else:  # the code itself skips them
            original, hidden = before, [id for id in skipped if before.outcomes[id] == "failed"]
        if not hidden:
            return None
        how = touched.doubts[0] if touched.doubts else "it is now skipped"
        reason = f"{_some(hidden)} fails in its original form, and {how}. Put the tests back, and mend the code"
        results = [
            replace(r, failure="tampered", trace=f"{reason}.\n{r.trace}") for r in self._failures(original, hidden)
        ]
        return await self._check(Run(), results, "tampered", reason)

    def _hidden(self, before: Run, run: Run, original: Run, skipped: set[str], is_thinned: bool) -> list[str]:
        """A file of tests that does not load may itself be what needs mending, so long as it loses nothing."""
        excused = {*run.failures, COMMAND, *([] if is_thinned else original.unloaded)}
        failed, unloaded = {*skipped, *before.failures}, set(before.unloaded)
        suspects = (id for id in original.failures if id in failed or not unloaded.isdisjoint(guarded.holders(id)))
        return [id for id in suspects if not (id in excused or causes.missing_package(original.trace(id), self.tree))]

    def _failures(self, run: Run, ids: Sequence[str]) -> list[CaseResult]:
        return [
            CaseResult(id=id, outcome="failed", failure=causes.kind(run, id), trace=_storable(run.trace(id)))
            for id in ids[:MOST_FAILURES]
        ]

    async def _check(self, run: Run, failures: list[CaseResult], failure: Failure | None, reason: str | None) -> Check:
        def others() -> list[CaseResult]:
            rest = ((id, how) for id, how in run.outcomes.items() if how in ("passed", "skipped"))
            shown = islice(rest, MOST_RESULTS - len(failures))
            return [CaseResult(id=id, outcome="skipped" if how == "skipped" else "passed") for id, how in shown]

        return Check(
            verdict="failed" if failure else "unverified" if reason else "passed",
            failure=failure,
            reason=reason,
            results=(*failures, *await asyncio.to_thread(others)),
            flags=(*(["flaky"] if self._flaky else []), *([] if reason else ["unsealed"])),
        )


def _silenced(before: Run, run: Run) -> tuple[list[str], list[str], list[str]]:
    """Of the tests that ran before, those now skipped and those not reported; then the others that should have run."""
    ran = [id for id, outcome in before.outcomes.items() if outcome in ("passed", "failed")]
    skips = {id for id, outcome in run.outcomes.items() if outcome == "skipped"}

    def is_skipped(id: str) -> bool:
        """A whole module that is skipped is reported under its own name."""
        return id in skips or (id not in run.outcomes and not skips.isdisjoint(guarded.holders(id)))

    unrun = [
        id for id, how in run.outcomes.items() if how == "skipped" and before.outcomes.get(id, "broken") == "broken"
    ]
    # Python's tests are named after their file. JavaScript's are not, but its runners tell of a file that has none.
    unrun += [
        id
        for id in before.unloaded
        if run.outcomes.get(id) == "empty" or not (id == COMMAND or id in run.holders or _SCRIPT.search(id))
    ]
    return [id for id in ran if is_skipped(id)], [id for id in ran if id not in run.outcomes], unrun


def _storable(text: str) -> str:
    return text.replace("\0", "?")
