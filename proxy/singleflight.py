"""A request that is sent again joins the work under way, and is given the same reply from its start."""

import asyncio
from collections.abc import Hashable
from typing import cast

from starlette.responses import Response
from starlette.types import Message, Receive, Scope, Send

from passgate.proxy.disconnect import CancellingResponse
from passgate.records import CLIENT_LEFT, Request

GRACE_SECONDS = 10
_IDENTITY = ("authorization", "x-api-key", "api-key", "idempotency-key")


class _Work:
    """One response, recorded for whoever listens."""

    def __init__(self, response: CancellingResponse, scope: Scope) -> None:
        self.response = response
        self.messages: list[Message] = []
        self.grew = asyncio.Event()
        self.listeners = 0
        self.expiry: asyncio.TimerHandle | None = None
        self.task = asyncio.create_task(response.respond(scope, cast(Receive, None), self._record))
        self.task.add_done_callback(lambda _: self.grew.set())

    async def _record(self, message: Message) -> None:
        self.messages.append(message)
        self.grew.set()

    async def replay(self, send: Send) -> None:
        sent = 0
        while sent < len(self.messages) or not self.task.done():
            if sent < len(self.messages):
                await send(self.messages[sent])
                sent += 1
            else:
                self.grew.clear()
                await self.grew.wait()
        self.task.result()


class SingleFlight:
    def __init__(self) -> None:
        self._work: dict[Hashable, _Work] = {}

    def joinable(self, response: CancellingResponse, raw: bytes, request: Request) -> Response:
        """Equal bodies can be deliberate samples, so a session or an idempotency key must match as well."""
        session, headers = request.session, request.client_headers
        if not (session or headers.get("idempotency-key")):
            return response
        sender = request.path, request.owner, session, *map(headers.get, _IDENTITY)
        return _Listener(self, (*sender, len(raw), hash(raw)), response)  # keyed SipHash, among one session's bodies

    async def listen(self, key: Hashable, response: CancellingResponse, scope: Scope, send: Send) -> None:
        work = self._work.get(key) or self._work.setdefault(key, _Work(response, scope))
        work.listeners += 1
        if work.expiry:
            work.expiry.cancel()
        left = False
        try:
            await work.replay(send)
        except asyncio.CancelledError as error:
            left = CLIENT_LEFT in error.args
            if not left:  # the server is shutting down
                work.task.cancel()
                await asyncio.wait([work.task])
            raise
        finally:
            work.listeners -= 1
            if not left:
                self._forget(key, work)
            elif not work.listeners:
                work.expiry = asyncio.get_running_loop().call_later(GRACE_SECONDS, self._abandon, key, work)

    def holds_a_slot(self, key: Hashable) -> bool:
        return key in self._work and self._work[key].response.holds_a_slot

    def _forget(self, key: Hashable, work: _Work) -> None:
        if self._work.get(key) is work:
            del self._work[key]

    def _abandon(self, key: Hashable, work: _Work) -> None:
        self._forget(key, work)
        work.task.cancel(CLIENT_LEFT)

    async def close(self) -> None:
        """Stop the work that nobody waits for, so that its rows are written."""
        tasks = [work.task for work in self._work.values()]
        for task in tasks:
            task.cancel(CLIENT_LEFT)
        await asyncio.gather(*tasks, return_exceptions=True)


class _Listener(CancellingResponse):
    def __init__(self, singleflight: SingleFlight, key: Hashable, response: CancellingResponse) -> None:
        super().__init__()
        self._singleflight = singleflight
        self._key = key
        self._response = response

    @property
    def holds_a_slot(self) -> bool:
        return self._singleflight.holds_a_slot(self._key)

    async def respond(self, scope: Scope, receive: Receive, send: Send) -> None:
        await self._singleflight.listen(self._key, self._response, scope, send)
