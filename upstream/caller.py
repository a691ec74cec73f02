"""Makes one model call, and measures it however it ends."""

import asyncio
import contextlib
import logging
import re
import time
from collections.abc import AsyncIterator, Awaitable, Callable, Mapping
from dataclasses import replace
from functools import partial

from passgate import redaction
from passgate.engine.records import Call, Request
from passgate.metering import billing, tokens
from passgate.metering.energy.meter import Meter
from passgate.metering.energy.spans import Span
from passgate.metering.tokens import Usage
from passgate.providers import ModelSettings, Provider, Unreachable, UpstreamError, UpstreamResponse
from passgate.upstream import faults
from passgate.upstream.faults import Fault
from passgate.upstream.load_balancer import LoadBalancer, is_managed
from passgate.upstream.replies import NamedStream, Reply, ReportedError, StreamedReply, WholeReply
from passgate.upstream.request_builder import RequestBuilder
from passgate.upstream.wire import errors
from passgate.upstream.wire.reasoning_cache import ReasoningCache
from passgate.upstream.wire.values import Untranslatable

log = logging.getLogger("passgate")

MOST_ADJUSTMENTS = 6
MOST_ERROR_BYTES = 2**20
SHORTEST_KEY = 8
CLOSING_SECONDS = 0.05

# Servers open a stream with a role, or with comments, while they are still reading the prompt.
_GENERATED = re.compile(
    rb'"(?:content|text|reasoning|reasoning_content|arguments|thinking|partial_json|delta)"\s*:\s*"[^"]'
)

Relay = Callable[[Reply, bytes], Awaitable[None]]
Calling = Callable[[Request, Call, Relay | None], Awaitable[None]]


class Caller:
    def __init__(
        self,
        providers: Mapping[str, Provider],
        meters: Mapping[str, Meter],
        deployments: LoadBalancer,
        thoughts: ReasoningCache,
    ) -> None:
        self._deployments = deployments
        self._providers = providers
        self._meters = meters
        self._thoughts = thoughts

    async def call(self, request: Request, call: Call, relay: Relay | None) -> None:
        """Set `call.reply` or `call.fault`, and the cost. With `relay`, a stream is passed on as it comes."""
        if is_managed(call.model):
            await self._deployments.carry(request, call, partial(self._send, request, call, relay))
        else:
            await self._send(request, call, relay, call.most_seconds)

    async def _send(self, request: Request, call: Call, relay: Relay | None, most_seconds: float | None) -> None:
        call.sent_at = time.time()
        meter = self._meters.get(call.model.meter or "")
        span = meter.begin(request.id, call.number, call.attempt.model) if meter else None
        exchange = _Exchange(self._providers[call.model.provider_name], request, call, relay, self._thoughts)
        seconds = min((limit for limit in (call.model.timeout, most_seconds) if limit), default=None)
        try:
            async with asyncio.timeout(seconds):
                await exchange.run()
        except TimeoutError:
            call.fault = Fault(kind="transient", message=f"timed out after {seconds or 0:.3g} s")
        except ReportedError as error:
            exchange.refused = not exchange.has_generated
            call.fault = faults.reported(error.error, exchange.outgoing.api)
        except UpstreamError as error:
            exchange.refused = isinstance(error, Unreachable)
            call.fault = Fault(kind="transient", message=str(error)[:500])
        except Exception as error:
            log.exception("the provider of %s failed", call.attempt.model)
            call.fault = Fault(kind="transient", message=f"the provider failed ({type(error).__name__})")
        finally:
            call.fault = call.fault and without_keys(call.fault, call.model, request.headers)
            call.usage = exchange.usage()
            if meter and span:
                call.energy = meter.end(_finished(span, call.usage, exchange.first_token))
                call.energy_source = meter.source
            call.bill = billing.bill(call.model, call.usage, exchange.service_tier, meter, call.energy)


def without_keys(fault: Fault, model: ModelSettings, headers: Mapping[str, str]) -> Fault:
    """Some servers quote the key that they refuse. The client may see its own, but the ledger may not."""
    message, body = fault.message, fault.body
    if model.api_key and len(key := model.api_key.get_secret_value().strip()) >= SHORTEST_KEY:
        message, body = message.replace(key, "[api_key]"), body.replace(key.encode(), b"[api_key]")
    for name in ("authorization", "api-key", "x-api-key"):
        if len(key := headers.get(name, "").rpartition(" ")[2]) >= SHORTEST_KEY:
            message = message.replace(key, "[api_key]")
    return replace(fault, message=message, body=body)


def _finished(span: Span, usage: Usage, first_token: float | None) -> Span:
    return replace(
        span,
        first_token=first_token,
        end=time.monotonic(),
        prompt_tokens=(usage.prompt_tokens or 0) - (usage.cached_tokens or 0),
        generated_tokens=usage.completion_tokens,
        exact_tokens=usage.source == "reported",
        fate="refused" if usage.source == "refused" else "logged",
    )


