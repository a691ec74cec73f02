"""Spools each entry at once, and drains the spool into the database on a thread."""

import asyncio
import contextlib
import logging
import threading
import time
from collections import deque

from sqlalchemy.exc import SQLAlchemyError

from passgate.ledger import task_store
from passgate.ledger.database import connect, error_summary, spool_of
from passgate.ledger.spool import Entry, Segment, drain, remove_spares, store_all

log = logging.getLogger("passgate")

BATCHING_SECONDS = 0.05
RETRY_SECONDS = 2.0
ROLLUP_SECONDS = 2.0
CLOSE_TIMEOUT_SECONDS = 15
MAX_UNWRITTEN = 10_000
MAX_SEGMENT_BYTES = 8 * 2**20


class Writer:
    def __init__(self, url: str) -> None:
        self.engine = connect(url, create=True, allow_unavailable=True)
        self._folder = spool_of(url)
        self._segment: Segment | None = None
        self._spare: Segment | None = None
        """Made ahead of time, since a new file would be a large part of a request's time."""
        self._unwritten: deque[Entry] = deque(maxlen=MAX_UNWRITTEN)
        self._lost = 0
        self.is_spooling = True
        """False while the spool takes no entries."""
        self.fault: str | None = None
        """Why rows are waiting, if the last drain failed."""
        self._next_rollup = 0.0
        self._lock = threading.Lock()
        self._written = threading.Event()
        self._closing = threading.Event()
        self._thread = threading.Thread(target=self._drain_loop, name="ledger", daemon=True)

    @property
    def in_memory(self) -> int:
        """The entries that the spool could not take."""
        return len(self._unwritten)

    def start(self) -> None:
        self._written.set()  # an earlier process may have left entries behind
        self._thread.start()

    def write(self, entry: Entry) -> None:
        """A full disk does not cost the client its reply: the entry goes to the database from memory."""
        with self._lock:
            self._lost += len(self._unwritten) == MAX_UNWRITTEN
            self._unwritten.append(entry)
            self._spool()
        try:  # once the reply has gone, or it would wait while the thread wakes
            asyncio.get_running_loop().call_soon(self._written.set)
        except RuntimeError:
            self._written.set()

    def _spool(self) -> None:
        try:
            while self._unwritten:
                if not self._segment:
                    self._segment, self._spare = self._spare or Segment(self._folder), None
                self._segment.append(self._unwritten[0])
                self._unwritten.popleft()
                self.is_spooling = True
        except OSError as error:
            self._segment = None  # it may end in half a line
            if self.is_spooling:
                log.error("the spool cannot be written, so rows wait in memory: %s", error)
            self.is_spooling = False

    def close(self) -> None:
        """A database that hangs does not keep the process: its rows are on disk."""
        self._closing.set()
        self._written.set()
        self._thread.join(CLOSE_TIMEOUT_SECONDS)
        self._lost += len(self._unwritten)
        self._log_losses()
        if self._thread.is_alive() or self.fault:
            log.warning("rows are left in %s, and arrive when passgate next runs with that spool", self._folder)
        self.engine.dispose()

    def _drain_loop(self) -> None:
        remove_spares(self._folder)
        while self._written.wait() and not self._closing.wait(BATCHING_SECONDS):
            self._written.clear()
            if not self._drain():
                self._closing.wait(RETRY_SECONDS)
                self._written.set()
            elif time.monotonic() >= self._next_rollup:
                self._update_rollups()
            if self._closing.is_set():
                break
        self._drain()
        with self._lock:
            spare, self._spare = self._spare, None
        if spare:
            spare.close()

    def _update_rollups(self) -> None:
        """Seldom, since a large batch costs less for each row. A page sums what is left before it reads."""
        try:
            if task_store.step(self.engine):
                self._written.set()
                return
        except Exception as error:  # this thread must live on
            log.warning("the sums for the pages are behind: %s", error_summary(error))
        self._next_rollup = time.monotonic() + ROLLUP_SECONDS

    def _drain(self) -> bool:
        self._log_losses()
        with contextlib.suppress(OSError):  # a write will tell
            if not self._spare:
                self._spare = Segment(self._folder)
        with self._lock:
            self._spool()
            segment = self._segment
            # Through an outage one file grows, rather than one being made for each try.
            stays_open = segment and self.fault and segment.size < MAX_SEGMENT_BYTES and not self._closing.is_set()
            self._segment = segment if stays_open else None
        try:
            self._store(segment, stays_open=bool(stays_open))
            self._store_unwritten()
        except Exception as error:  # this thread must live on
            if (fault := error_summary(error) or type(error).__name__) != self.fault:
                is_expected = isinstance(error, OSError | SQLAlchemyError)
                log.warning("rows wait in %s: %s", self._folder, fault, exc_info=not is_expected)
            self.fault = fault
            return False
        if self.fault:
            log.info("the rows that waited are in the ledger")
            self.fault = None
            self._written.set()  # to be rid of the file that stayed open
        return True

    def _store(self, segment: Segment | None, *, stays_open: bool) -> None:
        """It stays locked meanwhile, or every worker would store it."""
        if not segment:
            drain(self.engine, ())
            return
        with contextlib.nullcontext() if stays_open else contextlib.closing(segment):
            segment.sync()
            drain(self.engine, [segment.path])
            if not stays_open:
                segment.path.unlink(missing_ok=True)

    def _store_unwritten(self) -> None:
        with self._lock:
            entries = list(self._unwritten)
        if entries:
            store_all(self.engine, entries)
            stored = set(map(id, entries))
            with self._lock:
                while self._unwritten and id(self._unwritten[0]) in stored:
                    self._unwritten.popleft()

    def _log_losses(self) -> None:
        with self._lock:
            lost, self._lost = self._lost, 0
        if lost:
            log.error("%d entries of the ledger are lost: neither the spool nor the database took them", lost)
