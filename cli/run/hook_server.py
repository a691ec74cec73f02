"""Answers an agent's hooks on a Unix socket that only its owner can reach."""

import asyncio
import contextlib
import json
import logging
import shlex
import socket
import sys
from collections.abc import Awaitable, Callable, Mapping
from pathlib import Path
from typing import Any

from passgate.cli.run import hook_client
from passgate.records import CLIENT_LEFT

log = logging.getLogger("passgate")

HEARTBEAT_SECONDS = 5
MAX_EVENT_BYTES = 32 * 2**20

Answer = Callable[[Mapping[str, Any]], Awaitable[Mapping[str, Any]]]


def listen(folder: Path) -> socket.socket:
    folder.chmod(0o700)
    with contextlib.chdir(folder):  # a socket's whole path may be only about 100 bytes long
        listener = socket.create_server(hook_client.SOCKET_FILE, family=socket.AF_UNIX)
    (folder / hook_client.SOCKET_FILE).chmod(0o600)
    return listener


def client_command(folder: Path) -> str:
    """-I keeps out the repository's modules. Status 2 would block the agent, and Python ends so if a script is gone."""
    return f"{shlex.join([sys.executable, '-I', '-S', hook_client.__file__, str(folder)])} || exit 1"


async def serve(listener: socket.socket, answer: Answer, stopped: asyncio.Event) -> None:
    connections: set[asyncio.Task[None]] = set()

    def accept(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        connections.add(connection := asyncio.create_task(_respond(answer, reader, writer)))
        connection.add_done_callback(connections.discard)

    async with await asyncio.start_unix_server(accept, sock=listener):
        await stopped.wait()
        for connection in connections:
            connection.cancel()
        await asyncio.gather(*connections, return_exceptions=True)


async def _respond(answer: Answer, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
    """After any fault the connection just closes, and the client lets the agent go on."""
    try:
        size = int(await reader.readline())
        if size > MAX_EVENT_BYTES:
            raise ValueError(f"its input has {size} bytes, and the limit is {MAX_EVENT_BYTES}")
        event = json.loads((await reader.readexactly(size)).decode(errors="replace"))
        await _answer_while_connected(answer(event), reader, writer)
    except Exception as error:
        log.warning("a hook was not answered: %s: %s", type(error).__name__, error)
    finally:
        writer.close()


async def _answer_while_connected(
    answer: Awaitable[Mapping[str, Any]], reader: asyncio.StreamReader, writer: asyncio.StreamWriter
) -> None:
    answering, leaving = asyncio.ensure_future(answer), asyncio.create_task(reader.read(1))
    try:
        while not (answering.done() or leaving.done()):
            writer.write(b"\n")
            await asyncio.wait([answering, leaving], timeout=HEARTBEAT_SECONDS, return_when=asyncio.FIRST_COMPLETED)
        if answering.done():
            writer.write(json.dumps(answering.result()).encode() + b"\n")
            await writer.drain()
    finally:
        answering.cancel(CLIENT_LEFT)  # as when the user interrupts the tests
        leaving.cancel()
        await asyncio.gather(answering, leaving, return_exceptions=True)
