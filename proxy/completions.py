"""OpenAI's Chat Completions, and the completions and embeddings that pass through beside it."""

import asyncio
import json
import time
from collections.abc import Mapping
from typing import Any

from starlette.requests import Request as HttpRequest
from starlette.responses import Response
from starlette.types import Receive, Scope, Send

from passgate.config.problems import suggestion
from passgate.engine.gate import Gate
from passgate.engine.records import Request, Result
from passgate.engine.replies import Reply, StreamedReply, WholeReply, encode_event
from passgate.engine.rows import summary
from passgate.engine.splitting import assign
from passgate.proxy import body, headers
from passgate.proxy.errors import ApiError
from passgate.proxy.joining import Underway
from passgate.proxy.watched import WatchedResponse, body_message, start_message

KEEPALIVE_SECONDS = 1.0
# Once a stream has begun its status is fixed, so an upstream gets this long to turn the request down.
REFUSAL_SECONDS = 4.0


async def handle(gate: Gate, underway: Underway, http: HttpRequest, path: str) -> Response:
    chat, config = path == "chat/completions", gate.config
    raw = await body.read_bytes(http)
    fields, envelope = body.parse(raw, body.ChatEnvelope if chat else body.Envelope)
    if not (envelope.model or config.upstream):  # a server with one model may need no name
        raise ApiError(400, "model: Field required.", "invalid_type", "model")
    routed = chat and (envelope.model in config.splits or config.route(envelope.model) is not None)
    if not routed and config.model(config.first_model(envelope.model)) is None:
        hint = suggestion(envelope.model, config.names)
        raise ApiError(404, f'There is no model "{envelope.model}"; {hint}', "model_not_found", "model")
    extension = envelope.passgate or body.Extension()
    request = Request(
        name=envelope.model,
        body={key: value for key, value in fields.items() if key not in ("model", "passgate")},
        path=path,
        client_headers=http.headers,
        headers=headers.going_up(http.headers, with_credentials=config.upstream is not None),
        query=http.url.query if config.upstream else "",
        session=extension.session or headers.session(http.headers),
        task_id=None if extension.task_id is None else str(extension.task_id),
        tags={key: tag if isinstance(tag, str) else json.dumps(tag) for key, tag in (extension.tags or {}).items()},
    )
    if routed and request.name in config.splits:
        request.assignment = assign(config.splits[request.name], request)
    if routed:
        tests = "\n".join(extension.tests) if isinstance(extension.tests, list) else extension.tests
        try:
            await gate.find_tests(request, tests if tests and tests.strip() else None, extension.language)
        except ValueError as error:
            raise ApiError(400, str(error), "invalid_tests", "passgate.tests") from None
    response = (_Streamed if envelope.stream and path != "embeddings" else _Whole)(gate, Result(request=request))
    return underway.joinable(response, path, raw, http.headers, request.session)


class _Whole(WatchedResponse):
    def __init__(self, gate: Gate, result: Result) -> None:
        super().__init__()
        self.gate = gate
        self.result = result

    async def respond(self, scope: Scope, receive: Receive, send: Send) -> None:
        await self.gate.answer(self.result)
        await self.whole_response()(scope, receive, send)

    def whole_response(self) -> Response:
        result, reply = self.result, self.result.reply
        if fault := result.client_fault:
            response = Response(fault.body, fault.status or 400, headers.coming_back(fault.headers))
        elif error := self.error():
            response = error.response(**self.extension())
        else:
            assert isinstance(reply, WholeReply)
            extension = self.extension()
            content = json.dumps(reply.body | extension).encode() if extension else bytes(reply.raw)
            response = Response(content, 200, headers.coming_back(reply.headers), "application/json")
        response.headers["x-passgate-id"] = result.request.id
        if result.verdict:
            response.headers["x-passgate-verdict"] = result.verdict
        return response

    def extension(self) -> dict[str, Any]:
        return {"passgate": summary(self.result)} if self.result.is_summarised else {}

    def error(self) -> ApiError | None:
        result = self.result
        if result.reply is None:
            fault = result.calls[-1].fault if result.calls else None
            waits = {name: value for name, value in (fault.headers if fault else {}).items() if "retry-after" in name}
            if len(result.calls) > 1:  # or the official SDKs would multiply our retries by theirs
                waits["x-should-retry"] = "false"
            return ApiError(502, f"No attempt brought a reply: {result.reason}", "no_reply", headers=waits)
        route = self.gate.config.route(result.request.route)
        if result.verdict == "failed" and route and route.settings.on_failure == "error":
            return ApiError(422, f"No attempt passed the tests: {result.reason}", "tests_failed")
        return None


