"""Runs the code as a program, once for each example.

Each run is a new interpreter in a new folder. It is given its input, and inherits nothing of the judge's memory.
"""

import os
import re
import signal
import subprocess
import sys
import tempfile
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

from passgate.plugins.languages.python.box import answers, triage
from passgate.plugins.languages.python.box.candidate_loader import compiler_message
from passgate.plugins.languages.python.box.errors import CANDIDATE_FILE, Halt, Report, truncate

MAX_OUTPUT_BYTES = 8 * 2**20
MAX_TRACE_BYTES = 1500
TRACEBACK = "Traceback (most recent call last):"
LAST_ERROR = re.compile(r"^([\w.]+(?:Error|Exception|error))\b(?:: (.*))?$", re.MULTILINE)
OS_ERROR = re.compile(r"\[Errno (\d{1,3})\] ([^:]*)(?:: '(.*)')?")


class Run(NamedTuple):
    status: int
    printed: str | None
    """None if it is past the limit."""
    errors: str
    has_read: bool


def judge(payload: Mapping[str, Any], report: Report) -> None:
    problems = payload["runs"]
    report({"expect": [problem["id"] for problem in problems]})
    main = payload["main"] or CANDIDATE_FILE
    files = {**payload["files"], main: payload["code"]}
    for path in (path for path in files if path.endswith(".py")):
        try:
            compile(files[path], path, "exec", dont_inherit=True)
        except (SyntaxError, ValueError, RecursionError, MemoryError) as error:
            raise Halt("compile", compiler_message(error)) from None
    # Opening /dev/stdin, or mapping it, leaves no mark on our descriptor.
    reads = any("stdin" in text or "mmap" in text for text in files.values())
    for problem in problems:
        report({"start": problem["id"], "input": truncate(problem["stdin"].rstrip("\n"))})
        run = _run(files, main, problem["stdin"])
        reads |= run.has_read or not problem["stdin"].strip()
        report({"result": {"id": problem["id"], "expected": truncate(problem["stdout"]), **_result(run, problem)}})
    if not reads:
        report({"flag": "hardcoded"})


def _run(files: Mapping[str, str], main: str, text: str) -> Run:
    with (
        tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as folder,
        tempfile.TemporaryFile(buffering=0) as stdin,
        tempfile.TemporaryFile() as stdout,
        tempfile.TemporaryFile() as stderr,
    ):
        for path, source in files.items():
            Path(folder, path).parent.mkdir(parents=True, exist_ok=True)
            Path(folder, path).write_text(source, errors="replace")
        stdin.write(text.encode(errors="replace"))
        stdin.seek(0)
        start = ["-m", main.removesuffix(".py").replace("/", ".")] if "/" in main else [f"./{main}"]
        process = subprocess.Popen(
            [sys.executable, *start], stdin=stdin, stdout=stdout, stderr=stderr, cwd=folder, start_new_session=True
        )
        status = process.wait()
        with suppress(OSError):
            os.killpg(process.pid, signal.SIGKILL)
        printed = os.pread(stdout.fileno(), min(_size(stdout), MAX_OUTPUT_BYTES + 1), 0)
        errors = os.pread(stderr.fileno(), MAX_TRACE_BYTES, max(0, _size(stderr) - MAX_TRACE_BYTES))
        return Run(
            status,
            printed.decode(errors="replace") if len(printed) <= MAX_OUTPUT_BYTES else None,
            errors.decode(errors="replace").replace(f"{folder}/./", "").replace(f"{folder}/", "").strip(),
            stdin.tell() > 0,
        )


def _size(file: Any) -> int:
    return os.fstat(file.fileno()).st_size


def _result(run: Run, problem: answers.Problem) -> dict[str, str]:
    if run.printed is None:
        return {
            "outcome": "failed",
            "failure": "wrong_answer",
            "actual": f"over {MAX_OUTPUT_BYTES // 2**20} MiB of output",
        }
    actual = truncate(run.printed.strip()) or "(no output)"
    right = answers.is_output_correct(run.printed, problem)
    if not run.status and right is not False:
        return {"outcome": "passed" if right else "skipped", "actual": actual}
    # An exception in a thread leaves the status at 0.
    if not run.status and TRACEBACK not in run.errors:
        return {"outcome": "failed", "failure": "wrong_answer", "actual": actual}
    name, message = [("", ""), *LAST_ERROR.findall(run.errors)][-1]
    if halt := triage.unverifiable_cause(_rebuild_exception(name, message), True, None):
        raise halt
    ending = signal.strsignal(-run.status) if run.status < 0 else f"exit status {run.status}"
    return {
        "outcome": "failed",
        "failure": "memory" if name == "MemoryError" or run.status == -signal.SIGKILL else "runtime",
        "actual": truncate(f"{name}: {message}".strip(": ") or str(ending)),
        "trace": run.errors,
    }


def _rebuild_exception(name: str, message: str) -> BaseException:
    """Enough of the program's exception to tell whose fault it is."""
    if name == "ModuleNotFoundError" and "'" in message:
        return ModuleNotFoundError(message, name=message.split("'")[1])
    if found := OS_ERROR.fullmatch(message):
        return OSError(int(found[1]), found[2], found[3])
    kinds = {"ImportError": ImportError, "AttributeError": AttributeError}
    return (kinds.get(name) or type(name.rpartition(".")[2] or "Error", (Exception,), {}))(message)  # type: ignore[no-any-return]
