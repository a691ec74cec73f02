"""Rows wait in files until the database has them. Appending takes microseconds, and outlives `kill -9`."""

import fcntl
import json
import logging
import os
import secrets
import time
from collections.abc import Iterator, Mapping, Sequence
from datetime import UTC, datetime
from itertools import islice
from pathlib import Path
from typing import IO, Any

from sqlalchemy import Column, Connection, Engine, update

from passgate.ledger import settling
from passgate.ledger.database import insert, spool_of, take_turn
from passgate.ledger.tables import TABLES, Row

log = logging.getLogger("passgate")

BATCH = 500

Entry = Mapping[str, Sequence[Mapping[str, Any]]]
"""Rows by table name, stored all together or not at all. Times are seconds since the epoch.

Under `verdicts` stand changes to a request that was stored earlier."""


class Segment:
    """A file of entries, locked for as long as its writer may add to it."""

    def __init__(self, folder: Path) -> None:
        folder.mkdir(parents=True, exist_ok=True, mode=0o700)
        path = folder / f"{time.time_ns()}-{secrets.token_hex(4)}.new"
        self._file = path.open("xb", buffering=0)
        fcntl.flock(self._file, fcntl.LOCK_EX)
        path.rename(path.with_suffix(".jsonl"))  # only now may a drain see it

    def append(self, entry: Entry) -> None:
        line = json.dumps(entry).encode() + b"\n"
        if self._file.write(line) != len(line):
            raise OSError("the disk is full")

    def close(self) -> None:
        os.fsync(self._file.fileno())
        self._file.close()


def drain(engine: Engine) -> None:
    """Copy every spooled entry in, by id, so that doing it twice does no harm."""
    for path in sorted(spool_of(engine.url).glob("*.jsonl")):
        try:
            file = path.open("rb")
        except FileNotFoundError:
            continue  # another process has drained it
        with file:
            finished = is_abandoned(file)
            entries = _entries(file)
            while batch := list(islice(entries, BATCH)):
                with engine.begin() as connection:
                    store(connection, batch)
            if finished:
                path.unlink(missing_ok=True)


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
            log.error("a damaged line in %s was left out of the ledger: %r", file.name, line[:200])


def store(connection: Connection, entries: Sequence[Entry]) -> None:
    take_turn(connection, "rows")
    now = time.time()
    for table in Row.metadata.sorted_tables:
        names = table.columns.keys()
        rows = [{"recorded_at": now, **row} for entry in entries for row in entry.get(table.name, ())]
        if rows:
            values = [{name: _storable(name, row.get(name)) for name in names} for row in rows]
            connection.execute(insert(connection, table).on_conflict_do_nothing(), values)
    for late in (late for entry in entries for late in entry.get("verdicts", ())):
        _revise(connection, TABLES["requests"].c.id, late["id"], late["request"])
        _revise(connection, TABLES["attempts"].c.request_id, late["id"], late["attempt"])
    settling.apply(connection)


def _revise(connection: Connection, column: Column[Any], request_id: str, changes: Mapping[str, Any]) -> None:
    values = {name: _storable(name, value) for name, value in changes.items()}
    connection.execute(update(column.table).where(column == request_id).values(values))


def _storable(name: str, value: object) -> object:
    if isinstance(value, str):  # JSON can carry half a surrogate pair and NUL, which databases cannot
        return value.encode(errors="replace").decode().replace("\0", "\ufffd")
    if isinstance(value, float | int) and name.endswith("_at"):
        return datetime.fromtimestamp(value, UTC)
    return value
