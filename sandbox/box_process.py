"""A box that is a child process, such as `bwrap` or `podman run -i`, as a `BoxStream`."""

import asyncio
import os
import socket
import subprocess
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any, Self

from passgate.jobs import SandboxUnavailable
from passgate.sandbox.backend import in_thread

# A child that dies with its parent follows the thread that spawned it, so that thread has to last.
_spawner = ThreadPoolExecutor(1, "passgate-sandbox")


class BoxProcess:
    def __init__(
        self, process: subprocess.Popen[bytes], reader: asyncio.StreamReader, writer: asyncio.StreamWriter
    ) -> None:
        self._process = process
        self._reader = reader
        self._writer = writer

    @classmethod
    async def start(cls, command: Sequence[str], **options: Any) -> Self:
        """`options` are Popen's. Unless they give `env`, the command gets none of the proxy's variables but PATH."""
        options.setdefault("env", {"PATH": os.environ.get("PATH", os.defpath)})
        try:
            process, stream = await asyncio.wrap_future(_spawner.submit(_spawn, command, options))
        except OSError as error:
            raise SandboxUnavailable(f"{command[0]} did not run: {error}.") from error
        return cls(process, *await asyncio.open_connection(sock=stream))

    def write(self, data: bytes) -> None:
        if not self._writer.is_closing():
            self._writer.write(data)

    async def drain(self) -> None:
        await self._writer.drain()

    async def read(self, size: int) -> bytes:
        return await self._reader.readexactly(size)

    async def destroy(self) -> str:
        self._writer.transport.abort()
        return await in_thread(self._stop)

    def _stop(self) -> str:
        try:
            # A supervisor exits when its stream closes, and the command then waits for the whole box to end.
            stderr = self._process.communicate(timeout=0.5)[1]
        except subprocess.TimeoutExpired:
            self._process.kill()
            stderr = self._process.communicate()[1]
        return stderr.decode(errors="replace")


def _spawn(command: Sequence[str], options: dict[str, Any]) -> tuple[subprocess.Popen[bytes], socket.socket]:
    ours, theirs = socket.socketpair()
    with ours, theirs:
        process = subprocess.Popen(
            command,
            stdin=theirs.fileno(),
            stdout=theirs.fileno(),
            stderr=subprocess.PIPE,
            start_new_session=True,  # Ctrl-C is for the proxy, which then closes its boxes
            **options,
        )
        return process, ours.dup()
