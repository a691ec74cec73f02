"""Files' contents on disk, by digest, in a SQLite file that processes can share. This blocks.

Each is encrypted with a key that is derived from its digest, and the digest is not stored (convergent encryption).
So equal contents are kept once, and only whoever has a task's state, which names its baseline, can read them.
"""

import errno
import fcntl
import hashlib
import logging
import shutil
import sqlite3
import threading
import time
from collections.abc import Collection, Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path

from passgate.checks import Unverifiable
from passgate.verify.workspace import encryption

log = logging.getLogger("passgate")

RENEW_SECONDS = 3600
"""Whoever holds on to a content says so this often."""
LIFETIME_SECONDS = 86_400 + 2 * RENEW_SECONDS
MIN_FREE_BYTES = 256 * 2**20
"""The disk's last room is left to the ledger and to the agent."""
BUSY_SECONDS = 5
PAUSE_SECONDS = 30
"""No write is tried for this long after one has failed, as each may wait for another process."""
DELETES_AT_ONCE = 500

# A renewal must not rewrite the content, so they are two tables.
_SCHEMA = """
PRAGMA auto_vacuum=FULL; PRAGMA journal_mode=WAL; PRAGMA synchronous=NORMAL; PRAGMA journal_size_limit=8388608;
CREATE TABLE IF NOT EXISTS blobs (name BLOB PRIMARY KEY, data BLOB NOT NULL);
CREATE TABLE IF NOT EXISTS uses (name BLOB PRIMARY KEY, size INTEGER NOT NULL, used_at REAL NOT NULL) WITHOUT ROWID;
"""
_FAULTS = (OSError, sqlite3.Error)


class _NearlyFull(Exception):
    pass


class BlobStore:
    def __init__(self, folder: Path) -> None:
        """Nothing is made until it is needed."""
        self._file = folder / "snapshots.db"
        self._reader, self._writer = _Database(self._file), _Database(self._file)  # a read waits for no write
        self._retry_at = self._warned_until = 0.0

    def save(self, contents: Mapping[str, bytes]) -> bool:
        """Whether all of them are on disk now."""
        try:
            with self._writing() as database:
                room = shutil.disk_usage(self._file).free - MIN_FREE_BYTES
                for digest, data in contents.items():
                    name, now = _name(digest), time.time()
                    if not database.execute("UPDATE uses SET used_at = ? WHERE name = ?", (now, name)).rowcount:
                        if (room := room - len(data)) < 0:
                            raise _NearlyFull
                        database.execute("INSERT INTO uses VALUES (?, ?, ?)", (name, len(data), now))
                        encrypted = encryption.encrypt(_key(digest), data)
                        database.execute("INSERT INTO blobs VALUES (?, ?)", (name, encrypted))
        except _NearlyFull:  # renewing and collecting go on, since they make the room
            if time.monotonic() >= self._warned_until:
                log.warning("new snapshots stay in memory for now, as the disk of %s is nearly full", self._file)
                self._warned_until = time.monotonic() + PAUSE_SECONDS
            return False
        except _FAULTS:
            return False
        return True

    def renew(self, digests: Collection[str]) -> dict[str, int]:
        """Put off their deletion. Returns the size of each that is here."""
        names, sizes, now = {digest: _name(digest) for digest in digests}, {}, time.time()
        with suppress(*_FAULTS), self._writing() as database:  # a full disk can still be read
            database.executemany("UPDATE uses SET used_at = ? WHERE name = ?", ((now, name) for name in names.values()))
        with suppress(*_FAULTS):
            for digest, name in names.items():
                if row := self._reader.first("SELECT size FROM uses WHERE name = ?", name):
                    sizes[digest] = row[0]
        return sizes

    def read(self, digest: str) -> bytes:
        """Raises Unverifiable."""
        data = None
        with suppress(*_FAULTS):
            row = self._reader.first("SELECT data FROM blobs WHERE name = ?", _name(digest))
            if row and (data := encryption.decrypt(_key(digest), row[0])) is None:
                with self._writing() as database:  # so that it can be saved again
                    _delete(database, [(_name(digest),)])
        if data is None:
            raise Unverifiable(f"a file's copy in {self._file} is gone or damaged", code="workspace_unavailable")
        return data

    def collect(self) -> None:
        """Delete what nobody has saved or renewed for `LIFETIME_SECONDS`."""
        with suppress(*_FAULTS):
            while self._file.exists():
                with self._writing() as database:
                    limits = (time.time() - LIFETIME_SECONDS, DELETES_AT_ONCE)
                    expired = database.execute("SELECT name FROM uses WHERE used_at < ? LIMIT ?", limits).fetchall()
                    _delete(database, expired)
                if not expired:
                    return

    def close(self) -> None:
        self._reader.close()
        self._writer.close()

    @contextmanager
    def _writing(self) -> Iterator[sqlite3.Connection]:
        if time.monotonic() < self._retry_at:
            raise OSError(errno.EAGAIN, "a write has just failed")
        try:
            with self._writer.transaction() as database:
                yield database
        except _FAULTS as error:
            log.warning("new snapshots stay in memory for now, as %s cannot be written: %s", self._file, error)
            self._retry_at = time.monotonic() + PAUSE_SECONDS
            raise


class _Database:
    """One connection, which is opened on first use and serves one thread at a time."""

    def __init__(self, file: Path) -> None:
        self._file = file
        self._lock = threading.Lock()
        self._connection: sqlite3.Connection | None = None

    def first(self, query: str, name: bytes) -> sqlite3.Row | None:
        with self._lock:
            return next(iter(self._open().execute(query, (name,)).fetchall()), None)

    @contextmanager
    def transaction(self) -> Iterator[sqlite3.Connection]:
        with self._lock, self._open() as connection:
            connection.execute("BEGIN IMMEDIATE")
            yield connection

    def close(self) -> None:
        with self._lock:
            if self._connection:
                self._connection.close()
            self._connection = None

    def _open(self) -> sqlite3.Connection:
        if not self._connection:
            self._file.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
            with self._file.with_name(".gitignore").open("a") as ignore:
                fcntl.flock(ignore, fcntl.LOCK_EX)  # a change of journal mode does not wait for another process
                if not self._file.exists():
                    ignore.write("*\n")  # the ledger may lie in a repository, where an agent runs `git add`
                    self._file.touch(mode=0o600)
                connection = sqlite3.connect(self._file, BUSY_SECONDS, isolation_level=None, check_same_thread=False)
                try:
                    connection.executescript(_SCHEMA)
                except sqlite3.Error:
                    connection.close()
                    raise
            self._connection = connection
        return self._connection


def _delete(database: sqlite3.Connection, names: list[tuple[bytes]]) -> None:
    database.executemany("DELETE FROM blobs WHERE name = ?", names)
    database.executemany("DELETE FROM uses WHERE name = ?", names)


def _name(digest: str) -> bytes:
    return hashlib.sha256(f"name {digest}".encode()).digest()[:16]


def _key(digest: str) -> bytes:
    return hashlib.sha256(f"key {digest}".encode()).digest()
