"""Reruns the tests and the candidate in one process, with no bridge to blame.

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

from passgate.plugins.languages.python.box import candidate_peer, leetcode
from passgate.plugins.languages.python.box.candidate_loader import Frameworks, Loader
from passgate.plugins.languages.python.box.errors import CANDIDATE_FILE, Halt, format_frames, truncate
from passgate.plugins.languages.python.box.inventory import Inventory
from passgate.plugins.languages.python.box.judge_peer import Call
from passgate.plugins.languages.python.box.scope import CandidateModule
from passgate.plugins.languages.python.box.session import Session
from passgate.plugins.languages.python.box.suites import run_suite

FAILURES = ("compile", "runtime", "wrong_answer", "memory", "tampered")
FIELDS = ("id", "input", "expected", "actual", "trace")


class Rerun(NamedTuple):
    kind: str
    """`passed`, `unverified`, `no_answer`, or a failure."""
    reason: str = ""
    code: str = ""
    result: Mapping[str, str] | None = None
    """The first test that failed."""


class SameProcess(Loader):
    halt: Halt | None = None
    last_call: Call | None = None

    def import_file(self, module: str) -> Any:
        return importlib.import_module(module)

    def supply_implicit_names(self, code: str) -> None:
        leetcode.supply_implicit_names(code)

    def solve(self, plan: str) -> Any:
        return leetcode.perform(plan)

    def trace_of(self, error: BaseException) -> str | None:
        return format_frames(error, self.sources) or None


def _run(payload: Mapping[str, Any], inventory: Inventory) -> Rerun:
    os.chdir(tempfile.mkdtemp(prefix="again"))
    Path(CANDIDATE_FILE).write_text(payload["code"], errors="replace")
    sys.meta_path.append(PathFinder)
    for name in [name for name, module in sys.modules.items() if isinstance(module, CandidateModule)]:
        del sys.modules[name]
    frameworks = Frameworks()
    session = Session(payload, inventory, SameProcess(), lambda event: None)
    try:
        session.run(run_suite)
    except Halt as halt:
        return Rerun(halt.kind, halt.reason, halt.code)
    if session.failures:
        first = session.failures[0]
        return Rerun(str(first["failure"]), result={name: text for name, text in first.items() if text})
    if not inventory.patches and (patched := frameworks.patched()):
        return Rerun("tampered", patched)
    return (
        Rerun("unverified", inconclusive.reason, inconclusive.code)
        if (inconclusive := session.inconclusive)
        else Rerun("passed")
    )


def rerun_in_same_process(payload: Mapping[str, Any], inventory: Inventory, seconds: float | None) -> Rerun:
    def main(_: int, outgoing: int) -> None:
        os.write(outgoing, json.dumps(_run(payload, inventory)).encode())

    pid, incoming, _ = candidate_peer.spawn(main)
    answer = os.read(incoming, 2**16) if select.select([incoming], [], [], seconds)[0] else b""
    candidate_peer.kill(pid)
    try:
        kind, reason, code, result = json.loads(answer)
        if kind not in (*FAILURES, "passed", "unverified"):
            return Rerun("no_answer")
        fields = result and {name: truncate(result[name], 2000) for name in FIELDS if name in result}
        return Rerun(kind, truncate(reason), truncate(code), fields if fields and "id" in fields else None)
    except (ValueError, TypeError, AttributeError, RecursionError):
        return Rerun("no_answer")
