"""Spools each entry at once, and drains the spool into the database on a thread."""

import logging
import threading
from collections import deque

from sqlalchemy.exc import SQLAlchemyError

from passgate.ledger.database import connect, spool_of
from passgate.ledger.spool import Entry, Segment, drain

log = logging.getLogger("passgate")

GATHER_SECONDS = 0.05
RETRY_SECONDS = 2.0
MOST_UNWRITTEN = 10_000


class Writer:
    def __init__(self, url: str) -> None:
        self.engine = connect(url, create=True, may_be_away=True)
        self._folder = spool_of(url)
        self._segment: Segment | None = None
        self._unwritten: deque[Entry] = deque(maxlen=MOST_UNWRITTEN)
        self._lock = threading.Lock()
        self._written = threading.Event()
        self._closing = threading.Event()
        self._thread = threading.Thread(target=self._keep_draining, name="ledger", daemon=True)

    def start(self) -> None:
        self._written.set()  # an earlier process may have left entries behind
        self._thread.start()

    def write(self, entry: Entry) -> None:
        """A full disk does not cost the client its reply: the entry waits in memory."""
        with self._lock:
            self._unwritten.append(entry)
            self._spool()
        self._written.set()

    def _spool(self) -> None:
        try:
            while self._unwritten:
                self._segment = self._segment or Segment(self._folder)
                self._segment.append(self._unwritten[0])
                self._unwritten.popleft()
        except OSError as error:
            self._segment = None  # it may end in half a line
            log.error("%d entries of the ledger wait in memory: %s", len(self._unwritten), error)

    def close(self) -> None:
        self._closing.set()
        self._written.set()
        self._thread.join()
        self._drain()
        self.engine.dispose()

    def _keep_draining(self) -> None:
        while self._written.wait() and not self._closing.wait(GATHER_SECONDS):
            self._written.clear()
            if not self._drain():
                self._closing.wait(RETRY_SECONDS)
                self._written.set()
            if self._closing.is_set():
                return

    def _drain(self) -> bool:
        with self._lock:
            self._spool()
            segment, self._segment = self._segment, None
        try:
            if segment:
                segment.close()
            drain(self.engine)
        except (OSError, SQLAlchemyError) as error:
            log.warning("rows wait in %s: %s", self._folder, getattr(error, "orig", error))
            return False
        return not self._unwritten
