"""Writes a snapshot into the box, runs the steps of its tests there, and reports their output."""

# A repository has many files, and pathlib is slow.
# ruff: noqa: PTH103, PTH108, PTH112, PTH116, PTH120, PTH211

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

from passgate.verify.workspace.box import caches

OUTPUT_BYTES = 16 * 2**20
MAX_REPORT_BYTES = 64 * 2**20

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
    if time_limit := payload["time_limit"]:
        signal.signal(signal.SIGALRM, _time_out)
        signal.alarm(time_limit)
    try:
        findings = _run(payload, parcels) | {"seconds": time.monotonic() - began}
    except _TimedOut:
        report({"failure": "timeout", "reason": f"timed out after {time_limit} s"})
        return
    signal.alarm(0)
    report({"data": base64.b64encode(zlib.compress(json.dumps(findings).encode(), 1)).decode()})


class _TimedOut(Exception):
    pass


def _time_out(*_: object) -> None:
    raise _TimedOut


def _run(payload: dict[str, Any], parcels: Mapping[str, bytes]) -> dict[str, Any]:
    os.chdir(payload["work"])
    files = _write(os.fsdecode(parcels["listing"]), parcels, tuple(payload["own_sources"]))
    helpers = Path(payload["helpers_folder"])
    for name, text in payload["helpers"].items():
        (helpers / name).parent.mkdir(parents=True, exist_ok=True)
        (helpers / name).write_text(text)
        (helpers / name).chmod(0o755)
    sources = [path for path in files if path.endswith(tuple(payload["sources"])) and not os.path.islink(path)]  # noqa: PTH114
    restored = caches.restore(parcels["cache"], files, tuple(payload["caches"]))
    if payload["commits"]:  # builds take their version from git, and tests take a checkout for granted
        names = os.fsencode("".join(f"{path}\0" for path in files))
        subprocess.run(["sh", "-c", _COMMIT, "sh", payload["tag"]], input=names, check=False)
    _mark_unread([*sources, *restored])

    mode = "image" if os.path.isdir(payload["marker"]) else "host"
    steps: list[dict[str, Any]] = []
    unread, seen = None, {Path(path) for path in files}
    for index, step in enumerate(payload["steps"]):
        if step["kind"] == "check" and unread is None:  # a linter reads what no test loads
            unread = _unread(sources, restored)
        if step["only"] in (None, mode):
            so_far = _unread(sources, restored) if step["kind"] == "setup" else []
            steps.append({"index": index, **_run_step(step, {**step[mode], **payload["variables"]}, helpers, seen)})
            _mark_unread(so_far if steps[-1]["status"] else [])  # a build that failed has built nothing
    return {
        "steps": steps,
        "unread": _unread(sources, restored) if unread is None else unread,
        "rewritten": [
            path
            for path in os.fsdecode(parcels["test_files"]).split("\0")[:-1]
            if (data := parcels[files[path]]) != _read(Path(path), len(data) + 1)
        ][:100],
        "cache": base64.b64encode(
            caches.collect(list(payload["caches"].values())) if payload["collects"] else b""
        ).decode(),
    }


def _run_step(step: dict[str, Any], own: Mapping[str, str], helpers: Path, seen: set[Path]) -> dict[str, Any]:
    reports = Path(tempfile.mkdtemp())
    began = reports.stat().st_ctime_ns
    search = ":".join(filter(None, (own["PATH"], os.environ.get("PATH", os.defpath))))
    variables = {**os.environ, **own}
    variables |= {"PASSGATE_REPORTS": str(reports), "PASSGATE_REPORT": str(reports / "report.xml")}
    variables |= {"PASSGATE_PATH": search, "PATH": f"{helpers}/bin:{search}"}
    script = f'cd "./$0" || exit 127\n{step["command"]}'
    with tempfile.TemporaryFile() as output:  # a pipe would be held open by whatever the command leaves running
        status = subprocess.call(["sh", "-c", script, step["folder"]], env=variables, stdout=output, stderr=output)
        output.seek(max(output.seek(0, os.SEEK_END) - OUTPUT_BYTES, 0))
        printed = output.read(OUTPUT_BYTES).decode(errors="replace")
    written = {path.name: _text(path) for path in sorted(reports.iterdir())}
    if step["kind"] == "test" and not written:
        written = {str(path): _text(path) for path in _new_junit_files(seen, began)}
    return {"status": status, "text": printed, "reports": written}


def _new_junit_files(seen: set[Path], began: int) -> list[Path]:
    """Wherever the command wrote them. One that was there before is stale."""
    found = []
    for folder, inner, names in os.walk("."):
        inner[:] = [name for name in inner if name != ".git"]
        found += [path for name in names if name.endswith(".xml") and (path := Path(folder, name)) not in seen]
    reports = [path for path in found if path.lstat().st_ctime_ns >= began and b"<testsuite" in _read(path, 2000)]
    # A build copies its resources, among which may be a report.
    shared = {path.name for path in reports}
    stale = {_text(path) for path in seen if path.name in shared}
    seen.update(found)
    return sorted(path for path in reports if not (stale and _text(path) in stale))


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


def _text(path: Path) -> str:
    return _read(path, MAX_REPORT_BYTES).decode(errors="replace")


def _read(path: Path, max_bytes: int) -> bytes:
    try:
        with os.fdopen(os.open(path, os.O_RDONLY | os.O_NONBLOCK), "rb") as file:
            return file.read(min(max_bytes, os.fstat(file.fileno()).st_size + 1)) or b""
    except OSError:
        return b""
