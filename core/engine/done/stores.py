"""Where sessions are remembered: in this process, or in a database that replicas share."""

import asyncio
import logging
import os
import time
from collections import OrderedDict
from dataclasses import dataclass
from typing import Protocol

from sqlalchemy import Engine
from sqlalchemy.exc import SQLAlchemyError

from passgate.ledger import sessions

log = logging.getLogger("passgate")

MOST_REMEMBERED_BYTES = 128 * 2**20
PATIENCE_SECONDS = 2
PAUSE_SECONDS = 5
NONCE_BYTES = 12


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
        self._unshared: set[str] = set()
        self._away_until = 0.0

    async def get(self, key: str) -> bytes | None:
        if key not in self._unshared and time.monotonic() >= self._away_until:
            try:
                return await asyncio.wait_for(asyncio.to_thread(sessions.read, self._engine, key), PATIENCE_SECONDS)
            except (SQLAlchemyError, TimeoutError) as error:
                self._pause(error)
        return await self._own.get(key)

    async def put(self, entries: dict[str, bytes]) -> None:
        await self._own.put(entries)
        self._unshared.update(entries)
        if time.monotonic() < self._away_until:
            return
        waiting = {key: value for key in list(self._unshared) if (value := await self._own.get(key))}
        self._unshared.clear()
        try:
            await asyncio.wait_for(asyncio.to_thread(sessions.write, self._engine, waiting), PATIENCE_SECONDS)
        except (SQLAlchemyError, TimeoutError) as error:
            self._unshared.update(waiting)
            self._pause(error)

    def _pause(self, error: Exception) -> None:
        log.warning("sessions are not shared for now: %s", getattr(error, "orig", None) or "the database is slow")
        self._away_until = time.monotonic() + PAUSE_SECONDS


@dataclass(frozen=True)
class Sealed:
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
