"""One call on the wire, sent again for as long as a refusal tells what to change."""

import asyncio
import contextlib
import copy
import re
import time
from collections.abc import AsyncIterator, Awaitable, Callable
from dataclasses import replace

from passgate import redaction
from passgate.metering import tokens
from passgate.metering.receipts import Receipt
from passgate.metering.tokens import Usage
from passgate.providers import Provider, UpstreamError, UpstreamResponse
from passgate.records import Exchange, Request
from passgate.upstream import faults
from passgate.upstream.faults import Fault
from passgate.upstream.model_memory import ModelMemory
from passgate.upstream.refusals import Refusal
from passgate.upstream.replies import NamedStream, Reply, ReportedError, StreamedReply, WholeReply
from passgate.upstream.request_builder import RequestBuilder
from passgate.upstream.wire.values import Json, Untranslatable

MAX_ADJUSTMENTS = 12
MAX_ERROR_BYTES = 2**20
CLOSING_SECONDS = 0.05
MAX_OPENING_TOKENS = 8

# Servers open a stream with a role, or with comments, while they are still reading the prompt.
_GENERATED = re.compile(
    rb'"(?:content|text|reasoning|reasoning_content|arguments|thinking|partial_json|delta)"\s*:\s*"[^"]'
)

Relay = Callable[[Reply, bytes], Awaitable[None]]


class Transfer:
    def __init__(
        self, provider: Provider, request: Request, exchange: Exchange, relay: Relay | None, memory: ModelMemory
    ) -> None:
        self._provider = provider
        self._exchange = exchange
        self._relay = relay
        self._received: Reply | None = None
        self._is_read = False
        self.builder = RequestBuilder(request, exchange.plan, memory)
        self.is_refused = False
        self.first_token_at: float | None = None

    @property
    def receipt(self) -> Receipt:
        return self._received.receipt if self._received else Receipt()

    async def run(self) -> None:
        exchange, builder = self._exchange, self.builder
        if fault := builder.foreseen_cut():
            exchange.fault, self.is_refused = fault, True
            return
        for _ in range(MAX_ADJUSTMENTS):
            exchange.fault, exchange.is_translated, self.is_refused = None, builder.is_translated, False
            try:
                body = builder.body()
            except Untranslatable as error:
                self.is_refused = True
                exchange.fault = faults.own(400, str(error), "untranslatable", error.param)
                if error.param not in builder.plan.params or not builder.fitter.adjust(Refusal(exchange.fault)):
                    return
                continue
            exchange.left_out = frozenset(builder.fitter.left_out)
            exchange.fault = await self._send(body)
            if not (
                exchange.fault and self.is_refused and not exchange.is_relayed and builder.answer(exchange.fault, body)
            ):
                return

    async def _send(self, body: Json) -> Fault | None:
        exchange, builder = self._exchange, self.builder
        self._received, self._is_read = None, False
        if not getattr(self._provider, "only_reads", False):  # litellm, for one, changes the messages that it is given
            body = copy.deepcopy(body)
        async with self._provider.post(builder.model, builder.path, body, builder.headers) as response:
            if not 200 <= response.status < 300:
                self.is_refused = True
                content = await read_body(response)
                return faults.from_response(response.status, response.headers, content, builder.dialect)
            exchange.accepted_headers = response.headers
            try:
                reply = await self._receive(response)
            except ReportedError as error:
                self.is_refused = not self._has_generated
                return faults.from_error_in_reply(error.error, builder.dialect)
        reply.full_names = builder.full_names
        if not self.is_refused:
            builder.learn_from(reply)
            builder.note_cut(reply)
        # An answer to a part of the prompt is no answer, but one that the client has begun to read must stand.
        if not exchange.is_relayed and (fault := builder.foreseen_cut()):
            return fault
        exchange.reply = reply
        return None

    async def _receive(self, response: UpstreamResponse) -> Reply:
        plan, dialect = self.builder.plan, self.builder.dialect
        wants_stream = bool(plan.params.get("stream"))
        is_stream = plan.is_streamed and "application/json" not in response.headers.get("content-type", "")
        kind = WholeReply if not is_stream else NamedStream if dialect.codec else StreamedReply
        reply = self._received = kind(response.headers, dialect)
        try:
            await self._feed(reply, response.chunks)
            reply.close()
        except UpstreamError as error:
            if isinstance(reply, StreamedReply):
                is_usable = reply.is_whole
            else:  # whatever it is, the client would have got it with no proxy
                is_usable = plan.is_passthrough and self._is_read and not (wants_stream or self.builder.is_translated)
            if not is_usable:
                raise
            if isinstance(reply, WholeReply):  # it may be an error, with status 200
                self.is_refused = isinstance(error, ReportedError) and not self._has_generated
                reply.raw[:] = redaction.redact_error(bytes(reply.raw))
        if isinstance(reply, WholeReply):
            return reply.as_stream() if wants_stream else reply
        return reply if wants_stream else WholeReply.of(reply)

    async def _feed(self, reply: Reply, chunks: AsyncIterator[bytes]) -> None:
        async for chunk in chunks:
            ready = reply.feed(chunk)
            if not isinstance(reply, StreamedReply):
                continue
            if self.first_token_at is None and _GENERATED.search(chunk):
                self.first_token_at = time.monotonic()
            if ready and self._relay:
                self._exchange.is_relayed = self._exchange.is_relayed or b"data:" in ready  # not by a mere comment
                await self._relay(reply, ready)
            if reply.done:  # reading to the end keeps the connection for the next call, but is not worth a wait
                with contextlib.suppress(TimeoutError):
                    async with asyncio.timeout(CLOSING_SECONDS):
                        await anext(chunks, None)
                break
        self._is_read = True

    @property
    def _usage_so_far(self) -> Usage | None:
        reply = self._received
        return (reply.usage if reply else None) or (reply.usage_so_far if isinstance(reply, NamedStream) else None)

    @property
    def _has_generated(self) -> bool:
        if not (reply := self._received):
            return False
        usage = self._usage_so_far
        # Messages counts a few tokens in its first event, before the model has written any.
        is_counted = usage and (usage.completion_tokens or 0) > MAX_OPENING_TOKENS
        return bool(reply.content.generated or is_counted or reply.receipt.usd)

    def usage(self) -> Usage:
        reply = self._received
        if self.is_refused:
            return tokens.REFUSED
        # The count in a stream's first event says nothing of what was written before the stream broke off.
        is_cut = isinstance(reply, StreamedReply) and not reply.is_whole
        if reply and reply.usage and (not is_cut or (reply.usage.completion_tokens or 0) > MAX_OPENING_TOKENS):
            return reply.usage
        # Of a reply that never came, nobody knows how much was written.
        seen = reply if self._exchange.reply or isinstance(reply, StreamedReply) or self._has_generated else None
        written = tokens.estimate_text(seen.content.generated) if seen else None
        if begun := self._usage_so_far:
            written = max(written or 0, begun.completion_tokens or 0)
            return replace(begun, completion_tokens=written, source="estimated", is_prompt_reported=True)
        return Usage(prompt_tokens=self.builder.plan.estimate_prompt(), completion_tokens=written, source="estimated")


async def read_body(response: UpstreamResponse) -> bytes:
    body = bytearray()
    async for chunk in response.chunks:
        body += chunk
        if len(body) > MAX_ERROR_BYTES:
            break
    return bytes(body)
