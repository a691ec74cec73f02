"""Writes a fresh copy of a snapshot, runs the test command in it, and tells what happened."""

# A repository has many files, and pathlib is slow.
# ruff: noqa: PTH103, PTH120, PTH211

import base64
import json
import os
import shutil
import subprocess
import sys
import tempfile
import zlib
from collections.abc import Callable
from pathlib import Path
from typing import Any

from passgate.workspace.box import reports, tools
from passgate.workspace.box.bytecode import Bytecode

OUTPUT_BYTES = 64 * 1024

Parcel = Callable[[str], bytes]

_stores: dict[str, int] = {}


def warm() -> None:
    _stores["bytecode"] = os.memfd_create("bytecode")  # closed in every program that a judge starts


def run(payload: dict[str, Any], report: Callable[[dict[str, Any]], None]) -> None:
    if not (parcel := payload.get("parcel")):
        report({"unverified": "this kind of sandbox cannot test a workspace: use docker or bubblewrap"})
        return
    files = _write(os.fsdecode(parcel(payload["listing"])), parcel)
    bytecode = Bytecode(_stores["bytecode"], files)
    bytecode.lay_out(shutil.which("python3", path=f"{payload['installed']}/venv/bin") or sys.executable)
    scratch = Path(tempfile.mkdtemp())
    xml, notes = Path(tempfile.mkdtemp(), "report.xml"), scratch / "notes"
    variables = tools.variables(Path(payload["installed"]), scratch, xml, notes, payload["distribution"])
    with tempfile.TemporaryFile() as output:  # a pipe would be held open by whatever the command leaves running
        status = subprocess.call(["sh", "-c", payload["command"]], env=variables, stdout=output, stderr=output)
        output.seek(max(output.seek(0, os.SEEK_END) - OUTPUT_BYTES, 0))
        printed = output.read(OUTPUT_BYTES).decode(errors="replace")

    bytecode.save()
    outcomes, traces = reports.read(reports.find(xml, files))
    witnessed = _read(notes, 10_000).split()
    fails = not {"failed", "broken"}.isdisjoint(outcomes.values())
    cut_short = witnessed.count(b"began") > witnessed.count(b"ended") or b"interrupted" in witnessed
    findings = {
        "status": status,
        "output": reports.trimmed(printed, 6000),
        "outcomes": outcomes,
        "traces": traces,
        "disputed": cut_short and not fails and not status,
        "rewritten": [
            path
            for path in os.fsdecode(parcel(payload["guarded"])).split("\0")[:-1]
            if (data := parcel(files[path])) != _read(Path(path), len(data) + 1)
        ][:100],
    }
    report({"data": base64.b64encode(zlib.compress(json.dumps(findings).encode(), 1)).decode()})


def _write(listing: str, parcel: Parcel) -> dict[str, str]:
    """Returns each path's digest. Links are made last, so that nothing is written through one."""
    rows = [line.split(" ", 2) for line in listing.split("\0")[:-1]]
    for folder in {os.path.dirname(path) for _, _, path in rows} - {""}:
        os.makedirs(folder, exist_ok=True)
    for kind, digest, path in sorted(rows, key=lambda row: row[0] == "link"):
        if kind == "link":
            os.symlink(parcel(digest), os.fsencode(path))
            continue
        file = os.open(path, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o755 if kind == "program" else 0o644)
        if os.write(file, data := parcel(digest)) != len(data):
            raise OSError("the files do not fit: raise sandbox.workspace_memory")
        os.close(file)
    return {path: digest for _, digest, path in rows}


def _read(path: Path, most: int) -> bytes:
    try:
        with os.fdopen(os.open(path, os.O_RDONLY | os.O_NONBLOCK), "rb") as file:
            return file.read(most) or b""
    except OSError:
        return b""
