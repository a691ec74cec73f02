"""Runs the agent as if the shell had: it has the terminal, and it decides what a signal means."""

import os
import signal
import subprocess
import sys
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager
from pathlib import Path

_FROM_KEYS = (signal.SIGINT, signal.SIGQUIT)
_SIGNALS = (*_FROM_KEYS, signal.SIGTERM, signal.SIGHUP)


def stoppable() -> AbstractContextManager[None]:
    """Before and after the agent, a signal ends the run by an exception, so that it cleans up."""
    return _handling(lambda number: sys.exit(128 + number))


def run(command: Sequence[str], environment: Mapping[str, str], *, stdout_to_stderr: bool) -> int:
    """The agent's exit status, as a shell would give it."""
    agent: subprocess.Popen[bytes] | None = None
    early: list[int] = []

    def pass_on(number: int) -> None:
        if agent is None:
            early.append(number)
        elif not (number in _FROM_KEYS and _has_the_terminal()):  # a second Ctrl-C would make an agent quit
            agent.send_signal(number)

    with _handling(pass_on):
        agent = subprocess.Popen(command, env=environment, stdout=2 if stdout_to_stderr else None, close_fds=False)
        for number in early:
            agent.send_signal(number)
        status = agent.wait()
    return status if status >= 0 else 128 - status


def _has_the_terminal() -> bool:
    """If so, the terminal sends the signals of its keys to the agent as well."""
    try:
        with Path("/dev/tty").open("rb", buffering=0) as terminal:
            return os.tcgetpgrp(terminal.fileno()) == os.getpgrp()
    except OSError:
        return False


@contextmanager
def _handling(handle: Callable[[int], None]) -> Iterator[None]:
    heeded = [number for number in _SIGNALS if signal.getsignal(number) != signal.SIG_IGN]  # as under nohup
    before = {number: signal.signal(number, lambda caught, _: handle(caught)) for number in heeded}
    try:
        yield
    finally:
        for number, handler in before.items():
            signal.signal(number, handler)
