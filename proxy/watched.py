"""A response whose work stops when the client leaves."""

import asyncio

from starlette.responses import Response
from starlette.types import Receive, Scope, Send


class WatchedResponse(Response):
    async def respond(self, scope: Scope, receive: Receive, send: Send) -> None:
        raise NotImplementedError

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        work = asyncio.create_task(self.respond(scope, receive, send))
        left = False

        async def watch() -> None:
            nonlocal left
            while (await receive())["type"] != "http.disconnect":
                pass
            left = True
            work.cancel()

        watcher = asyncio.create_task(watch())
        try:
            await work
        except asyncio.CancelledError:
            if not left:
                raise
        finally:
            watcher.cancel()


def start_message(status: int, headers: dict[str, str]) -> dict[str, object]:
    raw = [(name.encode(), value.encode()) for name, value in headers.items()]
    return {"type": "http.response.start", "status": status, "headers": raw}


def body_message(data: bytes, *, last: bool = False) -> dict[str, object]:
    return {"type": "http.response.body", "body": data, "more_body": not last}
