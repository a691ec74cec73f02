"""Runs the agent as if the shell had: it has the terminal, and it decides what a signal means."""

import os
import signal
import subprocess
import sys
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Self

_KEYBOARD_SIGNALS = (signal.SIGINT, signal.SIGQUIT)
_SIGNALS = (*_KEYBOARD_SIGNALS, signal.SIGTERM, signal.SIGHUP)


class AgentProcess:
    """Before the agent, a signal ends the run tidily. After it, one Ctrl-C too many must not cost the summary."""

    def __init__(self) -> None:
        self._agent: subprocess.Popen[bytes] | None = None
        self._pending_signals: list[int] | None = None

    def __enter__(self) -> Self:
        handled = [number for number in _SIGNALS if signal.getsignal(number) != signal.SIG_IGN]  # as under nohup
        self._handlers = {number: signal.signal(number, self._on_signal) for number in handled}
        return self

    def __exit__(self, *_: object) -> None:
        for number, handler in self._handlers.items():
            signal.signal(number, handler)

    def run(self, command: Sequence[str], environment: Mapping[str, str], *, stdout_to_stderr: bool) -> int:
        """The agent's exit status, as a shell would give it."""
        self._pending_signals = []
        stdout = 2 if stdout_to_stderr else None
        self._agent = subprocess.Popen(command, env=environment, stdout=stdout, close_fds=False)
        for number in self._pending_signals:
            self._agent.send_signal(number)
        status = self._agent.wait()
        return status if status >= 0 else 128 - status

    def _on_signal(self, number: int, _frame: object) -> None:
        if self._pending_signals is None:
            sys.exit(128 + number)
        if self._agent is None:
            self._pending_signals.append(number)
        elif not (number in _KEYBOARD_SIGNALS and _is_in_foreground()):  # a second Ctrl-C would make an agent quit
            self._agent.send_signal(number)


def _is_in_foreground() -> bool:
    """If so, the terminal sends the signals of its keys to the agent as well."""
    try:
        with Path("/dev/tty").open("rb", buffering=0) as terminal:
            return os.tcgetpgrp(terminal.fileno()) == os.getpgrp()
    except OSError:
        return False
