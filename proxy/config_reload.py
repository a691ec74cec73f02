"""Puts a changed config file into service, while the requests under way finish on the old one."""

import asyncio
import logging
from collections.abc import AsyncIterator, Callable
from contextlib import AsyncExitStack, asynccontextmanager, suppress
from pathlib import Path

from passgate.config import Config, ConfigError
from passgate.proxy.app_state import AppState
from passgate.registry import PluginError
from passgate.services import Services

log = logging.getLogger("passgate")

POLL_SECONDS = 0.5


class ConfigSource:
    def __init__(self, file: Path, load: Callable[[], Config]) -> None:
        self.file, self._load = file, load
        self._tried = self._seen = _stamp(file)
        self.config = load()
        """The latest that could be loaded."""
        self.is_refused = False

    def has_changed(self) -> bool:
        """Ask every `POLL_SECONDS`. A file that is still being written may be valid, and half of itself."""
        before, self._seen = self._seen, _stamp(self.file)
        return self._seen == before != self._tried

    def reload(self) -> Config:
        self._tried, self.is_refused = self._seen, True
        if (config := self._load()).database != self.config.database:
            raise ConfigError("`database` changes only with a restart")
        self.config, self.is_refused = config, False
        return config

    def keep_up(self) -> None:
        """For the workers' parent. On an older config, a new worker could erase text that is now to be kept."""
        if self.has_changed():
            with suppress(Exception):  # the workers say why
                self.reload()


def _stamp(file: Path) -> object:
    """Polling follows links, so it also sees an editor's rename and a Kubernetes ConfigMap's swap."""
    try:
        status = file.stat()
    except OSError:
        return None
    return status.st_ino, status.st_mtime_ns, status.st_ctime_ns, status.st_size


@asynccontextmanager
async def serving(state: AppState, source: ConfigSource | None) -> AsyncIterator[None]:
    generations = _Generations(state)
    try:
        await generations.start(state.services)
        watcher = asyncio.create_task(generations.follow(source)) if source else None
        try:
            yield
        finally:
            if watcher:
                watcher.cancel()
                await asyncio.wait([watcher])
    finally:
        await generations.close()


class _Generations:
    def __init__(self, state: AppState) -> None:
        self._state = state
        self._running: dict[Services, AsyncExitStack] = {}
        self._closing: set[asyncio.Task[None]] = set()

    async def start(self, services: Services) -> None:
        stack = AsyncExitStack()
        await stack.enter_async_context(services.running())
        self._running[services] = stack
        self._state.services = services

    async def follow(self, source: ConfigSource) -> None:
        self._state.refused_config = source.is_refused
        while True:
            await asyncio.sleep(POLL_SECONDS)
            self._retire_idle()
            if source.has_changed():
                await self._reload(source)

    async def _reload(self, source: ConfigSource) -> None:
        current = self._state.services
        try:
            config = await asyncio.to_thread(source.reload)
            await self.start(current.successor(config))
        except Exception as error:
            self._state.refused_config = True
            is_foreseen = isinstance(error, ConfigError | PluginError)
            log.error("the changed config is refused, and the old one stays: %s", error, exc_info=not is_foreseen)
        else:
            self._state.refused_config = False
            log.info("config reloaded from %s", source.file)

    def _retire_idle(self) -> None:
        for services in [
            services for services in self._running if services is not self._state.services and services.gate.is_idle
        ]:
            closing = asyncio.create_task(self._running.pop(services).aclose())
            self._closing.add(closing)
            closing.add_done_callback(self._closing.discard)

    async def close(self) -> None:
        await asyncio.gather(*self._closing, *(stack.aclose() for stack in self._running.values()))
