"""With `--upstream`, every path that the gate does not know goes to that server as it is."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from starlette.requests import Request
from starlette.responses import Response
from yarl import URL

from passgate.providers import UpstreamError
from passgate.proxy import body, headers
from passgate.proxy.app_state import AppState
from passgate.proxy.auth import check_rate_limit, require_forwardable
from passgate.proxy.errors import ApiError
from passgate.proxy.other_workers import Handover
from passgate.proxy.relay import Relayed, RelayedResponse
from passgate.services import FIRST_WORKER


async def handle(state: AppState, request: Request) -> Response:
    if (handover := Handover.of(request.scope)) and not handover.worker.is_first:
        return handover.response(FIRST_WORKER, request, await body.read_bytes(request))  # it may name a stored reply
    await check_rate_limit(request.scope)
    return forwarded(state, request, await body.read_bytes(request))


def forwarded(state: AppState, request: Request, content: bytes, *, is_free: bool = False) -> Response:
    """`is_free` says that it can call no model."""
    url = _upstream_url(state, request, owner=require_forwardable(request.scope, is_free=is_free))
    sent = headers.for_upstream(request.headers, with_credentials=True)
    if encoding := request.headers.get("content-encoding"):
        sent["content-encoding"] = encoding

    @asynccontextmanager
    async def opening() -> AsyncIterator[Relayed]:
        try:
            async with state.http_client.request(request.method, url, sent, content or None) as response:
                kept = headers.for_client(response.headers)
                yield response.status, [(name.encode(), text.encode()) for name, text in kept.items()], response.chunks
        except UpstreamError as error:
            raise ApiError(502, f"The upstream failed: {error}", "no_reply") from None

    return RelayedResponse(opening())


def _upstream_url(state: AppState, request: Request, owner: str) -> URL:
    base, path = URL(state.config.upstream or ""), request.scope["raw_path"].decode(errors="replace")
    path = "/".join(state.response_ids.resolve(part, owner) for part in path.split("/"))
    # Our /v1 is the upstream's base; any other path starts beside that base's /v1.
    if path.startswith("/v1/"):
        path = base.raw_path + path.removeprefix("/v1")
    else:
        path = base.raw_path.removesuffix("/v1") + path
    query = "&".join(filter(None, (base.raw_query_string, request.url.query)))
    return URL.build(scheme=base.scheme, authority=base.raw_authority, path=path, query_string=query, encoded=True)
