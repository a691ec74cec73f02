"""Runs a target's tests on a snapshot, once however many ask."""

import asyncio
import copy
import os
import time
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Any, Self

from cachetools import LRUCache

from passgate.checks import Check, Unverifiable
from passgate.jobs import Findings, Sandbox
from passgate.verify.workspace import results, run_jobs
from passgate.verify.workspace.ecosystems import Ecosystems
from passgate.verify.workspace.results import Run
from passgate.verify.workspace.run_jobs import Inheritance, Rerun, Search
from passgate.verify.workspace.snapshots import Snapshot
from passgate.verify.workspace.targets import Target

MAX_RUNS = 128
MAX_OUTCOMES = 200_000
MAX_INHERITED_BYTES = 96 * 2**20
MIN_TIME_LIMIT, SLOWDOWN = 300, 5
"""The sandbox's limit suits a slow suite. On a quick one, a task's endless loop is stopped sooner."""
BOX_CPU_SECONDS = 1
"""About what it takes to start a box and remove it."""

_QUICK = "quick"
_Key = tuple[Target, str, Rerun | str | None]


class Untestable(Unverifiable):
    """A target cannot be tested in the sandbox, however often that is tried."""


@dataclass
class _Shared:
    task: asyncio.Task[Any]
    waiting: int = 0
    began: float = field(default_factory=time.monotonic)


class Runs:
    def __init__(self, sandbox: Sandbox, ecosystems: Ecosystems) -> None:
        self._sandbox = sandbox
        self._ecosystems = ecosystems
        self._running: dict[_Key, _Shared] = {}
        self._finished: LRUCache[_Key, Run] = LRUCache(MAX_OUTCOMES, getsizeof=_weight)
        self._inherited: LRUCache[tuple[Target, Path], Inheritance] = LRUCache(
            MAX_INHERITED_BYTES, lambda each: len(each.cache) + 2**20
        )
        self._held: dict[_Key, Any] | None = None
        self._charge: Callable[[float], None] | None = None

    def holding(self, charge: Callable[[float], None]) -> Self:
        """The same runs, but this copy remembers failures too, and tells what each costs in processor seconds."""
        other = copy.copy(self)
        other._held, other._charge = {}, charge
        return other

    async def of(
        self, target: Target, snapshot: Snapshot, *, again: Rerun | None = None, is_baseline: bool = False
    ) -> Run:
        """A fault of the sandbox raises Unverifiable, and is not remembered. A run that all have left stops."""
        key = target, snapshot.id, again
        if known := self._finished.get(key) if is_baseline else self._passing(key):
            return known
        run: Run = await self._share(key, partial(self._run, target, snapshot, again, is_baseline))
        return run

    async def quick(self, target: Target, snapshot: Snapshot, search: Search) -> Sequence[Run]:
        """The run that found a failure, its rerun, and one without the task's changes. Or else none."""
        runs: Sequence[Run] = await self._share(
            (target, snapshot.id, _QUICK), partial(self._search, target, snapshot, search)
        )
        return runs

    def has_result(self, target: Target, snapshot: Snapshot) -> bool:
        key = target, snapshot.id, None
        return bool(self._passing(key)) or key in (self._held or ())

    def seconds_under_way(self, target: Target, snapshot: Snapshot) -> float:
        shared = self._running.get((target, snapshot.id, None))
        return time.monotonic() - shared.began if shared else 0

    def baseline_result(self, target: Target, snapshot: Snapshot) -> Run | None:
        return self._finished.get((target, snapshot.id, None))

    def _passing(self, key: _Key) -> Run | None:
        """A failure may have been chance."""
        known = self._finished.get(key)
        return known if known and not (known.failures or known.stopped) else None

    async def _share(self, key: _Key, work: Callable[[], Awaitable[Any]]) -> Any:
        if self._held and key in self._held:
            return self._held[key]
        if not (shared := self._running.get(key)):
            shared = self._running[key] = _Shared(asyncio.ensure_future(work()))
        shared.waiting += 1
        try:
            result = await asyncio.shield(shared.task)
        finally:
            shared.waiting -= 1
            if not shared.waiting:
                del self._running[key]
                abandon(shared.task)
        if self._held is not None:
            self._held[key] = result
        return result

    async def _run(self, target: Target, snapshot: Snapshot, again: Rerun | None, is_baseline: bool) -> Run:
        found = await self._submit(target, snapshot, again, is_baseline)
        if isinstance(found, Check):
            run = Run(stopped=found)
        else:
            findings, cache = found
            run = await asyncio.to_thread(results.read, findings, target, snapshot.paths)
            if is_baseline:
                is_whole = run.collected and run.is_complete and not run.unloaded  # else its time says nothing
                time_limit = max(MIN_TIME_LIMIT, round(SLOWDOWN * findings["seconds"])) if is_whole else 0
                cores = findings["cpu_seconds"] / findings["seconds"]
                unkeyed = await asyncio.to_thread(run_jobs.unkeyed_inputs, target, snapshot)
                self._inherited[target, snapshot.root] = Inheritance(cache, time_limit, cores, unkeyed)
        self._finished[target, snapshot.id, again] = run
        return run

    async def _search(self, target: Target, snapshot: Snapshot, search: Search) -> list[Run]:
        found = await self._submit(target, snapshot, search, is_baseline=False)
        steps = [] if isinstance(found, Check) else found[0]["steps"]
        return await asyncio.to_thread(
            lambda: [results.read({"steps": [step]}, target, snapshot.paths) for step in steps]
        )

    async def _submit(
        self, target: Target, snapshot: Snapshot, task: Rerun | Search | None, is_baseline: bool
    ) -> tuple[dict[str, Any], bytes] | Check:
        """The findings and the cache, or why the run was stopped."""
        inherited = None if is_baseline else self._inherited.get((target, snapshot.root), Inheritance())
        job = await asyncio.to_thread(run_jobs.make, target, snapshot, self._ecosystems, inherited, task)
        began, used = time.monotonic(), None
        try:
            if isinstance(check := await self._sandbox.run(job), Findings):
                findings, cache = await asyncio.to_thread(run_jobs.unpack, check.data)
                used = findings["cpu_seconds"]
                return findings, cache
        finally:
            if self._charge and inherited:
                if used is None:  # a box that is stopped does not say, and may have been in an endless loop
                    used = max(inherited.cores or os.cpu_count() or 1, 1) * (time.monotonic() - began)
                self._charge(BOX_CPU_SECONDS + used)
        if check.verdict == "failed":
            return check
        error = Untestable if check.reason_code == "build_failed" else Unverifiable
        raise error(check.reason or "the sandbox reported nothing", code=check.reason_code or "sandbox_unavailable")


def abandon(*tasks: asyncio.Future[Any]) -> None:
    for task in tasks:
        if not (task.cancel() or task.cancelled()):
            task.exception()  # or asyncio would log it as lost


def _weight(run: Run) -> int:
    """One bound serves for both the runs and their tests."""
    return min(max(len(run.tests), MAX_OUTCOMES // MAX_RUNS), MAX_OUTCOMES)
