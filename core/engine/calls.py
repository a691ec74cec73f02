"""Makes one model call, and measures it however it ends."""

import asyncio
import contextlib
import logging
import re
import time
from collections.abc import AsyncIterator, Awaitable, Callable, Mapping
from dataclasses import replace
from typing import Any

from passgate.energy.meter import Meter
from passgate.energy.spans import Span
from passgate.engine import billing, faults, tokens
from passgate.engine.faults import Fault
from passgate.engine.records import Call, Request
from passgate.engine.replies import Reply, ReportedError, StreamedReply, WholeReply
from passgate.engine.tokens import LENGTH_KEYS, Usage
from passgate.providers import ModelSettings, Provider, Unreachable, UpstreamError, UpstreamResponse

log = logging.getLogger("passgate")

MOST_ADJUSTMENTS = 6
MOST_ERROR_BYTES = 2**20
SMALLEST_GUESSED_LENGTH = 1024
SHORTEST_KEY = 8
CLOSING_SECONDS = 0.05

# Servers open a stream with a role, or with comments, while they are still reading the prompt.
_GENERATED = re.compile(rb'"(?:content|text|reasoning|reasoning_content|arguments)"\s*:\s*"[^"]')

Relay = Callable[[Reply, bytes], Awaitable[None]]
Calling = Callable[[Request, Call, Relay | None], Awaitable[None]]


class Caller:
    def __init__(self, providers: Mapping[str, Provider], meters: Mapping[str, Meter]) -> None:
        self._providers = providers
        self._meters = meters

    async def call(self, request: Request, call: Call, relay: Relay | None) -> None:
        """Set `call.reply` or `call.fault`, and the cost. With `relay`, a stream is passed on as it comes."""
        meter = self._meters.get(call.model.meter or "")
        span = meter.begin(request.id, call.number, call.attempt.model) if meter else None
        exchange = _Exchange(self._providers[call.model.provider_name], request, call, relay)
        seconds = min((limit for limit in (call.model.timeout, call.most_seconds) if limit), default=None)
        try:
            async with asyncio.timeout(seconds):
                await exchange.run()
        except TimeoutError:
            call.fault = Fault(kind="transient", message=f"timed out after {seconds or 0:.3g} s")
        except ReportedError as error:
            exchange.refused = not exchange.has_generated
            call.fault = faults.reported(error.error)
        except UpstreamError as error:
            exchange.refused = isinstance(error, Unreachable)
            call.fault = Fault(kind="transient", message=str(error)[:500])
        except Exception as error:
            log.exception("the provider of %s failed", call.attempt.model)
            call.fault = Fault(kind="transient", message=f"the provider failed ({type(error).__name__})")
        finally:
            call.fault = call.fault and _without_keys(call.fault, call.model, request.headers)
            call.usage = exchange.usage()
            if meter and span:
                call.energy = meter.end(_finished(span, call.usage, exchange.first_token))
                call.energy_source = meter.source
            call.bill = billing.bill(call.model, call.usage, exchange.service_tier, meter, call.energy)


def _without_keys(fault: Fault, model: ModelSettings, headers: Mapping[str, str]) -> Fault:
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

    def __init__(self, provider: Provider, request: Request, call: Call, relay: Relay | None) -> None:
        self._provider = provider
        self._request = request
        self._call = call
        self._relay = relay
        self._received: Reply | None = None
        self._is_read = False
        self.refused = False
        self.first_token: float | None = None

    @property
    def service_tier(self) -> str | None:
        return self._received.service_tier if self._received else None

    @property
    def _body(self) -> dict[str, Any]:
        call = self._call
        messages = {"messages": call.attempt.messages} if self._request.path == "chat/completions" else {}
        return {**({"model": call.model.model} if call.model.model else {}), **messages, **call.params}

    async def run(self) -> None:
        call, request = self._call, self._request
        model = call.model
        if call.attempt.params:
            model = model.model_copy(update={"params": {**model.params, **call.attempt.params}})
        for _ in range(MOST_ADJUSTMENTS):
            call.fault, self.refused = None, False
            async with self._provider.post(model, request.path, self._body, request.headers) as response:
                if 200 <= response.status < 300:
                    call.accepted = response.headers
                    call.reply = await self._receive(response)
                    return
                self.refused = True
                call.fault = faults.refusal(response.status, response.headers, await _read(response))
            if not self._adjust(call.fault):
                return

    async def _receive(self, response: UpstreamResponse) -> Reply:
        wants_stream = bool(self._call.params.get("stream"))
        streamed = wants_stream and "application/json" not in response.headers.get("content-type", "")
        reply = self._received = (StreamedReply if streamed else WholeReply)(response.headers)
        try:
            await self._feed(reply, response.chunks)
            reply.close()
        except UpstreamError as error:
            if isinstance(reply, StreamedReply):  # a whole answer is good, however the connection ended
                finished = bool(reply.done or reply.finish_reason) and bool(reply.head or reply.tail)
                usable = finished and not isinstance(error, ReportedError)
            else:  # whatever it is, the client would have got it with no proxy
                usable = self._call.passes_through and self._is_read and not wants_stream
            if not usable:
                raise
        return reply.as_stream() if wants_stream and isinstance(reply, WholeReply) else reply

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

    def _adjust(self, fault: Fault) -> bool:
        call, params = self._call, self._call.params
        length = next((key for key in LENGTH_KEYS if key in params), None)
        blamed = fault.blames(call.droppable & params.keys())
        if blamed == "max_tokens" and b"max_completion_tokens" in fault.body and b"nsupported" in fault.body:
            params["max_completion_tokens"] = params.pop("max_tokens")
        elif length and call.most_tokens and (blamed == length or fault.kind == "overflow"):
            # A limit needs some length to be sent, but what it could pay for may be more than the model allows.
            if length not in call.droppable or params[length] <= SMALLEST_GUESSED_LENGTH:
                return False
            params[length] = max(params[length] // 4, SMALLEST_GUESSED_LENGTH)
        elif blamed:
            del params[blamed]
        else:
            return False
        return True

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
        return Usage(
            prompt_tokens=tokens.estimate_prompt(self._body),
            completion_tokens=tokens.estimate_text(seen.content.generated) if seen else None,
            source="estimated",
        )


async def _read(response: UpstreamResponse) -> bytes:
    body = bytearray()
    async for chunk in response.chunks:
        body += chunk
        if len(body) > MOST_ERROR_BYTES:
            break
    return bytes(body)
