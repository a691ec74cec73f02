"""The entry module: one job, from its payload to its verdict."""

import importlib
import os
from collections.abc import Callable, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

from passgate.plugins.languages.java.box import blame, jdk, wire
from passgate.plugins.languages.java.box.compiler import Compiler, Output
from passgate.plugins.languages.java.box.failures import Failure

Report = Callable[[dict[str, Any]], None]

LEAST_MEMORY = 256 * 2**20
"""For two JVMs. With less, sound code would fail as `memory`."""

REHEARSAL = (
    {"Main.java": "class Main { void check() { assert new Solution().twice(java.util.List.of(1)).size() == 1; } }"},
    {
        "Solution.java": "import java.util.*; class Solution {"
        " List<Integer> twice(List<Integer> all) { return all.stream().map(each -> 2 * each).toList(); } }"
    },
)

_compiler: Compiler


def warm() -> None:
    global _compiler
    _compiler = Compiler(importlib.import_module(f"{__package__}.sources").FILES)
    output = _compiler.compile(*REHEARSAL)
    if output.errors or output.remarks:
        raise OSError(f"javac does not work here: {output.errors or output.remarks}")


def run(payload: Mapping[str, Any], report: Report) -> None:
    Job(payload, report).judge()


class Job:
    def __init__(self, payload: Mapping[str, Any], report: Report) -> None:
        self.payload, self.report = payload, report
        self.tests: dict[str, str] = payload["tests"]
        self.code: dict[str, str] = payload["code"]
        self.running: str | None = None
        self.seen: set[str] = set()
        """The kinds of message that the harness has sent."""
        self.excuse: str | None = None
        """Why a failure would not be the code's fault."""

    def judge(self) -> None:
        classes, work = Path("harness").absolute(), Path("work").absolute()
        (classes / "passgate").mkdir(parents=True)
        work.mkdir()
        for name, data in _compiler.harness.items():
            (classes / "passgate" / name).write_bytes(data)
        runs: list[list[str]] = self.payload["runs"]
        ours, theirs = os.pipe()
        # It starts while javac works.
        harness = jdk.start_harness(classes, work, theirs, junit=any(kind == "suite" for kind, _ in runs))
        os.close(theirs)

        output = _compiler.compile(self.tests, self.code, [name for _, name in runs], self.payload["asked_for"])
        if not self._may_run(output):
            return
        self.report({"expect": list(self.payload["inputs"])})
        assert harness.stdin
        with suppress(BrokenPipeError), harness.stdin as job:
            job.write(b"".join(output.classes) + wire.pack("run", *(word for entry in runs for word in entry)))
        with os.fdopen(ours, "rb") as events:
            while "done" not in self.seen and (message := wire.read(events)):
                self._hear(*wire.texts(message))
        if "done" not in self.seen:
            self._ended_early(harness.wait())
        self._conclude(output.remarks)

    def _may_run(self, output: Output) -> bool:
        if crash := output.remarks.get("crash"):
            self.report({"unverified": f"javac failed: {crash}"})
        elif output.errors:
            errors = sorted(output.errors, key=lambda error: error.file in self.tests)
            excuse = blame.excuse(
                errors,
                self.tests,
                lambda: _compiler.compile(self.tests, {}).errors,
                self.payload["from_prompt"],
                _compiler.release,
            )
            reason = blame.describe(errors, {**self.tests, **self.code})
            self.report({"unverified": excuse} if excuse else {"failure": "compile", "reason": reason})
        elif cheat := output.remarks.get("tampered"):
            self.report({"failure": "tampered", "reason": cheat})
        else:
            return True
        return False

    def _hear(self, kind: str, subject: str = "", *details: str) -> None:
        self.seen.add(kind)
        if kind == "expect":
            self.report({"expect": [subject]})
        elif kind == "start":
            self.running = subject
            self.report({"start": subject, "input": self.payload["inputs"].get(subject)})
        elif kind in ("passed", "skipped"):
            self.running = None
            self.report({"result": {"id": subject, "outcome": kind}})
        elif kind == "failed":
            self.running = None
            failure = Failure(details, self.tests, self.code)
            self.excuse = self.excuse or failure.excuse(self.payload["from_prompt"])
            self.report({"result": {"id": subject, "outcome": kind, **failure.result()}})
        elif kind == "refused":
            self.excuse = self.excuse or subject
        elif kind == "tampered":
            self.report({"failure": kind, "reason": subject})
        elif kind == "exit":
            cause = "tampered" if subject == "0" else "runtime"
            self._fail(cause, f"the code ended the JVM with status {subject} before the tests had finished")
        elif kind == "crash":
            self.report({"unverified": f"the Java harness failed: {subject}"})

    def _ended_early(self, status: int) -> None:
        if "ready" not in self.seen:
            self.report({"unverified": f"the JVM did not start (status {status})"})
        elif status == jdk.OUT_OF_MEMORY:
            self._fail("memory", "java.lang.OutOfMemoryError: the heap is half of sandbox.memory")
        elif "exit" not in self.seen:
            self._fail("runtime", f"the JVM ended with status {status} before the tests had finished", traced=False)

    def _fail(self, failure: str, reason: str, traced: bool = True) -> None:
        self.seen |= {"failed", failure}
        self.report({"failure": failure, "reason": reason})
        if self.running:
            result = {"id": self.running, "outcome": "failed", "failure": failure}
            self.report({"result": result | {"trace": reason if traced else None}})

    def _conclude(self, remarks: Mapping[str, str]) -> None:
        if "tampered" in self.seen:
            return
        if doubt := self.excuse if "failed" in self.seen else remarks.get("doubt"):
            self.report({"unverified": doubt})
        elif "failed" not in self.seen and "flag" in remarks:
            self.report({"flag": remarks["flag"]})
