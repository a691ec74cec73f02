"""Fixtures for an engine that goes away."""

import asyncio
import contextlib

import docker
import pytest

from tests.support.sandboxes import missing, require_engine


class Relay:
    """A socket in front of the real engine, which a test may cut."""

    def __init__(self, engine, path):
        self.engine, self.path, self.writers = engine, str(path), []

    async def start(self):
        self.server = await asyncio.start_unix_server(self.serve, self.path)

    def stop(self):
        self.server.close()
        for writer in self.writers:
            if not writer.is_closing():
                writer.transport.abort()

    async def serve(self, reader, writer):
        engine_reader, engine_writer = await asyncio.open_unix_connection(self.engine)
        self.writers += [writer, engine_writer]
        await asyncio.gather(self.copy(reader, engine_writer), self.copy(engine_reader, writer))

    async def copy(self, reader, writer):
        with contextlib.closing(writer), contextlib.suppress(OSError):
            while data := await reader.read(65536):
                writer.write(data)


@pytest.fixture
def api():
    require_engine()
    with contextlib.closing(docker.from_env()) as client:
        yield client.api


@pytest.fixture
async def relay(api, tmp_path_factory, monkeypatch):
    if api.base_url != "http+docker://localhost":
        missing("an engine on a Unix socket")
    relay = Relay(api.get_adapter(api.base_url).socket_path, tmp_path_factory.mktemp("relay") / "sock")
    await relay.start()
    monkeypatch.setenv("DOCKER_HOST", f"unix://{relay.path}")
    yield relay
    relay.stop()
