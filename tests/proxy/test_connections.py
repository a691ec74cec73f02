"""Calls to a scripted server that hangs up, as llama-server does after each stream."""

import asyncio
import contextlib

import pytest

from passgate.plugins.providers import direct
from passgate.providers import ModelSettings, UpstreamError

pytestmark = [pytest.mark.anyio, pytest.mark.slow]


@contextlib.asynccontextmanager
async def hanging_up(answers):
    """It gives so many answers on a connection, and closes it at the next request. Yields `call` and what it saw."""
    seen = []

    async def serve(reader, writer):
        with contextlib.closing(writer), contextlib.suppress(asyncio.IncompleteReadError):
            for _ in range(answers):
                await reader.readuntil(b"{}")
                seen.append("answered")
                writer.write(b"HTTP/1.1 200 OK\r\ncontent-length: 2\r\n\r\nok")
            await reader.readuntil(b"{}")
            seen.append("dropped")

    async def call():
        async with provider.post(model, "chat/completions", {}, {}) as response:
            return b"".join([chunk async for chunk in response.chunks])

    provider = direct.DirectProvider()
    async with await asyncio.start_server(serve, "127.0.0.1", 0) as server:
        model = ModelSettings(model="m", base_url=f"http://127.0.0.1:{server.sockets[0].getsockname()[1]}/v1")
        try:
            yield call, seen
        finally:
            await provider.close()


@pytest.fixture(autouse=True)
def however_slow_the_machine(monkeypatch):
    monkeypatch.setattr(direct, "UNHEARD_SECONDS", 600)
    monkeypatch.setattr(direct, "KEEPALIVE_SECONDS", 600)


async def test_a_call_on_a_connection_that_was_closing_goes_out_on_a_new_one():
    async with hanging_up(answers=1) as (call, seen):
        await asyncio.gather(call(), call(), call())  # so that the pool holds several such
        assert [await call() for _ in range(3)] == [b"ok"] * 3
    assert seen[3:] == ["dropped", "answered"] * 3


async def test_it_is_sent_again_only_once():
    async with hanging_up(answers=0) as (call, seen):
        with pytest.raises(UpstreamError, match="the connection broke"):
            await call()
    assert seen == ["dropped"] * 2


async def test_a_call_that_the_server_may_have_worked_on_is_not_sent_again(monkeypatch):
    monkeypatch.setattr(direct, "UNHEARD_SECONDS", 0)
    async with hanging_up(answers=0) as (call, seen):
        with pytest.raises(UpstreamError, match="the connection broke"):
            await call()
    assert seen == ["dropped"]
