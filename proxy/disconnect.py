"""A response whose work stops when the client leaves, or stops reading while others may need its slot."""

import asyncio

from starlette.responses import Response
from starlette.types import Message, Receive, Scope, Send

from passgate.proxy.errors import ApiError, dialect_of
from passgate.records import CLIENT_LEFT

STALL_SECONDS = 15.0


class CancellingResponse(Response):
    @property
    def holds_a_slot(self) -> bool:
        """Whether a call is under way that counts towards a model's `concurrency`."""
        return False

    async def respond(self, scope: Scope, receive: Receive, send: Send) -> None:
        raise NotImplementedError

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        begun = left = False
        loop, work = asyncio.get_running_loop(), asyncio.current_task()
        assert work
        blocked_since: float | None = None
        timer: asyncio.TimerHandle

        async def noting(message: Message) -> None:
            nonlocal begun, blocked_since
            begun, blocked_since = True, loop.time()
            await send(message)
            blocked_since = None

        def leave() -> None:
            nonlocal left
            left = left or work.cancel(CLIENT_LEFT)

        async def cancel_on_disconnect() -> None:
            while (await receive())["type"] != "http.disconnect":
                pass
            leave()

        def cancel_on_stall() -> None:
            nonlocal timer
            if blocked_since and loop.time() - blocked_since >= STALL_SECONDS and self.holds_a_slot:
                leave()
            else:
                timer = loop.call_later(STALL_SECONDS / 15, cancel_on_stall)

        watcher = asyncio.create_task(cancel_on_disconnect())
        timer = loop.call_later(STALL_SECONDS, cancel_on_stall)
        try:
            await self.respond(scope, receive, noting)
        except asyncio.CancelledError:  # if the client is still there, the server has run out of time to drain
            if left:
                work.uncancel()
            elif not begun:
                error = ApiError(503, "passgate is shutting down.", "shutting_down")
                await error.response(dialect_of(scope))(scope, receive, send)
        finally:
            watcher.cancel()
            timer.cancel()


def start_message(status: int, headers: dict[str, str]) -> dict[str, object]:
    raw = [(name.encode(), value.encode()) for name, value in headers.items()]
    return {"type": "http.response.start", "status": status, "headers": raw}


def body_message(data: bytes, *, last: bool = False) -> dict[str, object]:
    return {"type": "http.response.body", "body": data, "more_body": not last}
