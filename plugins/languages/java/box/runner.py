"""The entry module: one job, from its payload to its verdict."""

import importlib
import os
from collections.abc import Callable, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

from passgate.plugins.languages.java.box import compile_errors, jdk, wire
from passgate.plugins.languages.java.box.compiler import Compiler, CompileResult
from passgate.plugins.languages.java.box.failures import TestFailure

Report = Callable[[dict[str, Any]], None]

MIN_MEMORY = 256 * 2**20
"""For two JVMs. With less, sound code would fail as `memory`."""

WARM_UP_SOURCES = (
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
    compiled = _compiler.compile(*WARM_UP_SOURCES)
    if compiled.errors or compiled.findings:
        raise OSError(f"javac does not work here: {compiled.errors or compiled.findings}")


def run(payload: Mapping[str, Any], report: Report) -> None:
    JobRunner(payload, report).run()


class JobRunner:
    def __init__(self, payload: Mapping[str, Any], report: Report) -> None:
        self.payload, self.report = payload, report
        self.tests: dict[str, str] = payload["tests"]
        self.code: dict[str, str] = payload["code"]
        self.running: str | None = None
        self.seen: set[str] = set()
        """The kinds of message that the harness has sent."""
        self.unverified_reason: tuple[str, str] | None = None
        """Why a failure would not be the code's fault."""

    def run(self) -> None:
        classes, work = Path("harness").absolute(), Path("work").absolute()
        (classes / "passgate").mkdir(parents=True)
        work.mkdir()
        for name, data in _compiler.harness.items():
            (classes / "passgate" / name).write_bytes(data)
        runs: list[list[str]] = self.payload["runs"]
        read_end, write_end = os.pipe()
        # It starts while javac works.
        harness = jdk.start_harness(classes, work, write_end, junit=any(kind == "suite" for kind, _ in runs))
        os.close(write_end)

        compiled = _compiler.compile(self.tests, self.code, [name for _, name in runs], self.payload["asked_for"])
        if not self._may_run(compiled):
            return
        self.report({"expect": list(self.payload["inputs"])})
        assert harness.stdin
        with suppress(BrokenPipeError), harness.stdin as job:
            job.write(b"".join(compiled.classes) + wire.pack("run", *(word for entry in runs for word in entry)))
        with os.fdopen(read_end, "rb") as events:
            while "done" not in self.seen and (message := wire.read(events)):
                self._handle_event(*wire.texts(message))
        if "done" not in self.seen:
            self._report_early_exit(harness.wait())
        self._conclude(compiled.findings)

    def _may_run(self, compiled: CompileResult) -> bool:
        if crash := compiled.findings.get("crash"):
            self._report_unverified("internal_error", f"javac failed: {crash}")
        elif compiled.errors:
            errors = sorted(compiled.errors, key=lambda error: error.file in self.tests)
            unverified = compile_errors.unverified_reason(
                errors,
                self.tests,
                lambda: _compiler.compile(self.tests, {}).errors,
                self.payload["from_prompt"],
                _compiler.release,
            )
            if unverified:
                self._report_unverified(*unverified)
            else:
                self.report({"failure": "compile", "reason": compile_errors.describe(errors, self.tests | self.code)})
        elif tampering := compiled.findings.get("tampered"):
            self.report({"failure": "tampered", "reason": tampering})
        else:
            return True
        return False

    def _handle_event(self, kind: str, subject: str = "", *details: str) -> None:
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
            failure = TestFailure(details, self.tests, self.code)
            self.unverified_reason = self.unverified_reason or failure.unverified_reason(self.payload["from_prompt"])
            self.report({"result": {"id": subject, "outcome": kind, **failure.result()}})
        elif kind == "refused":
            self.unverified_reason = self.unverified_reason or ("needs_outside_access", subject)
        elif kind == "tampered":
            self.report({"failure": kind, "reason": subject})
        elif kind == "exit":
            cause = "tampered" if subject == "0" else "runtime"
            self._fail(cause, f"the code ended the JVM with status {subject} before the tests had finished")
        elif kind == "crash":
            self._report_unverified("internal_error", f"the Java harness failed: {subject}")

    def _report_early_exit(self, status: int) -> None:
        if "ready" not in self.seen:
            self._report_unverified("sandbox_unavailable", f"the JVM did not start (status {status})")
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

    def _report_unverified(self, code: str, detail: str) -> None:
        self.report({"unverified": detail, "reason_code": code})

    def _conclude(self, findings: Mapping[str, str]) -> None:
        if "tampered" in self.seen:
            return
        distrust = next(((kind, detail) for kind, detail in findings.items() if kind != "flag"), None)
        if reason := self.unverified_reason if "failed" in self.seen else distrust:
            self._report_unverified(*reason)
        elif "failed" not in self.seen and "flag" in findings:
            self.report({"flag": findings["flag"]})
