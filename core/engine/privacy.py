"""What of a request's text is stored, and for how long."""

import asyncio
import logging
from contextlib import suppress
from typing import Any

from sqlalchemy.exc import SQLAlchemyError

from passgate import redaction
from passgate.config import Config
from passgate.engine.records import Request, Result
from passgate.ledger import text_columns
from passgate.ledger.database import LedgerError, cause
from passgate.ledger.retention import Eraser
from passgate.ledger.spool import Entry
from passgate.ledger.writer import Writer
from passgate.telemetry import log_redaction

log = logging.getLogger("passgate")

SHORTEST_PAUSE_SECONDS, LONGEST_PAUSE_SECONDS = 1, 600
BETWEEN_BATCHES_SECONDS = 0.05


def stores_text(config: Config, request: Request) -> bool:
    chosen = config.privacy.store_text
    return request.account is None if chosen is None else chosen


def receive(config: Config, request: Request) -> None:
    if not stores_text(config, request):
        log_redaction.withhold_text(True)


def scrub(config: Config, result: Result, entry: Entry, shown: dict[str, Any] | None) -> None:
    """Take out, in place, what may not be stored: from the entry, and from the row that is shown in the log."""
    rows: list[tuple[str, Any]] = [(table, row) for table in ("requests", "attempts") for row in entry.get(table, ())]
    for late in entry.get("verdicts", ()):
        rows += [("requests", late["request"]), ("attempts", late["attempt"])]
    if shown:
        rows.append(("requests", shown))
    is_stored = stores_text(config, result.request)
    for table, row in rows:
        for name in text_columns.TEXT[table]:
            if row.get(name):
                row[name] = redaction.redact(row[name]) if is_stored else None


class Retention:
    """Erases text as it comes of age, by the latest config alone, although older ones may still be serving."""

    def __init__(self, writer: Writer) -> None:
        self._writer = writer
        self._leaving = asyncio.Event()
        self._erasing: set[asyncio.Task[None]] = set()

    def adopt(self, config: Config) -> None:
        self._leaving.set()
        if config.privacy.store_text is not None:
            log_redaction.withhold_text(not config.privacy.store_text)
        if (days := config.privacy.retention_days) is not None:
            pause = min(max(days * 86_400 / 10, SHORTEST_PAUSE_SECONDS), LONGEST_PAUSE_SECONDS)
            self._leaving = asyncio.Event()
            erasing = asyncio.create_task(_keep_erasing(Eraser(self._writer.engine, days), pause, self._leaving))
            self._erasing.add(erasing)
            erasing.add_done_callback(self._erasing.discard)

    async def close(self) -> None:
        self._leaving.set()
        await asyncio.gather(*self._erasing)  # a batch must not outlive the database's connections


async def _keep_erasing(eraser: Eraser, pause: float, leaving: asyncio.Event) -> None:
    while not leaving.is_set():
        steps, erased = eraser.sweep(), 0
        try:
            while not leaving.is_set() and (changed := await asyncio.to_thread(next, steps, -1)) >= 0:
                erased += changed
                await asyncio.sleep(BETWEEN_BATCHES_SECONDS)
        except (SQLAlchemyError, LedgerError) as error:
            log.warning("old text is not erased for now: %s", cause(error))
        except Exception:
            log.exception("erasing old text broke")
        if erased:
            log.info("retention: erased the text of %d rows", erased)
        with suppress(TimeoutError):
            await asyncio.wait_for(leaving.wait(), pause)
