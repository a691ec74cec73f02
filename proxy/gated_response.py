"""Has the gate answer a request, and sends the result, whole or as a stream."""

import asyncio
import json
import logging
import re
import time
from collections.abc import Mapping

from starlette.responses import Response
from starlette.types import Message, Receive, Scope, Send

from passgate.engine.gate import Gate, PreparedRequest
from passgate.engine.ledger_rows import summary
from passgate.proxy import headers
from passgate.proxy.disconnect import CancellingResponse, body_message, start_message
from passgate.proxy.errors import INTERNAL_ERROR, ApiError, translate_error
from passgate.proxy.streams import Output
from passgate.records import Result
from passgate.upstream.replies import Reply, StreamedReply, WholeReply
from passgate.upstream.wire.values import Json

log = logging.getLogger("passgate")

KEEPALIVE_SECONDS = 1.0
# Once a stream has begun its status is fixed, so an upstream gets this long to turn the request down.
REFUSAL_SECONDS = 4.0
_NO_RETRY = {"x-should-retry": "false"}
_PLAIN_NAME = re.compile(r"[\w.]{1,64}", re.ASCII)


class GatedResponse(CancellingResponse):
    def __init__(self, gate: Gate, prepared: PreparedRequest, output: Output) -> None:
        super().__init__()
        self.gate = gate
        self.prepared = prepared
        self.result = prepared.result
        self.output = output
        self.dialect = self.result.request.dialect

    async def respond(self, scope: Scope, receive: Receive, send: Send) -> None:
        await self.gate.answer(self.prepared)
        await self.whole_response()(scope, receive, send)

    def whole_response(self) -> Response:
        result, reply = self.result, self.result.reply
        own = self.own_headers() | ({"x-passgate-verdict": verdict} if (verdict := result.verdict) else {})
        if fault := result.client_fault:
            response = Response(fault.body, fault.status or 400, headers.for_client(fault.headers))
            if translated := translate_error(fault, self.dialect):
                sent = headers.for_client(fault.headers) | {"content-type": "application/json"}
                response = Response(json.dumps(translated[1]), translated[0], sent)
        elif error := self.error():
            response = error.response(self.dialect, **self.extension())
        else:
            assert isinstance(reply, WholeReply)
            content = self.output.whole(reply, self.extension())
            return Response(content, 200, headers.for_client(reply.headers) | own, "application/json")
        response.headers.update(own)
        return response

    def own_headers(self) -> dict[str, str]:
        own, calls = {"x-passgate-id": self.result.request.id}, self.result.calls
        tools = self.result.request.origin.left_out if any(call.exchange.is_translated for call in calls) else []
        params = {name for call in calls for name in call.exchange.left_out if _PLAIN_NAME.fullmatch(name)}
        if left_out := [*tools, *sorted(params)]:
            own["x-passgate-left-out"] = ", ".join(left_out)
        return own

    def extension(self) -> Json:
        return {"passgate": summary(self.result)} if self.result.is_summarised else {}

    def error(self) -> ApiError | None:
        result = self.result
        detail = reason.detail if (reason := result.reason) else None
        if result.reply is None:
            return ApiError(502, f"No attempt brought a reply: {detail}", "no_reply", headers=_retry_advice(result))
        if not result.is_withheld:
            return None
        if result.verdict == "failed":
            return ApiError(422, f"No attempt passed the tests: {detail}", "tests_failed")
        advice = {} if reason and reason.code == "sandbox_busy" else _NO_RETRY
        return ApiError(503, f"The reply could not be tested: {detail}", "not_tested", headers=advice)


def _retry_advice(result: Result) -> Mapping[str, str]:
    """When the first of the models may serve again, or that none will."""
    last_faults = {call.attempt.model: call.fault for call in result.calls if call.fault}
    passing = [fault for fault in last_faults.values() if fault.kind == "transient"]
    if not passing:
        return _NO_RETRY if last_faults else {}
    soonest = min(passing, key=lambda fault: fault.retry_after or 0)
    return {name: value for name, value in soonest.headers.items() if "retry-after" in name}


