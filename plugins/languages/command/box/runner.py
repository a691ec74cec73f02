"""Writes the files, runs the command, and reports what its JUnit XML says."""

import os
import secrets
import subprocess
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any
from xml.etree.ElementTree import ParseError

from passgate.plugins.languages.command.box import junit

OUTPUT_BYTES = 3000
REPORT_BYTES = 8 * 2**20
CANNOT_RUN = (126, 127)  # the shell's statuses for a program that is not there, or not executable
COMMAND = "the test command"

Report = Callable[[dict[str, Any]], None]


def warm() -> None:
    """Each job starts the command afresh."""


def run(payload: dict[str, Any], report: Report) -> None:
    for name, text in payload["files"].items():
        Path(name).parent.mkdir(parents=True, exist_ok=True)
        Path(name).write_text(text, errors="replace")
    tests = Path(payload["tests_file"]).read_bytes()
    xml = Path(f"/tmp/{secrets.token_hex(8)}.xml")
    report({"expect": [COMMAND]})
    report({"start": COMMAND, "input": payload["command"]})
    status, output = _execute(payload["command"], xml)

    if status in CANNOT_RUN:
        report({"unverified": f"the route's test command did not start: {output.strip().rpartition(chr(10))[2]}"})
        return
    if _read(Path(payload["tests_file"]), len(tests) + 1) != tests:
        report({"failure": "tampered", "reason": "the code changed the tests"})
    try:
        results = list(junit.results(_read(xml, REPORT_BYTES)))
    except ParseError:
        results = []
    report({"expect": [result["id"] for result in results]})
    for result in results:
        report({"result": result})
    if status and not any(result["outcome"] == "failed" for result in results):
        trace = output.strip() or f"exit status {status}"
        report({"result": {"id": COMMAND, "outcome": "failed", "failure": "runtime", "trace": trace}})
    elif not results and payload["needs_report"]:  # code that exits early also gives status 0
        report({"unverified": "the test command succeeded, but wrote no JUnit XML with tests to $PASSGATE_REPORT"})
    else:
        report({"result": {"id": COMMAND, "outcome": "not_run" if status else "passed"}})


def _execute(command: str, xml: Path) -> tuple[int, str]:
    """The exit status, and the end of the output."""
    pytest_options = f"{os.environ.get('PYTEST_ADDOPTS', '')} --junitxml={xml} --tb=short"
    variables = {**os.environ, "PASSGATE_REPORT": str(xml), "PYTEST_ADDOPTS": pytest_options}
    with tempfile.TemporaryFile() as output:  # a pipe would be held open by whatever the command leaves running
        status = subprocess.call(["sh", "-c", command], env=variables, stdout=output, stderr=output)
        output.seek(max(output.seek(0, os.SEEK_END) - OUTPUT_BYTES, 0))
        return status, output.read(OUTPUT_BYTES).decode(errors="replace")


def _read(path: Path, most: int) -> bytes:
    try:
        with path.open("rb") as file:
            return file.read(most)
    except OSError:
        return b""
