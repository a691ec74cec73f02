"""Puts a changed config file into service, while the requests under way finish on the old one."""

import asyncio
import logging
from collections.abc import AsyncIterator, Callable
from contextlib import AsyncExitStack, asynccontextmanager
from dataclasses import dataclass
from pathlib import Path

from passgate.config import Config, ConfigError
from passgate.engine.gate import Gate
from passgate.proxy.completions import AppState
from passgate.registry import PluginError

log = logging.getLogger("passgate")

POLL_SECONDS = 0.5


@dataclass(frozen=True)
class Source:
    file: Path
    load: Callable[[], Config]
    stamp: object
    """Of the file, from before it was first loaded."""


def stamp(file: Path) -> object:
    """Polling follows links, so it also sees an editor's rename and a Kubernetes ConfigMap's swap."""
    try:
        status = file.stat()
    except OSError:
        return None
    return status.st_ino, status.st_mtime_ns, status.st_ctime_ns, status.st_size


@asynccontextmanager
async def serving(front: AppState, source: Source | None) -> AsyncIterator[None]:
    gates = _Gates(front)
    try:
        await gates.start(front.gate)
        watcher = asyncio.create_task(gates.follow(source)) if source else None
        try:
            yield
        finally:
            if watcher:
                watcher.cancel()
                await asyncio.wait([watcher])
    finally:
        await gates.close()


class _Gates:
    def __init__(self, front: AppState) -> None:
        self._front = front
        self._running: dict[Gate, AsyncExitStack] = {}
        self._closing: set[asyncio.Task[None]] = set()

    async def start(self, gate: Gate) -> None:
        stack = AsyncExitStack()
        await stack.enter_async_context(gate.running())
        self._running[gate] = stack
        self._front.gate = gate

    async def follow(self, source: Source) -> None:
        loaded = seen = source.stamp
        while True:
            await asyncio.sleep(POLL_SECONDS)
            self._retire_idle()
            before, seen = seen, stamp(source.file)
            if seen == before != loaded:  # a file that is still being written may be valid, and half of itself
                loaded = seen
                await self._reload(source)

    async def _reload(self, source: Source) -> None:
        current = self._front.gate
        try:
            config = await asyncio.to_thread(source.load)
            if config.database != current.config.database:
                raise ConfigError("`database` changes only with a restart")
            await self.start(current.successor(config))
        except Exception as error:
            self._front.refused_config = True
            is_foreseen = isinstance(error, ConfigError | PluginError)
            log.error("the changed config is refused, and the old one stays: %s", error, exc_info=not is_foreseen)
        else:
            self._front.refused_config = False
            log.info("config reloaded from %s", source.file)

    def _retire_idle(self) -> None:
        for gate in [gate for gate in self._running if gate is not self._front.gate and gate.is_idle]:
            closing = asyncio.create_task(self._running.pop(gate).aclose())
            self._closing.add(closing)
            closing.add_done_callback(self._closing.discard)

    async def close(self) -> None:
        await asyncio.gather(*self._closing, *(stack.aclose() for stack in self._running.values()))
