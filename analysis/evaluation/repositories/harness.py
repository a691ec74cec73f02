"""Runs a task's tests on a tree, with the gate's toolchains, in boxes that the gate never uses."""

import asyncio
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, replace

from cachetools import LRUCache

from passgate.analysis.evaluation.errors import EvalError, TaskError, outage
from passgate.analysis.evaluation.repositories.task import RepoTask, TaskDefect
from passgate.checks import Unverifiable
from passgate.config import Config
from passgate.jobs import Progress, SandboxUnavailable
from passgate.verify.workspace import baselines, changed_tests, failure_causes, ignored_files, projects
from passgate.verify.workspace.ecosystems import Ecosystems
from passgate.verify.workspace.results import Run, first_and_count
from passgate.verify.workspace.runs import Runs
from passgate.verify.workspace.settings import NO_WORKSPACE, Suite
from passgate.verify.workspace.snapshots import Snapshot
from passgate.verify.workspace.targets import Target

MAX_REFERENCES = 256
MAX_ENVIRONMENTS = 256
UNREACHABLE = "Check that a build can reach your mirrors"
"""What a failed build says when the network is at fault, and not the list of packages."""


class NotRunnable(TaskDefect):
    """These files cannot be built or tested, though the sandbox works."""


@dataclass(frozen=True)
class _Reference:
    required: Collection[str]
    rewritten: Collection[str]


class SandboxHarness:
    def __init__(self, config: Config, seconds: float | None = None, suite: Suite | None = None) -> None:
        """`seconds` replaces `sandbox.workspace_timeout`. `suite` has a route's test command and extra packages."""
        settings = config.sandbox.model_copy(update={"workspace_timeout": seconds} if seconds else {})
        self.sandbox = config.registry.sandboxes[settings.kind](settings)
        self.ecosystems = Ecosystems(config.registry.toolchains)
        self.suite = suite or Suite(settings=NO_WORKSPACE)
        self._references: LRUCache[RepoTask, _Reference] = LRUCache(MAX_REFERENCES)
        self._unbuildable: LRUCache[object, str] = LRUCache(MAX_ENVIRONMENTS)

    async def close(self) -> None:
        await self.sandbox.close()

    async def build(self, task: RepoTask, progress: Progress) -> None:
        _, targets = await asyncio.to_thread(lambda: self._plan(task, task.start()))
        for target in targets:
            await self._build(target, progress)

    async def run(self, task: RepoTask, tree: Snapshot, progress: Progress = lambda _: None) -> Run:
        """A new run each time, of all the repository's projects. Raises NotRunnable."""
        files, targets = await asyncio.to_thread(self._plan, task, tree)
        runs = []
        for target in targets:
            await self._build(target, progress)
            try:
                runs.append(await Runs(self.sandbox, self.ecosystems).of(target, files))
            except Unverifiable as error:
                if error.code == "too_large":
                    raise NotRunnable(str(error)) from None
                raise outage(error.code, f"the sandbox cannot run the tests of {task.task_id}: {error}") from None
        return _merged(runs)

    async def why_tests_fail(self, task: RepoTask, tree: Snapshot) -> str | None:
        solution = await asyncio.to_thread(task.reference)
        if solution and task not in self._references:
            run = await self.run(task, solution)
            if why := await asyncio.to_thread(self.why_nothing_ran, run, solution):
                raise TaskDefect(f"with its reference solution, {why}")
            self._references[task] = _Reference(await asyncio.to_thread(task.required_tests, run), run.rewritten)
            if tree.id == solution.id:
                return self._why_wrong(run, self._references[task])
        reference = self._references.get(task)
        try:
            run = await self.run(task, tree)
        except NotRunnable as error:
            if not reference:  # else the fault is this tree's own, since the reference has run
                await self.build(task, lambda _: None)
            return str(error)
        every_test = [id for id, outcome in run.outcomes.items() if outcome in ("passed", "failed", "broken")]
        return self._why_wrong(run, reference or _Reference(every_test, ()))

    def why_nothing_ran(self, run: Run, tree: Snapshot) -> str | None:
        if why := baselines.why_no_baseline(run, tree, self.ecosystems):
            return why.detail
        return None if run.collected else baselines.collection_error(run, run.unloaded[0], tree, self.ecosystems).detail

    def _why_wrong(self, run: Run, reference: _Reference) -> str | None:
        if run.stopped:
            return f"the tests did not finish: {run.stopped.reason}"
        if run.has_false_success:
            return "the test run was ended early, so that it only seems to succeed"
        if rewritten := [path for path in run.rewritten if path not in reference.rewritten]:
            return f"{first_and_count(rewritten)} was changed while the tests ran"
        if missed := [id for id in reference.required if not run.passed(id)]:
            cause = failure_causes.summary(run.trace(missed[0]), self.ecosystems)
            return f"{first_and_count(missed)} did not pass: {cause}".removesuffix(": ")
        return None if reference.required else "no test ran"

    def _plan(self, task: RepoTask, tree: Snapshot) -> tuple[Snapshot, list[Target]]:
        """The commands are the task's own, and the packages are those that the tree lists."""
        start = task.start()
        try:
            own, files = task.with_tests(start), task.with_tests(tree)
            layout = projects.describe(own, self.suite, self.ecosystems, task.git_tag())
            lists = {path for group in layout.groups for path in _package_lists(layout.target(group))}
            # A manifest that was put back, for its runner's settings, may also have listed a new dependency.
            listing = files.reverted(lists.intersection(tree.changed_from(start)), tree)
            targets = [layout.targets_for(group, listing)[1] for group in layout.groups]
            command = "; ".join(target.command for target in targets)
            scripts = changed_tests.runner_scripts(own, files, command, self.ecosystems)
            files = files.reverted(scripts.difference((task.reference() or start).changed_from(start)), own)
            if patterns := layout.settings.files:
                files = files.over(ignored_files.find(own, patterns, self.ecosystems, ()))
        except Unverifiable as error:
            raise NotRunnable(str(error)) from None
        return files, [_for_scoring(target, task.test_variables()) for target in targets]

    async def _build(self, target: Target, progress: Progress) -> None:
        if known := self._unbuildable.get(target.environment):
            raise NotRunnable(known)
        try:
            await self.sandbox.prepare(target.environment, progress)
        except SandboxUnavailable as error:
            if error.code != "build_failed":
                raise EvalError(str(error)) from None
            if UNREACHABLE in str(error):  # the network may be down, or one list may name a host that is gone
                raise TaskError(str(error)) from None
            self._unbuildable[target.environment] = str(error)
            raise NotRunnable(str(error)) from None


def _package_lists(target: Target) -> set[str]:
    paths = (path for part in target.parts for layer in part.plan.layers for path, _ in layer.files)
    return {path for path in paths if not path.endswith(tuple(s for p in target.parts for s in p.toolchain.suffixes))}


def _for_scoring(target: Target, variables: Mapping[str, str]) -> Target:
    """Linters and other `checks` have no say in a score."""
    pairs, kept = tuple(variables.items()), (step for step in target.steps if step.kind != "check")
    steps = (replace(step, image=step.image + pairs, host=step.host + pairs) for step in kept)
    return replace(target, steps=tuple(steps))


def _merged(runs: Sequence[Run]) -> Run:
    return Run(
        tests={id: test for run in runs for id, test in run.tests.items()},
        commands={id: status for run in runs for id, status in run.commands.items()},
        has_false_success=any(run.has_false_success for run in runs),
        is_complete=all(run.is_complete for run in runs),
        rewritten=[path for run in runs for path in run.rewritten],
        stopped=next((run.stopped for run in runs if run.stopped), None),
    )
