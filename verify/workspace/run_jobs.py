"""What a box is sent for a run of a target's tests, and what it sends back. This blocks."""

import base64
import json
import os
import zlib
from collections.abc import Sequence
from dataclasses import asdict, dataclass
from typing import Any

from passgate.checks import Unverifiable
from passgate.jobs import TOOLS_FOLDER, WORK_FOLDER, Job
from passgate.toolchains import HELPERS_FOLDER
from passgate.verify.workspace.ecosystems import Ecosystems
from passgate.verify.workspace.snapshots import Snapshot
from passgate.verify.workspace.targets import Target

MAX_COMMITTED_FILES = 2000
"""A larger repository is not worth the time that a commit takes in each box."""
MAX_TRACED = 200
MAX_FINDINGS_BYTES = 128 * 2**20


@dataclass(frozen=True)
class Inheritance:
    """What a baseline's run hands on. What a task's own code compiled could be forged, so no other run does."""

    cache: bytes = b""
    time_limit: int = 0
    cores: float = 0
    """How many the suite keeps busy."""
    unkeyed: int = 0
    """Of the baseline: see `unkeyed_inputs`."""


@dataclass(frozen=True, kw_only=True)
class Rerun:
    """A second run. With no files and no names, it is of every test."""

    files: tuple[str, ...] = ()
    names: tuple[str, ...] = ()
    traced: tuple[str, ...] = ()
    """The names of the tests whose calls the runner should note."""


@dataclass(frozen=True, kw_only=True)
class Search:
    """For the first failure in some files of tests: see `box/quick_run.py`."""

    batches: Sequence[Sequence[str]]
    known: Sequence[str]
    """The names of tests that have failed before, whose calls the runner should note."""
    ignored: Sequence[str]
    """Those of old failures."""
    seconds: int
    baseline: Snapshot


def make(
    target: Target,
    snapshot: Snapshot,
    ecosystems: Ecosystems,
    inherited: Inheritance | None,
    task: Rerun | Search | None,
) -> Job:
    """A baseline's run inherits nothing."""
    entries, again = snapshot.entries, task if isinstance(task, Rerun) else Rerun()
    tests = (path for path, entry in entries.items() if entry.kind != "link" and ecosystems.is_test_code(path))
    parcels = {
        "listing": snapshot.listing(),
        "test_files": os.fsencode("".join(f"{path}\0" for path in tests)),
        "cache": inherited.cache if inherited else b"",
    }
    may_be_stale = inherited is not None and inherited.unkeyed != unkeyed_inputs(target, snapshot)
    payload: dict[str, Any] = {
        "work": WORK_FOLDER,
        "marker": f"{TOOLS_FOLDER}/installers",
        "helpers_folder": HELPERS_FOLDER,
        "helpers": dict(target.helpers),
        "steps": [asdict(step) | {"image": dict(step.image), "host": dict(step.host)} for step in target.steps],
        "selection": {"files": _in_the_box(again.files), "names": again.names, "traced": again.traced[:MAX_TRACED]},
        "quick": None,
        "commits": len(entries) <= MAX_COMMITTED_FILES,
        "tag": target.tag,
        "sources": ecosystems.suffixes,
        "own_sources": [suffix for part in target.parts for suffix in part.toolchain.suffixes],
        "caches": dict(target.caches),
        "build_caches": () if may_be_stale else target.build_caches,
        "collects": inherited is None,
        "time_limit": inherited.time_limit if inherited else 0,
    }
    if isinstance(task, Search):
        old, changed = task.baseline.entries, snapshot.changed_from(task.baseline)
        undone = Snapshot(snapshot.root, {path: old[path] for path in changed if path in old})
        parcels |= undone.contents_with({"undone": undone.listing()})
        payload["quick"] = {
            "batches": list(map(_in_the_box, task.batches)),
            "known": task.known,
            "ignored": task.ignored,
            "seconds": task.seconds,
            "added": [path for path in changed if path not in old],
            "failed_names": [part.toolchain.failed_name for part in target.parts if part.toolchain.failed_name],
        }
    contents = snapshot.contents_with(parcels)
    return Job(environment=target.environment, payload=payload, owner=target.owner, parcels=contents)


def unkeyed_inputs(target: Target, snapshot: Snapshot) -> int:
    """A hash of the files that a build cache may depend on without knowing it, as Go's does on a C header."""
    keyed = tuple(suffix for part in target.parts if part.plan.build_caches for suffix in part.toolchain.suffixes)
    return hash(tuple(each for each in snapshot.entries.items() if not each[0].endswith(keyed))) if keyed else 0


def unpack(data: str) -> tuple[dict[str, Any], bytes]:
    """The findings, and the cache."""
    packed, _, cache = data.partition(" ")
    inflater = zlib.decompressobj()
    text = inflater.decompress(base64.b64decode(packed), MAX_FINDINGS_BYTES)
    if not inflater.eof:
        raise Unverifiable(f"the tests' results are over {MAX_FINDINGS_BYTES // 2**20} MiB", code="too_large")
    return json.loads(text), base64.b64decode(cache)


def _in_the_box(paths: Sequence[str]) -> list[str]:
    return [f"{WORK_FOLDER}/{path}" for path in paths]
