"""All that a proxy keeps for its keys. It outlives every change of the config."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from passgate.ledger.circuit_breaker import CircuitBreaker
from passgate.ledger.database import without_fsync
from passgate.ledger.writer import Writer
from passgate.metering.keys.budget_reserver import BudgetReserver
from passgate.metering.keys.key_cache import KeyCache
from passgate.metering.keys.rate_limiter import RateLimiter

THREADS = 4


class KeyService:
    def __init__(self, writer: Writer) -> None:
        self._engine = without_fsync(writer.engine)
        threads = 1 if self._engine.dialect.name == "sqlite" else THREADS  # SQLite's writers would sleep on each other
        self._database = CircuitBreaker(self._engine, "check budgets and rate limits", threads)
        self.cache = KeyCache(writer.engine)
        self.reserver = BudgetReserver(writer, self._database)
        self.rate_limiter = RateLimiter(self._database)

    @asynccontextmanager
    async def running(self) -> AsyncIterator[None]:
        await self.cache.refresh()
        tasks = [asyncio.create_task(work) for work in (self.cache.follow(), self.reserver.run_upkeep())]
        try:
            yield
        finally:
            for task in tasks:
                task.cancel()
            await asyncio.wait(tasks)
            for database in (self._database, self.cache.database, self.reserver.upkeep_database):
                database.close()
            self._engine.dispose()
