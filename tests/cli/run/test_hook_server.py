"""The socket between an agent's hook and passgate, with the real hook command."""

import asyncio
import json
import stat
from contextlib import asynccontextmanager
from subprocess import PIPE

import pytest

from passgate.cli.run import hook_client, hook_server

pytestmark = pytest.mark.anyio


@pytest.fixture
def folder(tmp_path, monkeypatch):
    (folder := tmp_path / ("it's longer than a socket's path " * 4)).mkdir()
    (tmp_path / "socket.py").write_text("raise SystemExit(2)")
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("PYTHONPATH", str(tmp_path))
    return folder


@asynccontextmanager
async def serving(folder, answer):
    stopped = asyncio.Event()
    server = asyncio.create_task(hook_server.serve(hook_server.listen(folder), answer, stopped))
    yield
    stopped.set()
    await server


async def hook(folder, event=b"{}"):
    process = await asyncio.create_subprocess_shell(hook_server.client_command(folder), PIPE, PIPE, PIPE)
    output, errors = await process.communicate(event)
    return process.returncode, output, errors.decode()


async def echo(event):
    return {"echo": event["text"]}


async def test_an_event_is_answered_and_only_the_owner_can_connect(folder):
    text = "é\n" * 200_000
    async with serving(folder, echo):
        status, output, _ = await hook(folder, json.dumps({"text": text}, indent=1).encode())
        modes = [stat.S_IMODE(path.stat().st_mode) for path in (folder, folder / hook_client.SOCKET_FILE)]
    assert (status, json.loads(output), modes) == (0, {"echo": text}, [0o700, 0o600])


@pytest.mark.parametrize("event", [b"{}", b"no JSON", b"", json.dumps({"text": "x" * 100}).encode()])
async def test_a_fault_never_blocks_the_agent(folder, monkeypatch, event):
    monkeypatch.setattr(hook_server, "MAX_EVENT_BYTES", 100)
    async with serving(folder, echo):
        status, output, errors = await hook(folder, event)
        assert (await hook(folder, b'{"text": ""}'))[0] == 0
    assert (status, output, errors.startswith("passgate is not gating")) == (1, b"", True)


async def test_nor_does_a_passgate_that_is_gone_or_uninstalled(folder, monkeypatch):
    assert (await hook(folder))[:2] == (1, b"")
    monkeypatch.setattr(hook_client, "__file__", str(folder / "gone.py"))
    assert (await hook(folder))[:2] == (1, b"")


def test_the_hook_gives_up_on_a_passgate_that_hangs(folder):
    with hook_server.listen(folder), pytest.raises(TimeoutError):
        hook_client.ask(str(folder), b"{}", max_silence=0.01)


async def test_slow_tests_send_heartbeats_and_stop_when_the_hook_is_killed(folder, monkeypatch):
    monkeypatch.setattr(hook_server, "HEARTBEAT_SECONDS", 0.001)
    cancelled = asyncio.Event()

    async def never(event):
        try:
            await asyncio.Future()
        finally:
            cancelled.set()

    async with serving(folder, never), asyncio.timeout(30):
        monkeypatch.chdir(folder)
        reader, writer = await asyncio.open_unix_connection(hook_client.SOCKET_FILE)
        writer.write(b"2\n{}")
        assert await reader.readexactly(5) == b"\n" * 5
        assert not cancelled.is_set()
        writer.close()
        await cancelled.wait()
