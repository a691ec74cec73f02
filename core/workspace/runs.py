"""Runs a project's tests on a snapshot, once however many ask."""

import asyncio
import base64
import hashlib
import json
import os
import zlib
from collections import OrderedDict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property

from passgate.checks import Check, Unverifiable
from passgate.jobs import PROJECT_FOLDER, Findings, Job, Sandbox
from passgate.workspace import guarded
from passgate.workspace.projects import Project
from passgate.workspace.snapshots import Snapshot

COMMAND = "the test command"
"""Stands as a failed test where the command failed and its report does not say why."""
PYTEST_FOUND_NONE = 5
MOST_RUNS = 128
MOST_OUTCOMES = 500_000
MAX_FINDINGS_BYTES = 64 * 2**20


@dataclass(frozen=True, kw_only=True)
class Run:
    status: int = 0
    output: str = ""
    outcomes: Mapping[str, str] = field(default_factory=dict)
    """By test: `passed`, `failed` or `skipped`, or for a file `broken` if it did not load, `empty` if it ran none."""
    traces: Mapping[str, str] = field(default_factory=dict)
    disputed: bool = False
    """The command claims success, but pytest itself saw a failure or never finished."""
    rewritten: Sequence[str] = ()
    """The test files that changed while it ran."""
    stopped: Check | None = None
    """Why it did not finish: time, memory, or code that killed its judge."""

    @cached_property
    def failures(self) -> list[str]:
        failed = [id for id, outcome in self.outcomes.items() if outcome in ("failed", "broken")]
        found_none = self.status == PYTEST_FOUND_NONE and "passed" not in self.outcomes.values()
        return failed or ([COMMAND] if self.status and not found_none else [])

    @cached_property
    def collected(self) -> bool:
        outcomes = set(self.outcomes.values())
        return bool(outcomes & {"passed", "failed"}) or outcomes - {"empty"} == {"skipped"}

    @cached_property
    def unloaded(self) -> list[str]:
        """The failures that kept tests from running."""
        return [id for id in self.failures if not self.collected or self.outcomes.get(id) == "broken"]

    def may_have_failed(self, id: str) -> bool:
        """A test that is not reported may be in a file that did not load."""
        if id in self.outcomes:
            return self.outcomes[id] in ("failed", "broken")
        if id == COMMAND:
            return self.failures[:1] == [COMMAND] or not self.collected
        return bool(self.unloaded) and id not in self.holders

    @cached_property
    def holders(self) -> frozenset[str]:
        """The tests that are reported, and the files and classes that they are named after."""
        return frozenset(holder for id in self.outcomes for holder in guarded.holders(id))

    def passed(self, id: str) -> bool:
        return self.collected and not self.status if id == COMMAND else self.outcomes.get(id) == "passed"

    def trace(self, id: str) -> str:
        """Node's report says of a file that does not load only that it failed, and Jest's may give only a code."""
        trace = self.traces.get(id, "")
        is_bare = "test failed" in trace[:100] or trace.startswith('{"')
        unexplained = id == COMMAND or (self.outcomes.get(id) == "broken" and is_bare)
        return self.output or f"exit status {self.status}" if unexplained else trace


@dataclass
class _Shared:
    task: asyncio.Task[Run]
    waiting: int = 0


class Runs:
    def __init__(self, sandbox: Sandbox) -> None:
        self._sandbox = sandbox
        self._runs: OrderedDict[tuple[Project, str, bool], _Shared] = OrderedDict()

    async def of(self, project: Project, snapshot: Snapshot, *, again: bool = False) -> Run:
        """A fault of the sandbox raises Unverifiable, and is not remembered. A run that all have left stops."""
        key = project, snapshot.id, again
        if not (shared := self._runs.get(key)):
            shared = self._runs[key] = _Shared(asyncio.create_task(self._run(project, snapshot)))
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
        sizes = {key: len(shared.task.result().outcomes) for key, shared in self._runs.items() if not shared.waiting}
        total = sum(sizes.values())
        for key, size in sizes.items():
            if len(self._runs) <= MOST_RUNS and total <= MOST_OUTCOMES:
                break
            del self._runs[key]
            total -= size

    async def _run(self, project: Project, snapshot: Snapshot) -> Run:
        check = await self._sandbox.run(await asyncio.to_thread(_job, project, snapshot))
        if isinstance(check, Findings):
            return await asyncio.to_thread(_read, check.data)
        if check.verdict == "failed":
            return Run(stopped=check)
        raise Unverifiable(check.reason or "the sandbox told nothing of the tests")


def _job(project: Project, snapshot: Snapshot) -> Job:
    parcels = {entry.digest: entry.data for entry in snapshot.entries.values()}
    tests = (path for path, entry in snapshot.entries.items() if entry.kind != "link" and guarded.is_test_code(path))
    watched = os.fsencode("".join(f"{path}\0" for path in tests))
    payload = {
        "command": project.command,
        "installed": PROJECT_FOLDER,
        "distribution": project.distribution,
        "listing": snapshot.id,
        "guarded": hashlib.sha256(watched).hexdigest(),
    }
    parcels |= {snapshot.id: snapshot.listing(), str(payload["guarded"]): watched}
    return Job(environment=project.environment, payload=payload, owner=project.owner, parcels=parcels)


def _read(data: str) -> Run:
    inflater = zlib.decompressobj()
    text = inflater.decompress(base64.b64decode(data), MAX_FINDINGS_BYTES)
    if not inflater.eof:
        raise Unverifiable(f"the tests' results are over {MAX_FINDINGS_BYTES // 2**20} MiB")
    return Run(**json.loads(text))
