"""Runs the eraser of old text in the background."""

import asyncio
import logging
from contextlib import suppress

from sqlalchemy import Engine
from sqlalchemy.exc import SQLAlchemyError

from passgate.ledger.database import LedgerError, error_summary
from passgate.ledger.retention import Eraser

log = logging.getLogger("passgate")

MIN_PAUSE_SECONDS, MAX_PAUSE_SECONDS = 1, 600
BETWEEN_BATCHES_SECONDS = 0.05


class RetentionSchedule:
    """It goes by the latest config alone, although older ones may still be serving."""

    def __init__(self, engine: Engine) -> None:
        self._engine = engine
        self._stopping = asyncio.Event()
        self._tasks: set[asyncio.Task[None]] = set()

    def keep_text_for(self, days: float | None) -> None:
        self._stopping.set()
        if days is not None:
            pause = min(max(days * 86_400 / 10, MIN_PAUSE_SECONDS), MAX_PAUSE_SECONDS)
            self._stopping = asyncio.Event()
            task = asyncio.create_task(_keep_erasing(Eraser(self._engine, days), pause, self._stopping))
            self._tasks.add(task)
            task.add_done_callback(self._tasks.discard)

    async def close(self) -> None:
        self._stopping.set()
        await asyncio.gather(*self._tasks)  # a batch must not outlive the database's connections


async def _keep_erasing(eraser: Eraser, pause: float, stopping: asyncio.Event) -> None:
    while not stopping.is_set():
        steps, erased = eraser.sweep(), 0
        try:
            while not stopping.is_set() and (changed := await asyncio.to_thread(next, steps, -1)) >= 0:
                erased += changed
                await asyncio.sleep(BETWEEN_BATCHES_SECONDS)
        except (SQLAlchemyError, LedgerError) as error:
            log.warning("old text is not erased for now: %s", error_summary(error))
        except Exception:
            log.exception("erasing old text broke")
        if erased:
            log.info("retention: erased the text of %d rows", erased)
        with suppress(TimeoutError):
            await asyncio.wait_for(stopping.wait(), pause)
