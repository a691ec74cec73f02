"""Where sessions are remembered: in this process, or in a database that replicas share."""

import asyncio
import contextlib
import logging
import os
import time
from collections import OrderedDict
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import partial
from itertools import islice
from typing import Any, Protocol, TypeVar

from sqlalchemy import Engine
from sqlalchemy.exc import SQLAlchemyError

from passgate.ledger import sessions
from passgate.ledger.database import cause

log = logging.getLogger("passgate")

MOST_REMEMBERED_BYTES = 128 * 2**20
PATIENCE_SECONDS = 2
PAUSE_SECONDS = 5
MOST_UNSHARED = 100_000
THREADS = 4
NONCE_BYTES = 12

T = TypeVar("T")


class Store(Protocol):
    async def get(self, key: str) -> bytes | None: ...

    async def put(self, entries: dict[str, bytes]) -> None: ...


def for_ledger(engine: Engine) -> Store:
    return MemoryStore() if engine.dialect.name == "sqlite" else SharedStore(engine)


class MemoryStore:
    """Forgets what was written longest ago."""

    def __init__(self) -> None:
        self._entries: OrderedDict[str, bytes] = OrderedDict()
        self._size = 0

    async def get(self, key: str) -> bytes | None:
        return self._entries.get(key)

    async def put(self, entries: dict[str, bytes]) -> None:
        for key, value in entries.items():
            self._size += len(value) - len(self._entries.pop(key, b""))
            self._entries[key] = value
        while self._size > MOST_REMEMBERED_BYTES:
            self._size -= len(self._entries.popitem(last=False)[1])


class SharedStore:
    """While the database is away, a task goes on from what this replica last saw of it."""

    def __init__(self, engine: Engine) -> None:
        self._engine = engine
        self._own = MemoryStore()
        self._unshared: dict[str, float] = {}
        """When each was written, the oldest first."""
        self._away_until = 0.0
        self._threads = ThreadPoolExecutor(THREADS, "sessions")  # a database that hangs ties up no others

    async def get(self, key: str) -> bytes | None:
        with contextlib.suppress(_Away):
            await self._catch_up(key)
            return await self._ask(sessions.read, key)
        return await self._own.get(key)

    async def put(self, entries: dict[str, bytes]) -> None:
        await self._own.put(entries)
        now = time.time()
        try:
            await self._ask(sessions.write, {key: (value, now) for key, value in entries.items()})
        except _Away:
            for key in entries:
                self._unshared.pop(key, None)
                self._unshared[key] = now
            while len(self._unshared) > MOST_UNSHARED:
                del self._unshared[next(iter(self._unshared))]

    async def _catch_up(self, key: str) -> None:
        """Share this key, and some more of what was written in the outage."""
        times = {each: self._unshared[each] for each in (key, *islice(self._unshared, 20)) if each in self._unshared}
        if states := {each: (value, at) for each, at in times.items() if (value := await self._own.get(each))}:
            await self._ask(partial(sessions.write, are_late=True), states)
        for each, at in times.items():
            if self._unshared.get(each) == at:
                del self._unshared[each]

    async def _ask(self, query: Callable[[Engine, Any], T], argument: object) -> T:
        if time.monotonic() >= self._away_until:
            asked = asyncio.get_running_loop().run_in_executor(self._threads, query, self._engine, argument)
            try:
                return await asyncio.wait_for(asked, PATIENCE_SECONDS)
            except (SQLAlchemyError, TimeoutError) as error:
                log.warning("sessions are not shared for now: %s", cause(error) or "the database is slow")
                self._away_until = time.monotonic() + PAUSE_SECONDS
        raise _Away


class _Away(Exception):
    pass


@dataclass(frozen=True)
class EncryptedStore:
    """One key's sessions. They hold prompts and feedback, which whoever reads the database must not get."""

    store: Store
    secret: bytes

    async def get(self, key: str) -> bytes | None:
        from cryptography.exceptions import InvalidTag  # only keys on a workspace route pay for this import
        from cryptography.hazmat.primitives.ciphers.aead import AESGCM

        sealed = await self.store.get(key)
        try:
            return sealed and AESGCM(self.secret).decrypt(sealed[:NONCE_BYTES], sealed[NONCE_BYTES:], key.encode())
        except InvalidTag:  # an earlier key of the same name
            return None

    async def put(self, entries: dict[str, bytes]) -> None:
        from cryptography.hazmat.primitives.ciphers.aead import AESGCM

        def seal(key: str, value: bytes) -> bytes:
            nonce = os.urandom(NONCE_BYTES)
            return nonce + AESGCM(self.secret).encrypt(nonce, value, key.encode())

        await self.store.put({key: seal(key, value) for key, value in entries.items()})
