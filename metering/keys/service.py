"""All that a proxy keeps for its keys. It outlives every change of the config."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from passgate.ledger.database import unsynced
from passgate.ledger.writer import Writer
from passgate.metering.keys.budget_reserver import BudgetReserver
from passgate.metering.keys.key_cache import KeyCache
from passgate.metering.keys.key_database import KeyDatabase
from passgate.metering.keys.rate_limiter import RateLimiter

THREADS = 4


class KeyService:
    def __init__(self, writer: Writer) -> None:
        self._engine = unsynced(writer.engine)
        threads = 1 if self._engine.dialect.name == "sqlite" else THREADS  # SQLite's writers would sleep on each other
        self._link = KeyDatabase(self._engine, "check budgets and rate limits", threads)
        self.directory = KeyCache(writer.engine)
        self.treasury = BudgetReserver(writer, self._link)
        self.pacer = RateLimiter(self._link)

    @asynccontextmanager
    async def running(self) -> AsyncIterator[None]:
        await self.directory.refresh()
        tasks = [asyncio.create_task(work) for work in (self.directory.follow(), self.treasury.keep_tidy())]
        try:
            yield
        finally:
            for task in tasks:
                task.cancel()
            await asyncio.wait(tasks)
            for link in (self._link, self.directory.link, self.treasury.chores):
                link.close()
            self._engine.dispose()
