"""Hands a request over to another worker, through a socket that only this user can open."""

import asyncio
import contextlib
from collections.abc import AsyncIterator

import aiohttp
from starlette.requests import Request
from starlette.types import Scope
from yarl import URL

from passgate.proxy.errors import ApiError
from passgate.proxy.relay import Headers, Relayed, RelayedResponse
from passgate.services import Worker

ASKING_SECONDS = 5
_OF_THIS_HOP = (b"connection", b"content-length", b"expect", b"transfer-encoding", b"date", b"server")
_HANDOVER = "passgate.handover"


def is_handed_over(scope: Scope) -> bool:
    """A Unix socket has no port."""
    return bool(scope.get("server")) and scope["server"][1] is None


class OtherWorkers:
    def __init__(self, worker: Worker) -> None:
        self.worker = worker
        self._sessions: dict[int, aiohttp.ClientSession] = {}

    def offer(self, scope: Scope) -> None:
        """Call this while the request still has its key, which the other worker needs too."""
        if not is_handed_over(scope):
            scope[_HANDOVER] = Handover(self, scope["headers"])

    def session(self, number: int) -> aiohttp.ClientSession:
        if number not in self._sessions:
            self._sessions[number] = aiohttp.ClientSession(
                connector=aiohttp.UnixConnector(self.worker.sockets[number], limit=0, force_close=True),
                cookie_jar=aiohttp.DummyCookieJar(),
                skip_auto_headers=("Accept", "Accept-Encoding", "Content-Type", "User-Agent"),
                auto_decompress=False,
                timeout=aiohttp.ClientTimeout(),
            )
        return self._sessions[number]

    async def close(self) -> None:
        for session in self._sessions.values():
            await session.close()


class Handover:
    """One request, as it came."""

    def __init__(self, others: OtherWorkers, headers: Headers) -> None:
        self.worker = others.worker
        self._others = others
        self._headers = headers

    @staticmethod
    def of(scope: Scope) -> "Handover | None":
        """None with one worker, and for a request that has been handed over already."""
        return scope.get(_HANDOVER)

    @contextlib.asynccontextmanager
    async def _send(self, number: int, scope: Scope, body: bytes = b"") -> AsyncIterator[aiohttp.ClientResponse]:
        path, query = (scope[part].decode("latin-1") for part in ("raw_path", "query_string"))
        url = URL.build(scheme="http", host="localhost", path=path, query_string=query, encoded=True)
        kept = (pair for pair in self._headers if pair[0] not in _OF_THIS_HOP)
        headers = [(name.decode("latin-1"), value.decode(errors="replace")) for name, value in kept]
        session = self._others.session(number)
        async with session.request(
            scope["method"], url, headers=headers, data=body or None, allow_redirects=False
        ) as got:
            yield got

    async def ask_all(self, scope: Scope) -> dict[int, bytes]:
        """The other workers' answers. Raises ApiError unless each gives one."""

        async def ask(number: int) -> bytes:
            async with self._send(number, scope) as response:
                response.raise_for_status()
                return await response.read()

        others = [number for number in range(len(self.worker.sockets)) if number != self.worker.number]
        try:
            async with asyncio.timeout(ASKING_SECONDS):
                return dict(zip(others, await asyncio.gather(*map(ask, others)), strict=True))
        except (aiohttp.ClientError, TimeoutError):
            raise _unavailable() from None

    def response(self, number: int, request: Request, body: bytes) -> RelayedResponse:
        @contextlib.asynccontextmanager
        async def opening() -> AsyncIterator[Relayed]:
            try:
                async with self._send(number, request.scope, body) as response:
                    headers = [(name.lower(), value) for name, value in response.raw_headers]
                    kept = [pair for pair in headers if pair[0] not in _OF_THIS_HOP or pair[0] == b"content-length"]
                    yield response.status, kept, response.content.iter_any()
            except aiohttp.ClientError:
                raise _unavailable() from None

        return RelayedResponse(opening())


def _unavailable() -> ApiError:
    return ApiError(503, "A worker of this passgate is restarting.", "shutting_down", headers={"retry-after": "1"})
