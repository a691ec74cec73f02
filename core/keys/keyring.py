"""All that a proxy keeps for its keys. It outlives every change of the config."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from passgate.keys.directory import Directory
from passgate.keys.link import Link
from passgate.keys.pacing import Pacer
from passgate.keys.treasury import Treasury
from passgate.ledger.database import unsynced
from passgate.ledger.writer import Writer

THREADS = 4


class Keyring:
    def __init__(self, writer: Writer) -> None:
        self._engine = unsynced(writer.engine)
        threads = 1 if self._engine.dialect.name == "sqlite" else THREADS  # SQLite's writers would sleep on each other
        self._link = Link(self._engine, "check budgets and rate limits", threads)
        self.directory = Directory(writer.engine)
        self.treasury = Treasury(writer, self._link)
        self.pacer = Pacer(self._link)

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
