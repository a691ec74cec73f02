"""The entry module: one job, from its payload to its verdict."""

import gc
import importlib
import os
import signal
import sys
import threading
import time
from collections.abc import Mapping
from contextlib import suppress
from pathlib import PurePosixPath
from typing import Any

from passgate.plugins.languages.python.box import child, programs, suites
from passgate.plugins.languages.python.box.faults import TRACE, Halt, Report
from passgate.plugins.languages.python.box.guard import Guard
from passgate.plugins.languages.python.box.hardcoded import is_hardcoded
from passgate.plugins.languages.python.box.import_guard import seal_imports
from passgate.plugins.languages.python.box.inventory import Survey
from passgate.plugins.languages.python.box.same_process import Opinion, second_opinion
from passgate.plugins.languages.python.box.session import Session

COMMON_MODULES = "bisect collections dataclasses functools heapq itertools math re string typing unittest"
ONE_THREAD = ("OPENBLAS_NUM_THREADS", "OMP_NUM_THREADS", "MKL_NUM_THREADS")
RUNNER_HOOKS = frozenset({"conftest.py", "sitecustomize.py", "usercustomize.py", "pytest.ini", ".pytest.ini"})
SHARED_CONFIGS = frozenset({"pyproject.toml", "pytest.toml", "setup.cfg", "tox.ini"})
DEFAULT_TIMEOUT = 10.0
# The share of the time limit after which a run that the bridge may be holding up is tried without it.
PATIENCE = 0.4

# Python rewrites a function's code after its eighth call, which copies more pages, so there are more cases than that.
REHEARSAL = {
    "code": "def f(xs):\n    n = 0\n    for x in xs:\n        n += x == 1\n    return n\n",
    "files": {},
    "context": "",
    "cases": [
        {"id": f"rehearsal {n}", "kind": "assert", "code": f"assert f([1, 2.5, {-n}]) == 1", "expected": None}
        for n in range(9)
    ],
}

_waiting: list["OtherProcess"] = []
"""In a judge: the candidate's process, forked before the tests arrived so that its memory cannot hold them."""


class OtherProcess(Guard):
    def load(self, code: str, files: dict[str, str], classes: list[str]) -> tuple[Any, ...]:
        plain = (code, tuple(files.items()), tuple(classes), os.getcwd())  # noqa: PTH109
        return tuple(self.ask("load", *plain))

    def import_file(self, module: str) -> Any:
        return self.ask("import", module)

    def supply(self, code: str) -> None:
        self.ask("supply", code)

    def solve(self, plan: str) -> Any:
        return self.ask("perform", plan)

    def trace_of(self, error: BaseException) -> str | None:
        return getattr(error, TRACE, None)


def warm() -> None:
    os.environ.update(dict.fromkeys(ONE_THREAD, "1"))
    sys.dont_write_bytecode = True
    seal_imports()
    for name in COMMON_MODULES.split():
        importlib.import_module(name)
    suites.warm()
    gc.collect()
    gc.freeze()
    supervisor = os.getpid()

    def fork_candidate() -> None:
        if os.getppid() == supervisor and not _waiting:
            _waiting.append(OtherProcess(*child.spawn(child.main)))
            rehearse()

    os.register_at_fork(after_in_child=fork_candidate)


def rehearse() -> None:
    """Most of a small job's time goes on copying pages after the fork. Do that while there is no job."""
    Job(REHEARSAL, lambda event: None).judge()
    _waiting[0].calls.clear()


def check_files(files: Mapping[str, str]) -> None:
    for name, text in files.items():
        path = PurePosixPath(name)
        if path.is_absolute() or ".." in path.parts or not path.parts or "\0" in name:
            raise Halt("unverified", f"the reply names a file outside the project: {name}")
        configures = path.name in SHARED_CONFIGS and "addopts" in text
        if configures or path.name in RUNNER_HOOKS or path.suffix == ".pth":
            raise Halt("tampered", f"the reply includes {name}, which changes how tests are run")


def watch(bridge: Guard, survey: Survey, patience: float) -> None:
    """Give up on the bridge if the run is slow and the bridge may be why."""

    def on_alarm(*_: object) -> None:
        entangled = bridge.objects.lent or threading.active_count() > 1 or survey.patches
        if entangled or bridge.overhead > patience / 2:
            halt = bridge.stop("bridge", "the tests are slow or stuck when run apart from the code")
            signal.setitimer(signal.ITIMER_REAL, 0)
            child.kill(bridge.pid)
            raise halt

    signal.signal(signal.SIGALRM, on_alarm)
    signal.setitimer(signal.ITIMER_REAL, patience, patience / 4)


