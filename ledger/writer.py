"""Spools each entry at once, and drains the spool into the database on a thread."""

import logging
import threading

from sqlalchemy.exc import SQLAlchemyError

from passgate.ledger.database import connect, spool_of
from passgate.ledger.spool import Entry, Segment, drain

log = logging.getLogger("passgate")

GATHER_SECONDS = 0.05
RETRY_SECONDS = 2.0


class Writer:
    def __init__(self, url: str) -> None:
        self.engine = connect(url, create=True)
        self._folder = spool_of(url)
        self._segment: Segment | None = None
        self._lock = threading.Lock()
        self._written = threading.Event()
        self._closing = threading.Event()
        self._thread = threading.Thread(target=self._keep_draining, name="ledger", daemon=True)

    def start(self) -> None:
        self._written.set()  # an earlier process may have left entries behind
        self._thread.start()

    def write(self, entry: Entry) -> None:
        """A full disk is logged, and does not cost the client its reply."""
        with self._lock:
            try:
                self._segment = self._segment or Segment(self._folder)
                self._segment.append(entry)
            except OSError as error:
                self._segment = None  # it may end in half a line
                log.error("a request could not be written to the ledger: %s", error)
        self._written.set()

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
            segment, self._segment = self._segment, None
        try:
            if segment:
                segment.close()
            drain(self.engine)
        except (OSError, SQLAlchemyError) as error:
            log.warning("rows wait in %s: %s", self._folder, getattr(error, "orig", error))
            return False
        return True
