"""With `--upstream`, every path that the gate does not know goes to that server as it is."""

from starlette.requests import Request
from starlette.types import Receive, Scope, Send
from yarl import URL

from passgate.providers import UpstreamError
from passgate.proxy import headers
from passgate.proxy.app_state import AppState
from passgate.proxy.auth import require_forwardable
from passgate.proxy.disconnect import CancellingResponse, body_message, start_message
from passgate.proxy.errors import ApiError, dialect_of
from passgate.telemetry import request_context


class ForwardedResponse(CancellingResponse):
    def __init__(self, state: AppState, request: Request, body: bytes, *, is_free: bool = False) -> None:
        """`is_free` says that it can call no model."""
        super().__init__()
        self._client = state.http_client
        self._request = request
        self._body = body
        owner = require_forwardable(request.scope, is_free=is_free)
        base, path = URL(state.config.upstream or ""), request.scope["raw_path"].decode(errors="replace")
        path = "/".join(state.response_ids.resolve(part, owner) for part in path.split("/"))
        # Our /v1 is the upstream's base; any other path starts beside that base's /v1.
        if path.startswith("/v1/"):
            path = base.raw_path + path.removeprefix("/v1")
        else:
            path = base.raw_path.removesuffix("/v1") + path
        query = "&".join(filter(None, (base.raw_query_string, request.url.query)))
        self._url = URL.build(
            scheme=base.scheme, authority=base.raw_authority, path=path, query_string=query, encoded=True
        )

    async def respond(self, scope: Scope, receive: Receive, send: Send) -> None:
        request_context.note_upstream()
        sent = headers.for_upstream(self._request.headers, with_credentials=True)
        if encoding := self._request.headers.get("content-encoding"):
            sent["content-encoding"] = encoding
        begun = False
        try:
            async with self._client.request(self._request.method, self._url, sent, self._body or None) as response:
                begun = True
                await send(start_message(response.status, headers.for_client(response.headers)))
                async for chunk in response.chunks:
                    await send(body_message(chunk))
                await send(body_message(b"", last=True))
        except UpstreamError as error:
            if not begun:  # otherwise the connection is dropped, as the upstream's was
                failure = ApiError(502, f"The upstream failed: {error}", "no_reply")
                await failure.response(dialect_of(scope))(scope, receive, send)