class GatedStream(GatedResponse):
    """Events go out as they come, unless the reply is buffered: then signs of life do, and at last the served reply."""

    _begun = False
    _sent_at = 0.0

    @property
    def holds_a_slot(self) -> bool:
        running = (call for call in self.result.calls if not (call.reply or call.fault))
        return any(call.plan.model.concurrency for call in running)

    async def respond(self, scope: Scope, receive: Receive, send: Send) -> None:
        """The model's reply is read at its own pace, so that a slow client does not prolong the call."""
        backlog: asyncio.Queue[Message | None] = asyncio.Queue()

        async def write() -> None:
            if before_reply := self.result.preparation.before_reply:
                await before_reply()
            while message := await backlog.get():
                await send(message)

        writer = asyncio.create_task(write())
        try:
            await self._respond(scope, receive, backlog.put)
            backlog.put_nowait(None)
            await writer
        finally:
            writer.cancel()

    async def _respond(self, scope: Scope, receive: Receive, send: Send) -> None:
        self._send = send
        keepalive = asyncio.create_task(self._keep_alive()) if self.result.is_buffered else None
        try:
            await self.gate.answer(self.prepared, self._relay)
        except Exception:
            if not self._begun:
                raise
            log.exception("request %s broke", self.result.request.id)
            await send(body_message(self.output.failed(INTERNAL_ERROR.body(self.dialect)), last=True))
            return
        finally:
            if keepalive:
                keepalive.cancel()
        reply, error = self.result.reply, self._error_event()
        if error and not (self._begun or self._is_read_only_in_a_stream()):
            await self.whole_response()(scope, receive, send)
        elif error:
            await self._begin({})
            await send(body_message(self.output.failed(error), last=True))
        else:
            assert isinstance(reply, StreamedReply)
            await self._begin(reply.headers)
            await send(body_message(self.output.rest(reply, self.extension()), last=True))

    async def _begin(self, upstream: Mapping[str, str]) -> None:
        if not self._begun:
            self._begun = True
            own = {
                "content-type": "text/event-stream; charset=utf-8",
                "cache-control": "no-cache",
                "x-accel-buffering": "no",
            }
            await self._send(start_message(200, headers.for_client(upstream) | own | self.own_headers()))

    async def _relay(self, reply: Reply, events: bytes) -> None:
        assert isinstance(reply, StreamedReply)
        await self._begin(reply.headers)
        data = self.output.relayed(reply, events)
        if reply.dialect is not self.dialect:  # some things are translated only when whole, and pings not at all
            if not data and time.monotonic() - self._sent_at < KEEPALIVE_SECONDS:
                return
            data, self._sent_at = data or self.output.alive(), time.monotonic()
        await self._send(body_message(data))

    async def _keep_alive(self) -> None:
        while True:
            await asyncio.sleep(KEEPALIVE_SECONDS)
            accepted = [sent for call in self.result.calls if (sent := call.exchange.accepted_headers) is not None]
            if accepted or self.result.request.clock.elapsed >= REFUSAL_SECONDS:
                await self._begin(accepted[-1] if accepted else {})
                await self._send(body_message(self.output.alive()))

    def _is_read_only_in_a_stream(self) -> bool:
        fault, sent = self.result.client_fault, self.result.request.client_headers
        return bool(fault and fault.kind == "overflow" and self.dialect.wants_overflow_in_stream(sent))

    def _error_event(self) -> Json | None:
        last = self.result.calls[-1] if self.result.calls else None
        broke_off = last.fault if last and last.exchange.is_relayed and last.fault and last.fault.detail else None
        if fault := self.result.client_fault or broke_off:
            own = self.dialect.wrap_error(dict(fault.detail) or {"message": fault.message})
            return (translated[1] if (translated := translate_error(fault, self.dialect)) else own) | self.extension()
        return error.body(self.dialect) | self.extension() if (error := self.error()) else None
