"""Passes another server's response on as it comes."""

from collections.abc import AsyncIterator, Sequence
from contextlib import AbstractAsyncContextManager

from starlette.types import Receive, Scope, Send

from passgate.proxy.disconnect import CancellingResponse, body_message
from passgate.proxy.errors import ApiError, dialect_of
from passgate.telemetry import request_context

Headers = Sequence[tuple[bytes, bytes]]
Relayed = tuple[int, Headers, AsyncIterator[bytes]]


class RelayedResponse(CancellingResponse):
    def __init__(self, opening: AbstractAsyncContextManager[Relayed]) -> None:
        """`opening` sends the request. It raises ApiError if that server fails."""
        super().__init__()
        self._opening = opening

    async def respond(self, scope: Scope, receive: Receive, send: Send) -> None:
        request_context.note_upstream()  # its refusals are not ours to count
        begun = False
        try:
            async with self._opening as (status, headers, chunks):
                begun = True
                await send({"type": "http.response.start", "status": status, "headers": headers})
                async for chunk in chunks:
                    await send(body_message(chunk))
                await send(body_message(b"", last=True))
        except ApiError as error:
            if not begun:  # otherwise the connection is dropped, as that server's was
                await error.response(dialect_of(scope))(scope, receive, send)