class _Exchange:
    """One call on the wire, sent again without any parameter that it may drop and the model rejects."""

    def __init__(
        self, provider: Provider, request: Request, call: Call, relay: Relay | None, thoughts: ReasoningCache
    ) -> None:
        self._provider = provider
        self._request = request
        self._call = call
        self._relay = relay
        self.outgoing = RequestBuilder(request, call, thoughts)
        self._received: Reply | None = None
        self._is_read = False
        self.refused = False
        self.first_token: float | None = None

    @property
    def service_tier(self) -> str | None:
        return self._received.service_tier if self._received else None

    async def run(self) -> None:
        call, outgoing = self._call, self.outgoing
        for _ in range(MOST_ADJUSTMENTS):
            call.fault, self.refused = None, False
            try:
                body = outgoing.body()
            except Untranslatable as error:
                self.refused = True
                call.fault = faults.own(400, errors.body("chat", 400, str(error), "untranslatable", error.param))
                if error.param not in call.params or not outgoing.adjust(call.fault):
                    return
                continue
            async with self._provider.post(outgoing.model, outgoing.path, body, outgoing.headers) as response:
                if 200 <= response.status < 300:
                    call.accepted = response.headers
                    call.reply = await self._receive(response)
                    outgoing.note(call.reply)
                    return
                self.refused = True
                fault = faults.refusal(response.status, response.headers, await read_body(response), outgoing.api)
            call.fault = fault
            if not (outgoing.fall_back(fault) or outgoing.concede(fault, body) or outgoing.adjust(fault)):
                return

    async def _receive(self, response: UpstreamResponse) -> Reply:
        wants_stream = bool(self._call.params.get("stream"))
        streamed = self._call.is_streamed and "application/json" not in response.headers.get("content-type", "")
        api = self.outgoing.api
        kind = WholeReply if not streamed else StreamedReply if api == "chat" else NamedStream
        reply = self._received = kind(response.headers, api)
        try:
            await self._feed(reply, response.chunks)
            reply.close()
        except UpstreamError as error:
            if isinstance(reply, StreamedReply):  # a whole answer is good, however the connection ended
                finished = bool(reply.done or reply.finish_reason) and bool(reply.head or reply.tail)
                usable = finished and not isinstance(error, ReportedError)
            else:  # whatever it is, the client would have got it with no proxy
                usable = self._call.passes_through and self._is_read and not wants_stream and self._is_the_clients(api)
            if not usable:
                raise
            if isinstance(reply, WholeReply):  # it may be an error, with status 200
                reply.raw[:] = redaction.redact_error(bytes(reply.raw))
        if isinstance(reply, WholeReply):
            return reply.as_stream() if wants_stream else reply
        return reply if wants_stream else WholeReply.of(reply)

    async def _feed(self, reply: Reply, chunks: AsyncIterator[bytes]) -> None:
        async for chunk in chunks:
            ready = reply.feed(chunk)
            if not isinstance(reply, StreamedReply):
                continue
            if self.first_token is None and _GENERATED.search(chunk):
                self.first_token = time.monotonic()
            if ready and self._relay:
                self._call.relayed = self._call.relayed or b"data:" in ready  # a comment commits to nothing
                await self._relay(reply, ready)
            if reply.done:  # reading to the end keeps the connection for the next call, but is not worth a wait
                with contextlib.suppress(TimeoutError):
                    async with asyncio.timeout(CLOSING_SECONDS):
                        await anext(chunks, None)
                break
        self._is_read = True

    def _is_the_clients(self, api: str) -> bool:
        return api == (self._request.origin.path if self._request.origin else "chat")

    @property
    def has_generated(self) -> bool:
        return bool(self._received and self._received.content.generated)

    def usage(self) -> Usage:
        reply = self._received
        if self.refused:
            return tokens.REFUSED
        if reply and reply.usage:
            return reply.usage
        # Of a reply that never came, nobody knows how much was written.
        seen = reply if self._call.reply or isinstance(reply, StreamedReply) else None
        written = tokens.estimate_text(seen.content.generated) if seen else None
        if isinstance(reply, NamedStream) and (begun := reply.usage_so_far):
            written = max(written or 0, begun.completion_tokens or 0)
            return replace(begun, completion_tokens=written, source="estimated", is_prompt_reported=True)
        return Usage(prompt_tokens=self._call.prompt_estimate, completion_tokens=written, source="estimated")


async def read_body(response: UpstreamResponse) -> bytes:
    body = bytearray()
    async for chunk in response.chunks:
        body += chunk
        if len(body) > MOST_ERROR_BYTES:
            break
    return bytes(body)
