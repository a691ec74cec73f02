"""A container's attached stream, as a `BoxStream`."""

import asyncio
import contextlib
import selectors
import socket
import ssl
import struct
import threading
from collections.abc import Callable
from typing import Any

from passgate.sandbox.backend import in_thread

CHUNK = struct.Struct(">BxxxI")
"""The engine's header before each piece of output: which stream, and its length."""
STDOUT = 1
MAX_STDERR_BYTES = 2000


def plain_socket(attached: Any) -> socket.socket:
    """Take over what the SDK's `attach_socket` returned, as a socket that an event loop can use."""
    if isinstance(attached, socket.SocketIO):
        plain = socket.socket(fileno=socket.dup(attached.fileno()))
        _close(attached)
        return plain
    ours, theirs = socket.socketpair()
    threading.Thread(target=_relay, args=(attached, theirs), name="passgate-sandbox", daemon=True).start()
    return ours


def _relay(remote: Any, local: socket.socket) -> None:
    """A TLS or SSH stream cannot be handed to the loop once it is open, so a thread copies it."""
    # `select` refuses a descriptor past 1,023, which a busy proxy has.
    with local, selectors.DefaultSelector() as selector, contextlib.suppress(OSError):
        for end in (remote, local):
            selector.register(end, selectors.EVENT_READ, end)
        while True:
            buffered = isinstance(remote, ssl.SSLSocket) and remote.pending()
            source = remote if buffered else selector.select()[0][0].data
            if not (data := source.recv(65536)):
                break
            (local if source is remote else remote).sendall(data)
    _close(remote)


def _close(attached: Any) -> None:
    # The SDK hangs the HTTP response on the socket, and it holds the connection open.
    if (response := getattr(attached, "_response", None)) is not None:
        response.close()
    attached.close()


class AttachedStream:
    def __init__(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter, remove: Callable[[], None]):
        self._reader = reader
        self._writer = writer
        self._remove = remove
        self._stdout = bytearray()
        self._stderr = b""

    def write(self, data: bytes) -> None:
        if not self._writer.is_closing():
            self._writer.write(data)

    async def drain(self) -> None:
        await self._writer.drain()

    async def read(self, size: int) -> bytes:
        while len(self._stdout) < size:
            stream, length = CHUNK.unpack(await self._reader.readexactly(CHUNK.size))
            data = await self._reader.readexactly(length)
            if stream == STDOUT:
                self._stdout += data
            else:
                self._stderr = (self._stderr + data)[-MAX_STDERR_BYTES:]
        wanted = bytes(self._stdout[:size])
        del self._stdout[:size]
        return wanted

    async def destroy(self) -> str:
        self._writer.transport.abort()
        await in_thread(self._remove)
        return self._stderr.decode(errors="replace")