def run(payload: Mapping[str, Any], report: Report) -> None:
    # A candidate could interrupt a test that expects an exception.
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    try:
        if not _waiting or _waiting[0].halt:
            raise Halt("unverified", "the process for the code could not be started")
        check_files(payload["files"])
        if "runs" in payload:
            programs.judge(payload, report)
        else:
            Job(payload, report).judge()
    except Halt as halt:
        if halt.kind == "unverified":
            report({"unverified": halt.reason})
        else:
            report({"failure": halt.kind, "reason": halt.reason})


class Job:
    def __init__(self, payload: Mapping[str, Any], report: Report) -> None:
        self.payload, self.report = payload, report
        self.patience = PATIENCE * payload.get("timeout", DEFAULT_TIMEOUT)
        self.began = time.monotonic()
        self.survey = Survey(payload["cases"])
        self.bridge = _waiting[0]
        self.session = Session(payload, self.survey, self.bridge, report)
        self.ambient = self.survey.is_ambient(sys.stdlib_module_names)

    def judge(self) -> None:
        session, bridge = self.session, self.bridge
        halt = self._run_apart()
        if halt and halt.kind == "bridge":
            self._run_together(halt.reason)
        elif halt or session.failures:
            self._settle_failure(halt)
        elif doubt := session.doubt or bridge.doubt:
            raise Halt("unverified", doubt)
        else:
            with suppress(Halt, RecursionError):
                sources = [text for path, text in self.payload["files"].items() if path.endswith(".py")]
                if any(is_hardcoded(code, bridge.calls + session.calls) for code in [self.payload["code"], *sources]):
                    self.report({"flag": "hardcoded"})
            if bridge.shared or self.survey.patches:
                self._confirm_pass()

    def _run_apart(self) -> Halt | None:
        if name := self.survey.runs_code:
            return Halt("bridge", f"the tests use {name}, which could run the code's output as their own")
        if self.ambient:
            self.bridge.follow_surroundings()
        watch(self.bridge, self.survey, self.patience)
        try:
            self.session.run(suites.run_suite)
        except Halt as halt:
            return halt
        finally:
            signal.setitimer(signal.ITIMER_REAL, 0)
        return None

    def _ask_again(self, hurried: bool = True) -> Opinion:
        child.kill(self.bridge.pid)
        self.bridge.stop("runtime", "the run is over")
        spent = time.monotonic() - self.began
        if hurried and spent > self.patience:
            return Opinion("silent")
        seconds = min(2 * spent + 1, self.patience) if hurried else None
        return second_opinion(self.payload, self.survey, seconds)

    def _fail(self, opinion: Opinion) -> None:
        if not opinion.result:
            raise Halt(opinion.kind, opinion.reason)
        self.report({"result": {**opinion.result, "outcome": "failed", "failure": opinion.kind}})

    def _run_together(self, why: str) -> None:
        opinion = self._ask_again(hurried=False)
        if opinion.kind == "passed":
            raise Halt("unverified", f"the tests pass only in the code's own process, which proves nothing: {why}")
        if opinion.kind == "silent":
            raise Halt("runtime", "the code ended its process before the tests finished")
        self._fail(opinion)

    def _settle_failure(self, halt: Halt | None) -> None:
        """Make sure that it is the code that fails, and not the bridge."""
        bridge = self.bridge
        settled = halt is not None and (bridge.halt is halt or halt.kind not in ("runtime", "wrong_answer"))
        if not settled and (self.ambient or bridge.shared or bridge.objects.is_lossy()):
            opinion = self._ask_again()
            if opinion.kind == "passed":
                raise Halt("unverified", "the tests pass only in the code's own process, which proves nothing")
            if opinion.kind in ("tampered", "unverified"):
                raise Halt(opinion.kind, opinion.reason)
        if halt and halt.kind != "unverified" and self.session.current:
            result = {"id": self.session.current, "outcome": "failed", "failure": halt.kind}
            self.report({"result": result | {"trace": halt.reason}})
        if halt:
            raise halt

    def _confirm_pass(self) -> None:
        """Copies hide aliasing, and a patch may not reach another process: either can pass wrong code."""
        opinion = self._ask_again()
        if opinion.kind in ("wrong_answer", "tampered"):
            self._fail(opinion)
        elif opinion.kind == "runtime":
            error = (opinion.result or {}).get("actual", opinion.reason)
            raise Halt("unverified", f"the tests pass apart from the code, but not in its process: {error}")
