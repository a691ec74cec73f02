"""Runs database work off the event loop, and fails quickly while the database is unavailable."""

import asyncio
import contextlib
import logging
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar

from sqlalchemy import Connection, Engine
from sqlalchemy.exc import SQLAlchemyError

from passgate.ledger.database import error_summary

log = logging.getLogger("passgate")

TIMEOUT_SECONDS = 3
PAUSE_SECONDS = 0.5

T = TypeVar("T")


class DatabaseUnavailable(Exception):
    """The database did not answer."""

    def __init__(self, *, may_commit: bool) -> None:
        super().__init__()
        self.may_commit = may_commit


class CircuitBreaker:
    def __init__(
        self, engine: Engine, purpose: str, threads: int = 1, pause: float = PAUSE_SECONDS, *, times_queue: bool = False
    ) -> None:
        """Nothing is tried for `pause` seconds after a failure. With `times_queue`, a slow queue is one."""
        self._engine = engine
        self._purpose = purpose
        self._pause = pause
        self._threads = ThreadPoolExecutor(threads, "database")  # its own, since a silent database keeps them
        self._turns = contextlib.nullcontext() if times_queue else asyncio.Semaphore(threads)
        self._failed_at: float | None = None
        self._probe: asyncio.Event | None = None

    async def transact(self, work: Callable[[Connection], T]) -> T:
        def in_transaction(engine: Engine) -> T:
            with engine.begin() as connection:
                return work(connection)

        return await self.run(in_transaction)

    async def run(self, work: Callable[[Engine], T]) -> T:
        """After a failure, one caller at a time finds out whether the database is back."""
        if probe := self._probe:
            with contextlib.suppress(TimeoutError):
                await asyncio.wait_for(probe.wait(), PAUSE_SECONDS)
        self._fail_if_open()
        async with self._turns:
            self._fail_if_open()
            self._probe = probe = None if self._failed_at is None else asyncio.Event()
            try:
                async with asyncio.timeout(TIMEOUT_SECONDS):
                    result = await asyncio.get_running_loop().run_in_executor(self._threads, work, self._engine)
            except (SQLAlchemyError, TimeoutError) as error:
                if self._failed_at is None:
                    log.warning("cannot %s for now: %s", self._purpose, error_summary(error) or "the database is slow")
                self._failed_at = time.monotonic()
                raise DatabaseUnavailable(may_commit=True) from None
            finally:
                if probe:
                    probe.set()
                    self._probe = None
            self._failed_at = None
            return result

    def _fail_if_open(self) -> None:
        if self._failed_at is not None and (self._probe or time.monotonic() < self._failed_at + self._pause):
            raise DatabaseUnavailable(may_commit=False)

    def close(self) -> None:
        self._threads.shutdown(wait=False, cancel_futures=True)
