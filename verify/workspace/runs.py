"""Runs a target's tests on a snapshot, once however many ask."""

import asyncio
import base64
import json
import os
import zlib
from collections import OrderedDict
from collections.abc import Sequence
from dataclasses import asdict, dataclass

from passgate.checks import Unverifiable
from passgate.jobs import BUILD_FAILED, TOOLS_FOLDER, WORK_FOLDER, Findings, Job, Sandbox
from passgate.toolchains import HELPERS
from passgate.verify.workspace import results
from passgate.verify.workspace.ecosystems import Ecosystems
from passgate.verify.workspace.results import Run
from passgate.verify.workspace.snapshots import Snapshot
from passgate.verify.workspace.targets import Target

MOST_RUNS = 128
MOST_OUTCOMES = 200_000
MOST_CACHES = 8
MOST_COMMITTED_FILES = 2000
"""A larger repository is not worth the time that a commit takes in each box."""
MOST_TRACED = 200
LEAST_PATIENCE, SLOWDOWN = 300, 5
"""The sandbox's limit suits a slow suite. On a quick one, a task's endless loop is stopped sooner."""
MAX_FINDINGS_BYTES = 128 * 2**20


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
    patience: int = 0


class Runs:
    def __init__(self, sandbox: Sandbox, ecosystems: Ecosystems) -> None:
        self._sandbox = sandbox
        self._ecosystems = ecosystems
        self._runs: OrderedDict[tuple[Target, str, tuple[str, ...] | None], _Shared] = OrderedDict()
        self._baselines: dict[tuple[Target, str], _Baseline] = {}

    async def of(
        self, target: Target, snapshot: Snapshot, *, again: Sequence[str] | None = None, is_baseline: bool = False
    ) -> Run:
        """A fault of the sandbox raises Unverifiable, and is not remembered. A run that all have left stops.

        `again` asks for a second run, in which the runner notes what code the tests of these names call.
        """
        key = target, snapshot.id, None if again is None else tuple(again[:MOST_TRACED])
        if not (shared := self._runs.get(key)):
            shared = self._runs[key] = _Shared(asyncio.create_task(self._run(target, snapshot, key[2], is_baseline)))
        self._runs.move_to_end(key)
        shared.waiting += 1
        try:
            return await asyncio.shield(shared.task)
        finally:
            shared.waiting -= 1
            if not shared.waiting:
                if shared.task.cancel() or shared.task.cancelled() or shared.task.exception():
                    del self._runs[key]
                self._forget_old()

    def _forget_old(self) -> None:
        sizes = {key: len(shared.task.result().tests) for key, shared in self._runs.items() if not shared.waiting}
        total = sum(sizes.values())
        for key, size in sizes.items():
            if len(self._runs) <= MOST_RUNS and total <= MOST_OUTCOMES:
                break
            del self._runs[key]
            total -= size

    async def _run(self, target: Target, snapshot: Snapshot, traced: Sequence[str] | None, is_baseline: bool) -> Run:
        key = target, str(snapshot.root)
        earlier = None if is_baseline else self._baselines.get(key, _Baseline())
        check = await self._sandbox.run(await asyncio.to_thread(self._job, target, snapshot, traced or (), earlier))
        if isinstance(check, Findings):
            run, handed_on = await asyncio.to_thread(_read, check.data, target, snapshot)
            if is_baseline:
                self._baselines = dict(list(self._baselines.items())[1 - MOST_CACHES :]) | {key: handed_on}
            return run
        if check.verdict == "failed":
            return Run(stopped=check)
        reason = check.reason or "the sandbox told nothing of the tests"
        raise (Untestable if BUILD_FAILED in reason else Unverifiable)(reason)

    def _job(self, target: Target, snapshot: Snapshot, traced: Sequence[str], earlier: _Baseline | None) -> Job:
        entries = snapshot.entries
        tests = (
            path for path, entry in entries.items() if entry.kind != "link" and self._ecosystems.is_test_code(path)
        )
        parcels = {entry.digest: entry.data for entry in entries.values()}
        parcels |= {"listing": snapshot.listing(), "guarded": os.fsencode("".join(f"{path}\0" for path in tests))}
        payload = {
            "work": WORK_FOLDER,
            "marker": f"{TOOLS_FOLDER}/installers",
            "helpers_folder": HELPERS,
            "helpers": dict(target.helpers),
            "steps": [asdict(step) | {"built": dict(step.built), "lent": dict(step.lent)} for step in target.steps],
            "variables": {"PASSGATE_TRACED": json.dumps(traced)} if traced else {},
            "commits": len(entries) <= MOST_COMMITTED_FILES,
            "tag": target.tag,
            "sources": self._ecosystems.suffixes,
            "own_sources": [suffix for part in target.parts for suffix in part.toolchain.suffixes],
            "caches": dict(target.caches),
            "collects": earlier is None,
            "patience": earlier.patience if earlier else 0,
        }
        parcels["cache"] = earlier.cache if earlier else b""
        return Job(environment=target.environment, payload=payload, owner=target.owner, parcels=parcels)


def _read(data: str, target: Target, snapshot: Snapshot) -> tuple[Run, _Baseline]:
    inflater = zlib.decompressobj()
    text = inflater.decompress(base64.b64decode(data), MAX_FINDINGS_BYTES)
    if not inflater.eof:
        raise Unverifiable(f"the tests' results are over {MAX_FINDINGS_BYTES // 2**20} MiB")
    findings = json.loads(text)
    run = results.read(findings, target, snapshot.paths)
    is_whole = run.collected and run.is_complete and not run.unloaded  # else its time says nothing
    patience = max(LEAST_PATIENCE, round(SLOWDOWN * findings["seconds"])) if is_whole else 0
    return run, _Baseline(base64.b64decode(findings["cache"]), patience)