class _Streamed(_Whole):
    """With no tests, events go out as they come. With tests, empty deltas do, and then the served reply."""

    _begun = False
    _kept_alive = False

    async def respond(self, scope: Scope, receive: Receive, send: Send) -> None:
        self._send = send
        keepalive = asyncio.create_task(self._keep_alive()) if self.result.request.held else None
        try:
            await self.gate.answer(self.result, self._relay)
        finally:
            if keepalive:
                keepalive.cancel()
        reply, served, error = self.result.reply, self.result.served, self._error_event()
        if error and not self._begun:
            await self.whole_response()(scope, receive, send)
        elif error:
            await send(body_message(encode_event(error), last=True))
        else:
            assert isinstance(reply, StreamedReply)
            await self._begin(reply.headers)
            await send(body_message(self._rest(reply, bool(served and served.relayed)), last=True))

    async def _begin(self, upstream: Mapping[str, str]) -> None:
        if not self._begun:
            self._begun = True
            own = {
                "content-type": "text/event-stream; charset=utf-8",
                "cache-control": "no-cache",
                "x-accel-buffering": "no",
                "x-passgate-id": self.result.request.id,
            }
            await self._send(start_message(200, headers.coming_back(upstream) | own))

    async def _relay(self, reply: Reply, events: bytes) -> None:
        await self._begin(reply.headers)
        await self._send(body_message(events))

    @property
    def _stream_id(self) -> str:
        return f"chatcmpl-{self.result.request.id}"

    def _empty_chunk(self) -> dict[str, Any]:
        return {
            "id": self._stream_id,
            "object": "chat.completion.chunk",
            "created": int(time.time()),
            "model": self.result.request.name,
            "choices": [{"index": 0, "delta": {}, "finish_reason": None}],
        }

    async def _keep_alive(self) -> None:
        """Empty deltas, because some agents do not count an SSE comment as a sign of life."""
        while True:
            await asyncio.sleep(KEEPALIVE_SECONDS)
            accepted = [call.accepted for call in self.result.calls if call.accepted is not None]
            if accepted or self.result.request.elapsed >= REFUSAL_SECONDS:
                self._kept_alive = True
                await self._begin(accepted[-1] if accepted else {})
                await self._send(body_message(encode_event(self._empty_chunk())))

    def _error_event(self) -> dict[str, Any] | None:
        last = self.result.calls[-1] if self.result.calls else None
        broke_off = last.fault if last and last.relayed and last.fault and last.fault.detail else None
        if fault := self.result.client_fault or broke_off:
            return {"error": dict(fault.detail) or {"message": fault.message}, **self.extension()}
        return error.body | self.extension() if (error := self.error()) else None

    def _rest(self, reply: StreamedReply, relayed: bool) -> bytes:
        options = self.result.request.body.get("stream_options") or {}
        tail = [
            part for part in reply.tail if options.get("include_usage") or part.get("choices") or not part.get("usage")
        ]
        if extension := self.extension():
            if not tail:
                last = next(reply.head_events(), {})
                tail = [self._empty_chunk() | {key: last[key] for key in ("id", "model") if key in last}]
            tail[-1] = tail[-1] | extension
        if self._kept_alive:  # every chunk of a stream has one id, and some SDKs insist on it
            events = [encode_event(part | {"id": self._stream_id}) for part in (*reply.head_events(), *tail)]
        else:
            events = [*(() if relayed else reply.head), *map(encode_event, tail)]
        return b"".join(events) + b"data: [DONE]\n\n"
