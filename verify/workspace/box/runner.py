"""Writes a snapshot into the box, runs the steps of its tests there, and reports their output."""

# A repository has many files, and pathlib is slow.
# ruff: noqa: PTH103, PTH108, PTH116, PTH120, PTH211

import base64
import contextlib
import json
import os
import signal
import subprocess
import tempfile
import time
import zlib
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

from passgate.verify.workspace.box import caches, quick_run
from passgate.verify.workspace.box.steps import Steps, read, selecting

_COMMIT = """git init -q --template= -b main && git update-index --add -z --stdin && git config gc.auto 0 &&
git config core.trustctime false &&
git -c user.name=passgate -c user.email=passgate@localhost commit -qm snapshot && { [ -z "$1" ] || git tag -- "$1"; }"""


def warm() -> None:
    pass


def run(payload: dict[str, Any], report: Callable[[dict[str, Any]], None]) -> None:
    if not (parcels := payload.get("parcels")):
        report(
            {
                "unverified": "this kind of sandbox cannot test a workspace: use docker or bubblewrap",
                "reason_code": "sandbox_unavailable",
            }
        )
        return
    began = time.monotonic()
    signal.signal(signal.SIGALRM, _time_out)
    signal.alarm(time_limit := payload["time_limit"])
    try:
        findings, cache = _run(payload, parcels)
    except _TimedOut:
        report({"failure": "timeout", "reason": f"timed out after {time_limit} s"})
        return
    signal.alarm(0)
    findings |= {"seconds": time.monotonic() - began, "cpu_seconds": sum(os.times()[:4])}
    packed = zlib.compress(json.dumps(findings).encode(), 1)
    report({"data": b" ".join(map(base64.b64encode, (packed, cache))).decode()})


class _TimedOut(Exception):
    pass


def _time_out(*_: object) -> None:
    raise _TimedOut


def _run(payload: dict[str, Any], parcels: Mapping[str, bytes]) -> tuple[dict[str, Any], bytes]:
    os.chdir(payload["work"])
    files = _write(os.fsdecode(parcels["listing"]), parcels, tuple(payload["own_sources"]))
    helpers = Path(payload["helpers_folder"])
    for name, text in payload["helpers"].items():
        (helpers / name).parent.mkdir(parents=True, exist_ok=True)
        (helpers / name).write_text(text)
        (helpers / name).chmod(0o755)
    sources = [path for path in files if path.endswith(tuple(payload["sources"])) and not os.path.islink(path)]  # noqa: PTH114
    compiled = tuple(payload["caches"])
    restored = caches.restore(parcels["cache"], files, compiled, outside=bool(payload["build_caches"]))
    in_the_image = caches.matching(payload["build_caches"] if payload["collects"] else ())
    if payload["commits"]:  # builds take their version from git, and tests take a checkout for granted
        names = os.fsencode("".join(f"{path}\0" for path in files))
        subprocess.run(["sh", "-c", _COMMIT, "sh", payload["tag"]], input=names, check=False)
    _mark_unread([*sources, *restored])

    steps = Steps(payload, files)
    if plan := payload["quick"]:
        for index in (index for index, step in steps.all.items() if step["kind"] == "setup"):
            steps.run(index, {})
        return {"steps": quick_run.search(plan, steps, lambda: _undo(plan["added"], parcels))}, b""
    found: list[dict[str, Any]] = []
    unread, variables = None, selecting(**payload["selection"])
    for index, step in steps.all.items():
        if step["kind"] == "check" and unread is None:  # a linter reads what no test loads
            unread = _unread(sources, restored)
        so_far = _unread(sources, restored) if step["kind"] == "setup" else []
        found.append(steps.run(index, variables))
        _mark_unread(so_far if found[-1]["status"] else [])  # a build that failed has built nothing
    findings = {
        "steps": found,
        "unread": _unread(sources, restored) if unread is None else unread,
        "rewritten": [
            path
            for path in os.fsdecode(parcels["test_files"]).split("\0")[:-1]
            if (data := parcels[files[path]]) != read(Path(path), len(data) + 1)
        ][:100],
    }
    globs = [*payload["caches"].values(), *payload["build_caches"]] if payload["collects"] else []
    return findings, caches.pack(sorted(caches.matching(globs) - in_the_image), files, compiled)


def _undo(added: list[str], parcels: Mapping[str, bytes]) -> None:
    """What is written is newer than anything that was built, as a build tool needs it to be."""
    with contextlib.suppress(OSError):  # a file became a folder, say. Then the run fails, which shows nothing
        for path in added:
            os.unlink(path)
        for path in _write(os.fsdecode(parcels["undone"]), parcels, ()):
            os.utime(path, follow_symlinks=False)


def _mark_unread(paths: list[str]) -> None:
    for path in paths:
        with contextlib.suppress(OSError):
            os.utime(path, ns=(0, os.stat(path).st_mtime_ns))


def _unread(sources: list[str], restored: Mapping[str, str]) -> list[str]:
    """The kernel notes the first reading of a file. Where it does not, nothing can be told."""
    with tempfile.NamedTemporaryFile(dir=".") as probe:
        Path(probe.name).write_bytes(b".")
        os.utime(probe.name, (0, 1))
        Path(probe.name).read_bytes()
        if not _was_read(probe.name):
            return []
    by_cache = {source for cached, source in restored.items() if _was_read(cached)}
    return [path for path in sources if not _was_read(path) and path not in by_cache]


def _was_read(path: str) -> bool:
    try:
        return os.stat(path).st_atime_ns > 0
    except OSError:
        return True


def _write(listing: str, parcels: Mapping[str, bytes], sources: tuple[str, ...]) -> dict[str, str]:
    """Returns each path's digest. Links are made last, so that nothing is written through one."""
    rows, now = [line.split(" ", 2) for line in listing.split("\0")[:-1]], time.time()
    for folder in {os.path.dirname(path) for _, _, path in rows} - {""}:
        os.makedirs(folder, exist_ok=True)
    for kind, digest, path in sorted(rows, key=lambda row: row[0] == "link"):
        with contextlib.suppress(FileNotFoundError):  # a package manager may have left its own
            os.unlink(path)
        if kind == "link":
            os.symlink(parcels[digest], os.fsencode(path))
            continue
        file = os.open(path, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o755 if kind == "program" else 0o644)
        if os.write(file, parcels[digest]) != len(parcels[digest]):
            raise OSError("the files do not fit: raise sandbox.workspace_memory")
        # Git would read again a file as new as its index. What was generated from a source must look older.
        os.utime(file, (now, now - (2 if path.endswith(sources) else 4)))
        os.close(file)
    return {path: digest for _, digest, path in rows}
