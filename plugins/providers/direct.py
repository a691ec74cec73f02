"""Any server of Chat Completions, Responses or Messages, over pooled connections. Bytes pass through untouched."""

import json
import time
from collections.abc import AsyncIterator, Awaitable, Callable, Mapping
from contextlib import AbstractAsyncContextManager, asynccontextmanager
from functools import cache, lru_cache, partial
from typing import Any
from urllib.request import getproxies, proxy_bypass

import aiohttp
from aiohttp import ClientResponse
from yarl import URL

from passgate import json_codec
from passgate.providers import ModelSettings, Unreachable, UpstreamError, UpstreamResponse
from passgate.upstream.wire.dialect import Dialect
from passgate.upstream.wire.dialects import DIALECTS, dialect_of_path

CONNECT_SECONDS = 10
SILENCE_SECONDS = 600
KEEPALIVE_SECONDS = 4
"""llama-server and uvicorn drop an idle connection after 5 s."""
UNHEARD_SECONDS = 1
"""A connection that ends so soon, with no answer, was closing already: llama-server's do after each stream."""


class DirectProvider:
    only_reads = True
    """So it needs no copy of a body, whose turns other requests share."""

    def __init__(self) -> None:
        self._sessions: dict[bool, aiohttp.ClientSession] = {}

    def post(
        self, model: ModelSettings, path: str, body: Mapping[str, Any], headers: Mapping[str, str]
    ) -> AbstractAsyncContextManager[UpstreamResponse]:
        headers = _with_credentials(model, dialect_of_path(path), {**headers, "content-type": "application/json"})
        data = json_codec.encode(body)
        silence = None if model.timeout else SILENCE_SECONDS
        return self.request("POST", _endpoint(model, path), headers, data, silence)

    @asynccontextmanager
    async def request(
        self,
        method: str,
        url: URL,
        headers: Mapping[str, str],
        data: bytes | None = None,
        silence: float | None = SILENCE_SECONDS,
    ) -> AsyncIterator[UpstreamResponse]:
        send = partial(
            aiohttp.ClientSession.request,
            method=method,
            url=url,
            headers=headers,
            data=data,
            timeout=aiohttp.ClientTimeout(sock_connect=CONNECT_SECONDS, sock_read=silence),
            allow_redirects=False,
            proxy=_proxy(url.scheme, url.host),
        )
        try:
            async with await self._answered(send) as response:
                received = {name.lower(): value for name, value in response.headers.items()}
                yield UpstreamResponse(response.status, received, _chunks(response))
        except (aiohttp.ClientConnectorError, aiohttp.ConnectionTimeoutError) as error:
            cause = getattr(error, "strerror", None) or "no answer"
            raise Unreachable(f"cannot connect to {url.origin()}: {cause}") from error
        except aiohttp.ClientError as error:
            raise _broken(error) from error

    def _session(self, *, pooled: bool) -> aiohttp.ClientSession:
        if pooled not in self._sessions:
            kept = KEEPALIVE_SECONDS if pooled else None
            self._sessions[pooled] = aiohttp.ClientSession(
                connector=aiohttp.TCPConnector(limit=0, keepalive_timeout=kept, force_close=not pooled),
                cookie_jar=aiohttp.DummyCookieJar(),  # one client's cookies must not serve the next
            )
        return self._sessions[pooled]

    async def _answered(self, send: Callable[[aiohttp.ClientSession], Awaitable[ClientResponse]]) -> ClientResponse:
        """aiohttp itself sends no POST again."""
        began = time.monotonic()
        try:
            return await send(self._session(pooled=True))
        except (aiohttp.ClientOSError, aiohttp.ServerDisconnectedError) as error:
            if isinstance(error, aiohttp.ClientConnectorError) or time.monotonic() - began > UNHEARD_SECONDS:
                raise
        return await send(self._session(pooled=False))

    async def prepare(self) -> None:
        """There is nothing slow to do."""

    async def probe(self, model: ModelSettings) -> str:
        headers = _with_credentials(model, DIALECTS[model.api[0]], {})
        try:
            async with self.request("GET", _endpoint(model, "models"), headers, silence=10) as got:
                body = b"".join([chunk async for chunk in got.chunks])
        except UpstreamError as error:
            raise UpstreamError(f"{error}. Start the server, or correct base_url.") from error
        if got.status in (401, 403):
            raise UpstreamError(f"the server refuses the key (status {got.status}). Correct api_key.")
        try:
            names = [str(entry["id"]) for entry in json.loads(body)["data"]]
        except (ValueError, LookupError, TypeError):
            raise UpstreamError(
                f"its /models gave status {got.status} and no list. Check base_url: most end in /v1."
            ) from None
        # A server with one model, such as llama-server, may answer to any name.
        if model.model and model.model not in names and len(names) != 1:
            raise UpstreamError(f'it has no "{model.model}". Set model to one of: {", ".join(names[:10])}.')
        return f"answers, and lists {model.model if model.model in names else ', '.join(names[:5])}"

    async def close(self) -> None:
        for session in self._sessions.values():
            await session.close()


async def _chunks(response: ClientResponse) -> AsyncIterator[bytes]:
    try:
        async for chunk in response.content.iter_any():
            yield chunk
    except aiohttp.ClientError as error:
        raise _broken(error) from error


def _broken(error: aiohttp.ClientError) -> UpstreamError:
    if isinstance(error, TimeoutError):
        return UpstreamError("timed out: the server went silent")
    return UpstreamError(f"the connection broke ({type(error).__name__})")


def _with_credentials(model: ModelSettings, dialect: Dialect, headers: Mapping[str, str]) -> dict[str, str]:
    key = model.api_key.get_secret_value().strip() if model.api_key else ""
    return {**dialect.required_headers, **headers, **(dialect.key_headers(key) if key else {})}


def _endpoint(model: ModelSettings, path: str) -> URL:
    return _joined(model.base_url or "", path)


@lru_cache(256)
def _joined(base_url: str, path: str) -> URL:
    base = URL(base_url)
    return (base / path).with_query(base.query)


@cache
def _proxy(scheme: str, host: str) -> str | None:
    """HTTPS_PROXY and NO_PROXY, read once: aiohttp's own `trust_env` costs a thread hop for each call."""
    return None if proxy_bypass(host) else getproxies().get(scheme)
