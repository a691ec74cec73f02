"""Writes the files, runs the command, and reports what its JUnit XML says."""

import os
import secrets
import subprocess
import tempfile
from collections import Counter
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

from passgate.toolchains.reports import read_junit

MAX_OUTPUT_BYTES = 3000
MAX_REPORT_BYTES = 8 * 2**20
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
        reason = f"the route's test command did not start: {output.strip().rpartition(chr(10))[2]}"
        report({"unverified": reason, "reason_code": "missing_dependency"})
        return
    if _read(Path(payload["tests_file"]), len(tests) + 1) != tests:
        report({"failure": "tampered", "reason": "the code changed the tests"})
    results = list(_case_results(_read(xml, MAX_REPORT_BYTES)))
    report({"expect": [result["id"] for result in results]})
    for result in results:
        report({"result": result})
    if status and not any(result["outcome"] == "failed" for result in results):
        trace = output.strip() or f"exit status {status}"
        report({"result": {"id": COMMAND, "outcome": "failed", "failure": "runtime", "trace": trace}})
    elif not results and payload["needs_report"]:  # code that exits early also gives status 0
        reason = "the test command succeeded, but wrote no JUnit XML with tests to $PASSGATE_REPORT"
        report({"unverified": reason, "reason_code": "tests_not_run"})
    else:
        report({"result": {"id": COMMAND, "outcome": "not_run" if status else "passed"}})


def _case_results(xml: bytes) -> Iterator[dict[str, str]]:
    """The fields of a CaseResult for each test."""
    seen: Counter[str] = Counter()
    for test in read_junit(xml.decode("utf-8-sig", "replace")).tests:
        seen[test.id] += 1
        result = {"id": test.id if seen[test.id] == 1 else f"{test.id} ({seen[test.id]})", "outcome": test.outcome}
        if test.outcome == "failed":  # a check's reason is the last line of its trace
            trace = test.trace if test.trace.strip().endswith(test.message) else f"{test.trace}\n{test.message}"
            result |= {"failure": "runtime" if test.is_error else "wrong_answer", "trace": trace}
        yield result


def _execute(command: str, xml: Path) -> tuple[int, str]:
    """The exit status, and the end of the output."""
    pytest_options = f"{os.environ.get('PYTEST_ADDOPTS', '')} --junitxml={xml} --tb=short"
    variables = {**os.environ, "PASSGATE_REPORT": str(xml), "PYTEST_ADDOPTS": pytest_options}
    with tempfile.TemporaryFile() as output:  # a pipe would be held open by whatever the command leaves running
        status = subprocess.call(["sh", "-c", command], env=variables, stdout=output, stderr=output)
        output.seek(max(output.seek(0, os.SEEK_END) - MAX_OUTPUT_BYTES, 0))
        return status, output.read(MAX_OUTPUT_BYTES).decode(errors="replace")


def _read(path: Path, limit: int) -> bytes:
    try:
        with path.open("rb") as file:
            return file.read(limit)
    except OSError:
        return b""
