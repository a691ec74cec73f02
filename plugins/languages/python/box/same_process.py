"""A second opinion: the tests and the candidate in one process, with no bridge to blame.

The candidate could forge it, so it may take a verdict to `failed` or `unverified`, and never to `passed`.
"""

import importlib
import json
import os
import select
import sys
import tempfile
from collections.abc import Mapping
from importlib.machinery import PathFinder
from pathlib import Path
from typing import Any, NamedTuple

from passgate.plugins.languages.python.box import child, leetcode
from passgate.plugins.languages.python.box.candidate_loader import Frameworks, Loader
from passgate.plugins.languages.python.box.faults import CANDIDATE_FILE, Halt, frames, trim
from passgate.plugins.languages.python.box.guard import Call
from passgate.plugins.languages.python.box.inventory import Survey
from passgate.plugins.languages.python.box.scope import StandIn
from passgate.plugins.languages.python.box.session import Session
from passgate.plugins.languages.python.box.suites import run_suite

FAILURES = ("compile", "runtime", "wrong_answer", "memory", "tampered")
FIELDS = ("id", "input", "expected", "actual", "trace")


class Opinion(NamedTuple):
    kind: str
    """`passed`, `unverified`, `silent`, or a failure."""
    reason: str = ""
    result: Mapping[str, str] | None = None
    """The first test that failed."""


class SameProcess(Loader):
    halt: Halt | None = None
    last_call: Call | None = None

    def import_file(self, module: str) -> Any:
        return importlib.import_module(module)

    def supply(self, code: str) -> None:
        leetcode.supply(code)

    def solve(self, plan: str) -> Any:
        return leetcode.perform(plan)

    def trace_of(self, error: BaseException) -> str | None:
        return frames(error, self.sources) or None


def _run(payload: Mapping[str, Any], survey: Survey) -> Opinion:
    os.chdir(tempfile.mkdtemp(prefix="again"))
    Path(CANDIDATE_FILE).write_text(payload["code"], errors="replace")
    sys.meta_path.append(PathFinder)
    for name in [name for name, module in sys.modules.items() if isinstance(module, StandIn)]:
        del sys.modules[name]
    frameworks = Frameworks()
    session = Session(payload, survey, SameProcess(), lambda event: None)
    try:
        session.run(run_suite)
    except Halt as halt:
        return Opinion(halt.kind, halt.reason)
    if session.failures:
        first = session.failures[0]
        return Opinion(str(first["failure"]), "", {name: text for name, text in first.items() if text})
    if not survey.patches and (patched := frameworks.patched()):
        return Opinion("tampered", patched)
    return Opinion("unverified", session.doubt) if session.doubt else Opinion("passed")


def second_opinion(payload: Mapping[str, Any], survey: Survey, seconds: float | None) -> Opinion:
    def main(_: int, outgoing: int) -> None:
        os.write(outgoing, json.dumps(_run(payload, survey)).encode())

    pid, incoming, _ = child.spawn(main)
    answer = os.read(incoming, 2**16) if select.select([incoming], [], [], seconds)[0] else b""
    child.kill(pid)
    try:
        kind, reason, result = json.loads(answer)
        if kind not in (*FAILURES, "passed", "unverified"):
            return Opinion("silent")
        fields = result and {name: trim(result[name], 2000) for name in FIELDS if name in result}
        return Opinion(kind, trim(reason), fields if fields and "id" in fields else None)
    except (ValueError, TypeError, AttributeError, RecursionError):
        return Opinion("silent")
