"""The processes that share a ledger and a meter tell each other of their calls, through a folder.

Each keeps a file of its recent spans, locked for as long as it lives. All attribute the same energy, and only the
one that holds the writer's lock writes it to the ledger, so that no joule is written twice.
"""

import fcntl
import json
import os
import secrets
import time
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field, replace
from pathlib import Path

from passgate.ledger.spool import is_abandoned
from passgate.metering.energy.spans import Span


@dataclass
class _Peer:
    text: bytes = b""
    open_spans: dict[tuple[str, int], Span] = field(default_factory=dict)


class Peers:
    def __init__(self, folder: Path) -> None:
        folder.mkdir(parents=True, exist_ok=True)
        self._folder = folder
        self._writer_lock = (folder / "pen").open("a+b", buffering=0)
        self._is_writer = False
        unseen = folder / f"{time.monotonic_ns():020}-{secrets.token_hex(4)}.new"
        self._file = unseen.open("xb", buffering=0)
        fcntl.flock(self._file, fcntl.LOCK_EX)
        self._path = unseen.rename(unseen.with_suffix(".spans"))
        self._peers: dict[str, _Peer] = {}

    def __len__(self) -> int:
        return len(self._peers)

    def is_writer(self) -> bool:
        """The oldest takes over: a newcomer has seen neither the idle power nor the start of the calls under way."""
        if not self._is_writer and all(name > self._path.name for name in self._peers):
            try:
                fcntl.flock(self._writer_lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except BlockingIOError:
                return False
            self._is_writer = True
        return self._is_writer

    @property
    def written_to(self) -> float:
        """Up to when the device's energy is in the ledger. The next writer goes on from there."""
        return float(os.pread(self._writer_lock.fileno(), 64, 0) or 0)

    @written_to.setter
    def written_to(self, moment: float) -> None:
        self._writer_lock.truncate(0)
        self._writer_lock.write(repr(moment).encode())

    def publish(self, spans: Iterable[Span]) -> None:
        text = json.dumps([vars(span) for span in spans]).encode()
        os.pwrite(self._file.fileno(), text, 0)
        self._file.truncate(len(text))

    def updates(self, now: float) -> Iterator[Span]:
        """The spans in every file that has changed, and those that a dead process left open."""
        names = {name for name in os.listdir(self._folder) if name.endswith(".spans")} - {self._path.name}  # noqa: PTH208
        for name in names | self._peers.keys():
            peer = self._peers.setdefault(name, _Peer())
            text, alive = self._read(self._folder / name)
            if alive and text == peer.text:
                continue
            try:
                spans = [Span(**fields) for fields in json.loads(text or b"[]")]
            except (ValueError, TypeError):
                if alive:
                    continue  # it is being written
                spans = []
            published = {span.key: span for span in spans if alive or span.end is not None}
            yield from published.values()
            yield from (
                replace(span, end=now, fate="lost") for key, span in peer.open_spans.items() if key not in published
            )
            peer.text, peer.open_spans = text, {key: span for key, span in published.items() if span.end is None}
            if not alive:
                del self._peers[name]
                (self._folder / name).unlink(missing_ok=True)

    def _read(self, path: Path) -> tuple[bytes, bool]:
        try:
            with path.open("rb", buffering=0) as file:
                alive = not is_abandoned(file)
                return file.read(), alive
        except FileNotFoundError:
            return b"", False

    def close(self) -> None:
        self._path.unlink(missing_ok=True)
        self._file.close()
        self._writer_lock.close()
