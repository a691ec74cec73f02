"""Rows wait in files until the database has them. Appending takes microseconds, and outlives `kill -9`."""

import fcntl
import hashlib
import json
import logging
import os
import secrets
import time
from collections.abc import Collection, Iterator, Sequence
from contextlib import suppress
from itertools import islice
from pathlib import Path
from typing import IO

import msgspec
from sqlalchemy import Connection, Engine
from sqlalchemy.exc import DataError, DBAPIError, IntegrityError, ProgrammingError, StatementError

from passgate.ledger.database import error_summary, spool_of
from passgate.ledger.inserts import Entry as Entry
from passgate.ledger.inserts import store as store

log = logging.getLogger("passgate")

BATCH = 500
SPARE_LOCKED_SECONDS = 60
"""By then, a spare's maker has locked it."""
_MALFORMED_ENTRY_ERRORS = (
    StatementError,
    ArithmeticError,
    AttributeError,
    LookupError,
    RecursionError,
    TypeError,
    ValueError,
)


class Segment:
    """A file of entries, locked for as long as its writer may add to it."""

    def __init__(self, folder: Path) -> None:
        folder.mkdir(parents=True, exist_ok=True, mode=0o700)
        self._folder, self._id = folder, secrets.token_hex(8)
        self._name = f"{folder}/{self._id}.spare"
        self._file = self.path.open("xb", buffering=0)
        fcntl.flock(self._file, fcntl.LOCK_EX)
        self.size = 0

    @property
    def path(self) -> Path:
        return Path(self._name)

    def append(self, entry: Entry) -> None:
        line = _line(entry)
        if not self.size:  # only now may a drain see it
            os.rename(self._name, name := f"{self._folder}/{time.time_ns()}-{self._id}.jsonl")  # noqa: PTH104
            self._name = name
        if self._file.write(line) != len(line):
            raise OSError("the disk is full")
        self.size += len(line)

    def sync(self) -> None:
        os.fsync(self._file.fileno())

    def close(self) -> None:
        with self._file:
            if not self.size:
                self.path.unlink(missing_ok=True)


def remove_spares(folder: Path) -> None:
    """Those that killed processes left. They are empty."""
    for path in folder.glob("*.spare"):
        with suppress(OSError), path.open("rb") as file:
            if time.time() - path.stat().st_mtime > SPARE_LOCKED_SECONDS and is_abandoned(file):
                path.unlink()


def drain(engine: Engine, only_live: Collection[Path] | None = None) -> None:
    """Copy spooled entries in, by id, so that doing it twice does no harm.

    A writer names its own segments in `only_live`, and leaves those of other running processes to them.
    """
    folder = spool_of(engine.url)
    if paths := sorted(folder.glob("*.jsonl")):
        with engine.connect() as connection:  # first, so that nothing is read while the database is unavailable
            for path in paths:
                _drain_file(connection, path, only_live is None or path in only_live)


def store_all(engine: Engine, entries: Sequence[Entry]) -> None:
    """For entries that the spool could not take."""
    with engine.connect() as connection:
        _store_in_batches(connection, (json.loads(_line(entry)) for entry in entries), spool_of(engine.url))


def pin_recorded_at(path: Path) -> None:
    """Write the present time into a file's rows, so that they are the same in every database that it is drained to."""
    now, draft, is_changed = time.time(), path.with_suffix(".new"), False
    try:
        with path.open("rb") as file, draft.open("wb") as out:
            if not is_abandoned(file):
                return
            for line in file:
                pinned = _pinned(line, now)
                is_changed |= pinned != line
                out.write(pinned)
            out.flush()
            os.fsync(out.fileno())
            found = os.fstat(file.fileno())
            os.fchmod(out.fileno(), found.st_mode)
            os.fchown(out.fileno(), found.st_uid, found.st_gid)
        if is_changed:
            draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)


def _pinned(line: bytes, now: float) -> bytes:
    with suppress(*_MALFORMED_ENTRY_ERRORS):
        entry = json.loads(line)
        if line.endswith(b"\n") and entry["requests"]:
            return _line(entry | {"requests": [{"recorded_at": now} | row for row in entry["requests"]]})
    return line


def _line(entry: Entry) -> bytes:
    try:
        return msgspec.json.encode(entry) + b"\n"
    except (TypeError, UnicodeError):  # a plugin's odd value must not hold up every later row
        return json.dumps(entry, default=str).encode() + b"\n"


def _store_in_batches(connection: Connection, entries: Iterator[Entry], folder: Path) -> None:
    while batch := list(islice(entries, BATCH)):
        _store_or_bisect(connection, batch, folder)


def _drain_file(connection: Connection, path: Path, even_if_live: bool) -> None:
    try:
        file = path.open("rb")
    except FileNotFoundError:
        return  # another process has drained it
    with file:
        finished = is_abandoned(file)
        if finished or even_if_live:
            _store_in_batches(connection, _entries(file), path.parent)
        if finished:
            path.unlink(missing_ok=True)


def _store_or_bisect(connection: Connection, batch: Sequence[Entry], folder: Path) -> None:
    try:
        with connection.begin():
            store(connection, batch)
    except _MALFORMED_ENTRY_ERRORS as error:
        if not _is_bad_data(error):
            raise
        if len(batch) == 1:
            _quarantine(batch[0], folder / "refused", error)
        else:
            _store_or_bisect(connection, batch[: len(batch) // 2], folder)
            _store_or_bisect(connection, batch[len(batch) // 2 :], folder)


def _is_bad_data(error: Exception) -> bool:
    """A missing table or privilege is not: those rows must go on waiting."""
    if not isinstance(error, DBAPIError) or isinstance(error, DataError | IntegrityError):
        return True
    state = getattr(error.orig, "sqlstate", None)
    if state is None:
        return isinstance(error, ProgrammingError)  # the driver could not bind a value
    return state in ("42804", "42846", "54000", "54001")  # of the wrong type, too large to index, or too deep


def _quarantine(entry: Entry, folder: Path, error: Exception) -> None:
    line = _line(entry)
    folder.mkdir(exist_ok=True)
    path = folder / f"{hashlib.sha256(line).hexdigest()[:16]}.jsonl"
    path.write_bytes(line)
    log.error("the ledger refused an entry, which is kept in %s: %s", path, error_summary(error))


def is_abandoned(file: IO[bytes]) -> bool:
    try:
        fcntl.flock(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    return True


def _entries(file: IO[bytes]) -> Iterator[Entry]:
    for line in file:
        if not line.endswith(b"\n"):
            return  # still being written, or its writer died before it could send the reply
        try:
            yield json.loads(line)
        except ValueError:
            log.error("a damaged line in %s was left out of the ledger", file.name)
