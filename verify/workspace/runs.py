"""Runs a target's tests on a snapshot, once however many ask."""

import asyncio
import base64
import json
import os
import zlib
from collections.abc import Sequence
from dataclasses import asdict, dataclass

from cachetools import LRUCache

from passgate.checks import Unverifiable
from passgate.jobs import TOOLS_FOLDER, WORK_FOLDER, Findings, Job, Sandbox
from passgate.toolchains import HELPERS_FOLDER
from passgate.verify.workspace import results
from passgate.verify.workspace.ecosystems import Ecosystems
from passgate.verify.workspace.results import Run
from passgate.verify.workspace.snapshots import Snapshot
from passgate.verify.workspace.targets import Target

MAX_RUNS = 128
MAX_OUTCOMES = 200_000
MAX_BASELINES = 8
MAX_COMMITTED_FILES = 2000
"""A larger repository is not worth the time that a commit takes in each box."""
MAX_TRACED = 200
MIN_TIME_LIMIT, SLOWDOWN = 300, 5
"""The sandbox's limit suits a slow suite. On a quick one, a task's endless loop is stopped sooner."""
MAX_FINDINGS_BYTES = 128 * 2**20

_Key = tuple[Target, str, tuple[str, ...] | None]


class Untestable(Unverifiable):
    """A target cannot be tested in the sandbox, however often that is tried."""


@dataclass
class _Shared:
    task: asyncio.Task[Run]
    waiting: int = 0


@dataclass(frozen=True)
class _Baseline:
    """What a baseline's run hands on. What a task's own code compiled could be forged, so no other run does."""

    cache: bytes = b""
    time_limit: int = 0


class Runs:
    def __init__(self, sandbox: Sandbox, ecosystems: Ecosystems) -> None:
        self._sandbox = sandbox
        self._ecosystems = ecosystems
        self._running: dict[_Key, _Shared] = {}
        self._finished: LRUCache[_Key, Run] = LRUCache(MAX_OUTCOMES, getsizeof=_weight)
        self._baselines: LRUCache[tuple[Target, str], _Baseline] = LRUCache(MAX_BASELINES)

    async def of(
        self, target: Target, snapshot: Snapshot, *, again: Sequence[str] | None = None, is_baseline: bool = False
    ) -> Run:
        """A fault of the sandbox raises Unverifiable, and is not remembered. A run that all have left stops.

        `again` asks for a second run, in which the runner notes what code the tests of these names call.
        """
        key = target, snapshot.id, None if again is None else tuple(again[:MAX_TRACED])
        known = self._finished.get(key)
        if known and (is_baseline or not (known.failures or known.stopped)):  # a failure may have been chance
            return known
        if not (shared := self._running.get(key)):
            shared = self._running[key] = _Shared(asyncio.create_task(self._run(target, snapshot, key[2], is_baseline)))
        shared.waiting += 1
        try:
            return await asyncio.shield(shared.task)
        finally:
            shared.waiting -= 1
            if not shared.waiting:
                del self._running[key]
                if not (shared.task.cancel() or shared.task.cancelled() or shared.task.exception()):
                    self._finished[key] = shared.task.result()

    async def _run(self, target: Target, snapshot: Snapshot, traced: Sequence[str] | None, is_baseline: bool) -> Run:
        key = target, str(snapshot.root)
        earlier = None if is_baseline else self._baselines.get(key, _Baseline())
        check = await self._sandbox.run(await asyncio.to_thread(self._job, target, snapshot, traced or (), earlier))
        if isinstance(check, Findings):
            run, baseline = await asyncio.to_thread(_read, check.data, target, snapshot)
            if is_baseline:
                self._baselines[key] = baseline
            return run
        if check.verdict == "failed":
            return Run(stopped=check)
        error = Untestable if check.reason_code == "build_failed" else Unverifiable
        raise error(check.reason or "the sandbox reported nothing", code=check.reason_code or "sandbox_unavailable")

    def _job(self, target: Target, snapshot: Snapshot, traced: Sequence[str], earlier: _Baseline | None) -> Job:
        entries = snapshot.entries
        tests = (
            path for path, entry in entries.items() if entry.kind != "link" and self._ecosystems.is_test_code(path)
        )
        parcels = {"listing": snapshot.listing(), "test_files": os.fsencode("".join(f"{path}\0" for path in tests))}
        payload = {
            "work": WORK_FOLDER,
            "marker": f"{TOOLS_FOLDER}/installers",
            "helpers_folder": HELPERS_FOLDER,
            "helpers": dict(target.helpers),
            "steps": [asdict(step) | {"image": dict(step.image), "host": dict(step.host)} for step in target.steps],
            "variables": {"PASSGATE_TRACED": json.dumps(traced)} if traced else {},
            "commits": len(entries) <= MAX_COMMITTED_FILES,
            "tag": target.tag,
            "sources": self._ecosystems.suffixes,
            "own_sources": [suffix for part in target.parts for suffix in part.toolchain.suffixes],
            "caches": dict(target.caches),
            "collects": earlier is None,
            "time_limit": earlier.time_limit if earlier else 0,
        }
        parcels["cache"] = earlier.cache if earlier else b""
        return Job(
            environment=target.environment, payload=payload, owner=target.owner, parcels=snapshot.contents_with(parcels)
        )


def _weight(run: Run) -> int:
    """One bound serves for both the runs and their tests."""
    return min(max(len(run.tests), MAX_OUTCOMES // MAX_RUNS), MAX_OUTCOMES)


def _read(data: str, target: Target, snapshot: Snapshot) -> tuple[Run, _Baseline]:
    inflater = zlib.decompressobj()
    text = inflater.decompress(base64.b64decode(data), MAX_FINDINGS_BYTES)
    if not inflater.eof:
        raise Unverifiable(f"the tests' results are over {MAX_FINDINGS_BYTES // 2**20} MiB", code="too_large")
    findings = json.loads(text)
    run = results.read(findings, target, snapshot.paths)
    is_whole = run.collected and run.is_complete and not run.unloaded  # else its time says nothing
    time_limit = max(MIN_TIME_LIMIT, round(SLOWDOWN * findings["seconds"])) if is_whole else 0
    return run, _Baseline(base64.b64decode(findings["cache"]), time_limit)
