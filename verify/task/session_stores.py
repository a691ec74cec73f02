"""Where sessions are remembered: in this process, or in a database that replicas share."""

import contextlib
import os
import time
from dataclasses import dataclass
from functools import partial
from itertools import islice
from typing import Protocol

from cachetools import FIFOCache, LRUCache
from sqlalchemy import Engine

from passgate.ledger import sessions
from passgate.ledger.circuit_breaker import CircuitBreaker, DatabaseUnavailable

MAX_BYTES = 128 * 2**20
PAUSE_SECONDS = 5
MAX_UNSHARED = 100_000
THREADS = 4
NONCE_BYTES = 12


class Store(Protocol):
    async def get(self, key: str) -> bytes | None: ...

    async def put(self, entries: dict[str, bytes]) -> None: ...


def for_ledger(engine: Engine) -> Store:
    return MemoryStore() if engine.dialect.name == "sqlite" else SharedStore(engine)


class MemoryStore:
    """Forgets what was used longest ago."""

    def __init__(self) -> None:
        self._entries: LRUCache[str, bytes] = LRUCache(MAX_BYTES, len)

    async def get(self, key: str) -> bytes | None:
        return self._entries.get(key)

    async def put(self, entries: dict[str, bytes]) -> None:
        self._entries.update(entries)


class SharedStore:
    """While the database is unavailable, a task goes on from what this replica last saw of it."""

    def __init__(self, engine: Engine) -> None:
        self._database = CircuitBreaker(engine, "share sessions", THREADS, PAUSE_SECONDS, times_queue=True)
        self._local = MemoryStore()
        self._unshared: FIFOCache[str, float] = FIFOCache(MAX_UNSHARED)
        """When each was written."""

    async def get(self, key: str) -> bytes | None:
        with contextlib.suppress(DatabaseUnavailable):
            await self._catch_up(key)
            return await self._database.run(partial(sessions.read, key=key))
        return await self._local.get(key)

    async def put(self, entries: dict[str, bytes]) -> None:
        await self._local.put(entries)
        now = time.time()
        try:
            await self._database.run(partial(sessions.write, states={key: (entries[key], now) for key in entries}))
        except DatabaseUnavailable:
            self._unshared.update(dict.fromkeys(entries, now))

    async def _catch_up(self, key: str) -> None:
        """Share this key, and some more of what was written in the outage."""
        times = {each: self._unshared[each] for each in (key, *islice(self._unshared, 20)) if each in self._unshared}
        if states := {each: (value, at) for each, at in times.items() if (value := await self._local.get(each))}:
            await self._database.run(partial(sessions.write, states=states, only_if_newer=True))
        for each, at in times.items():
            if self._unshared.get(each) == at:
                del self._unshared[each]


@dataclass(frozen=True)
class EncryptedStore:
    """One key's sessions. They hold prompts and feedback, which whoever reads the database must not get."""

    store: Store
    secret: bytes

    async def get(self, key: str) -> bytes | None:
        from cryptography.exceptions import InvalidTag  # only keys on a workspace route pay for this import
        from cryptography.hazmat.primitives.ciphers.aead import AESGCM

        encrypted = await self.store.get(key)
        try:
            return encrypted and AESGCM(self.secret).decrypt(
                encrypted[:NONCE_BYTES], encrypted[NONCE_BYTES:], key.encode()
            )
        except InvalidTag:  # an earlier key of the same name
            return None

    async def put(self, entries: dict[str, bytes]) -> None:
        from cryptography.hazmat.primitives.ciphers.aead import AESGCM

        def encrypt(key: str, value: bytes) -> bytes:
            nonce = os.urandom(NONCE_BYTES)
            return nonce + AESGCM(self.secret).encrypt(nonce, value, key.encode())

        await self.store.put({key: encrypt(key, value) for key, value in entries.items()})
