"""A response whose work stops when the client leaves."""

import asyncio

from starlette.responses import Response
from starlette.types import Message, Receive, Scope, Send

from passgate.proxy.errors import ApiError, dialect_of
from passgate.records import CLIENT_LEFT


class CancellingResponse(Response):
    async def respond(self, scope: Scope, receive: Receive, send: Send) -> None:
        raise NotImplementedError

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        begun = left = False

        async def noting(message: Message) -> None:
            nonlocal begun
            begun = True
            await send(message)

        async def cancel_on_disconnect() -> None:
            nonlocal left
            while (await receive())["type"] != "http.disconnect":
                pass
            left = True
            work.cancel(CLIENT_LEFT)

        work = asyncio.create_task(self.respond(scope, receive, noting))
        watcher = asyncio.create_task(cancel_on_disconnect())
        try:
            await work
        except asyncio.CancelledError:  # if the client is still there, the server has run out of time to drain
            if not (left or begun):
                error = ApiError(503, "passgate is shutting down.", "shutting_down")
                await error.response(dialect_of(scope))(scope, receive, send)
        finally:
            watcher.cancel()


def start_message(status: int, headers: dict[str, str]) -> dict[str, object]:
    raw = [(name.encode(), value.encode()) for name, value in headers.items()]
    return {"type": "http.response.start", "status": status, "headers": raw}


def body_message(data: bytes, *, last: bool = False) -> dict[str, object]:
    return {"type": "http.response.body", "body": data, "more_body": not last}
