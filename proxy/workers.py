"""`serve --workers`: processes that share one port, and the parent that starts them again and stops them."""

import contextlib
import logging
import os
import shutil
import signal
import socket
import sys
import tempfile
import threading
import time
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from passgate.proxy.config_reload import POLL_SECONDS, ConfigSource
from passgate.proxy.server import BACKLOG
from passgate.services import Worker

log = logging.getLogger("passgate")

MIN_LIFE_SECONDS = 5
"""A worker that fails sooner would only fail again."""
_STOPS = {signal.SIGTERM, signal.SIGINT, signal.SIGHUP}
_WAKERS = {signal.SIGCHLD, signal.SIGALRM}


@dataclass(frozen=True)
class Forked:
    worker: Worker
    listeners: list[socket.socket]


def fork(listeners: Sequence[socket.socket], source: ConfigSource | None) -> Forked:
    """Returns in each worker. The parent exits once they all have."""
    count, folder, secret = len(listeners), Path(tempfile.mkdtemp(prefix="passgate-")), os.urandom(32)
    paths = tuple(str(folder / str(number)) for number in range(count))
    # The parent keeps them all, so that connections wait for a worker that is being replaced.
    sockets = [[shared, _listen_privately(path)] for shared, path in zip(listeners, paths, strict=True)]
    orphaned, alive = os.pipe()
    stops = {each for each in _STOPS if signal.getsignal(each) != signal.SIG_IGN}
    signal.pthread_sigmask(signal.SIG_BLOCK, {*stops, *_WAKERS})
    # Python 3.11's sigtimedwait returns garbage after Ctrl-Z. A fork does not inherit the timer.
    signal.setitimer(signal.ITIMER_REAL, POLL_SECONDS, POLL_SECONDS)
    parent = _Parent([each for pair in sockets for each in pair], stops)
    for number in parent.vacancies(count, source):
        if pid := os.fork():
            parent.workers[pid] = number, time.monotonic()
            continue
        os.setpgid(0, 0)  # a terminal's Ctrl-C comes through the parent, and so only once
        os.close(alive)
        for other in (each for each in parent.sockets if each not in sockets[number]):
            other.close()
        signal.pthread_sigmask(signal.SIG_UNBLOCK, {*stops, *_WAKERS})
        threading.Thread(target=_stop_if_orphaned, args=(orphaned,), daemon=True).start()
        return Forked(Worker(number=number, sockets=paths, secret=secret), sockets[number])
    signal.setitimer(signal.ITIMER_REAL, 0)
    shutil.rmtree(folder, ignore_errors=True)
    sys.exit(parent.status)


class _Parent:
    def __init__(self, sockets: Sequence[socket.socket], stops: set[signal.Signals]) -> None:
        self.sockets = sockets
        self.workers: dict[int, tuple[int, float]] = {}
        """By process id, each one's number and start."""
        self.status = 0
        self._stops = stops
        self._is_stopping = False

    def vacancies(self, count: int, source: ConfigSource | None) -> Iterator[int]:
        """The number of each worker to start, until all have stopped for good."""
        yield from range(count)
        while self.workers:
            received = signal.sigwait({*self._stops, *_WAKERS})
            if received not in _WAKERS:
                self._stop(received)
            elif source and received == signal.SIGALRM:
                source.keep_up()
            for pid in list(self.workers):
                if (ended := os.waitpid(pid, os.WNOHANG))[0]:
                    yield from self._after_exit(*self.workers.pop(pid), os.waitstatus_to_exitcode(ended[1]))

    def _after_exit(self, number: int, began: float, status: int) -> list[int]:
        if self._is_stopping:
            return []
        if status > 0 and time.monotonic() - began < MIN_LIFE_SECONDS:
            log.error("worker %d could not start, so the others are stopped", number)
            self.status = status
            self._stop(signal.SIGTERM)
            return []
        log.error("worker %d ended with status %d, and is replaced", number, status)
        return [number]

    def _stop(self, received: int) -> None:
        self._is_stopping = True
        for each in self.sockets:
            each.close()
        for pid in self.workers:
            with contextlib.suppress(ProcessLookupError):
                os.kill(pid, received)


def spread(listener: socket.socket, count: int) -> list[socket.socket]:
    """The kernel deals connections out among these. On one socket, the worker that woke first would take them all."""
    address, family = listener.getsockname(), listener.family
    listener.close()  # it has shown that the port is not another program's
    return [socket.create_server(address, family=family, backlog=BACKLOG, reuse_port=True) for _ in range(count)]


def _listen_privately(path: str) -> socket.socket:
    return socket.create_server(path, family=socket.AF_UNIX, backlog=BACKLOG)


def _stop_if_orphaned(pipe: int) -> None:
    os.read(pipe, 1)
    os.kill(os.getpid(), signal.SIGTERM)
