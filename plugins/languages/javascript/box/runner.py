"""The entry module: starts node for the tests and node for the code, and passes on what the first one says."""

import fcntl
import json
import os
import re
import shutil
import signal
import socket
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

Event = dict[str, Any]
Report = Callable[[Event], None]

PROGRAM = ""
"""The scripts of this folder as one text. job.py fills it in."""

FLAGS = ("--no-warnings", "--stack-size=2000")
PARSER = ("--expose-internals",)  # for the copy of acorn in node, which knows the same syntax as that node
HARDENED = ("--frozen-intrinsics", "--disallow-code-generation-from-strings", "--inspect-publish-uid=stderr")
PACKAGES = "/usr/share/nodejs:/usr/lib/nodejs:/usr/local/lib/node_modules:/usr/lib/node_modules"
OUT_OF_HEAP = (-signal.SIGABRT, -signal.SIGTRAP, -signal.SIGILL)

_prestarted: list[tuple["TestProcess", int]] = []
"""In a judge: both processes, started before the job arrived."""


def warm() -> None:
    if not shutil.which("node"):
        raise RuntimeError("node is not installed")
    supervisor = os.getpid()

    def start_ahead() -> None:
        if os.getppid() == supervisor:
            (data, their_data), (wakeup, their_wakeup) = socket.socketpair(), socket.socketpair()
            with data, their_data, wakeup, their_wakeup:
                tests = TestProcess("tests", (*PARSER, *HARDENED), data, wakeup)
                _prestarted.append((tests, _start_node("code", (), their_data, their_wakeup)))

    os.register_at_fork(after_in_child=start_ahead)


def _start_node(role: str, flags: tuple[str, ...], *sockets: socket.socket) -> int:
    """Start node with these sockets as descriptors 3 and up."""
    command = [os.path.realpath(shutil.which("node") or "node"), *FLAGS, *flags, "-e", PROGRAM, role]
    variables = {**os.environ, "NODE_PATH": PACKAGES}
    descriptors = [fcntl.fcntl(each, fcntl.F_DUPFD_CLOEXEC, 16) for each in sockets]
    moves = [(os.POSIX_SPAWN_DUP2, descriptor, number) for number, descriptor in enumerate(descriptors, 3)]
    if role == "tests":
        variables["HOME"] = "/nonexistent"  # node looks for packages there
        descriptors.append(_unreadable_loader())
        command.insert(0, f"/proc/self/fd/{descriptors[-1]}")
    try:
        return os.posix_spawn(command[0], command, variables, file_actions=moves)
    finally:
        for descriptor in descriptors:
            os.close(descriptor)


def _unreadable_loader() -> int:
    """A copy of ld.so that may only be executed. Linux lets nobody trace what such a file starts: see prctl(2)."""
    loader = re.findall(r"/\S*/ld-[^/\s]+", Path("/proc/self/maps").read_text())[0]
    with os.fdopen(os.memfd_create("loader"), "wb") as copy:
        copy.write(Path(loader).read_bytes())
        os.fchmod(copy.fileno(), 0o111)
        copy.flush()
        return fcntl.fcntl(copy, fcntl.F_DUPFD_CLOEXEC, 16)


class TestProcess:
    """A node that runs the tests. Its last event is `{"end": how, "reason": text, "reason_code": code}`."""

    def __init__(self, role: str, flags: tuple[str, ...], *bridge: socket.socket) -> None:
        self.channel, theirs = socket.socketpair()
        with theirs:
            self.pid = _start_node(role, flags, theirs, *bridge)

    def is_traceable(self) -> bool:
        with suppress(OSError), Path(f"/proc/{self.pid}/mem").open("rb"):
            return True
        return False

    def events(self, payload: Mapping[str, Any]) -> Iterator[Event]:
        with suppress(OSError, ValueError):  # what is missing shows as a missing end
            self.channel.sendall(json.dumps({**payload, "folder": str(Path.cwd())}).encode())
            self.channel.shutdown(socket.SHUT_WR)
            for line in self.channel.makefile("rb"):
                yield json.loads(line)


def _unverified(code: str, reason: str) -> Event:
    return {"unverified": reason, "reason_code": code}


def _stop(pid: int) -> int:
    os.kill(pid, signal.SIGKILL)
    return os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1])


def run(payload: Mapping[str, Any], report: Report) -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    tests, code = _prestarted[0]
    if tests.is_traceable():
        report(_unverified("sandbox_unavailable", "this kernel cannot hide the tests' process from the code"))
        return
    end, reason, reason_code, started = "", "", "sandbox_unavailable", False
    for event in tests.events(payload):
        if "end" in event:
            end, reason, reason_code = event["end"], event.get("reason", ""), event.get("reason_code", "")
            break
        started = True
        report(event)
    statuses = _stop(tests.pid), _stop(code)

    if any(status in OUT_OF_HEAP for status in statuses):
        report({"failure": "memory", "reason": "node ran out of memory"})
    elif not end and started:
        report({"failure": "tampered", "reason": "the code killed the process that runs its tests"})
    elif end in ("", "unverified"):
        report(_unverified(reason_code, reason or "node did not start: the tests need version 18.13 or later"))
    elif end in ("compile", "tampered"):
        report({"failure": end, "reason": reason})
    elif end == "bridge":
        _judge_in_same_process(payload, report, reason)
    elif end != "passed":
        if reason:
            report({"failure": end, "reason": reason})
        if _passes_in_same_process(payload):
            report(
                _unverified("ambiguous_tests", "the tests pass only in the code's own process, which proves nothing")
            )


def _passes_in_same_process(payload: Mapping[str, Any]) -> bool:
    """Whether it was the bridge that failed, and not the code."""
    for event in TestProcess("both", PARSER).events(payload):
        if "end" in event or event.get("result", {}).get("outcome") == "failed":
            return event.get("end") == "passed"
    return False


def _judge_in_same_process(payload: Mapping[str, Any], report: Report, why: str) -> None:
    """The code could forge this run, so it can only fail."""
    results = [event["result"] for event in TestProcess("both", PARSER).events(payload) if "result" in event]
    wrong = [result for result in results if result.get("failure") == "wrong_answer"]
    for result in wrong:
        report({"result": result | {"outcome": "failed"}})
    if not wrong:
        report(_unverified("ambiguous_tests", f"the tests cannot be run apart from the code: {why}"))
