"""One attempt of a policy: whether it may be made, the call, and its check."""

import asyncio
import time
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Protocol

from passgate.checks import Check
from passgate.config import Config, Route
from passgate.engine import accounts, backoff, chaining, limits
from passgate.engine.accounts import Refused
from passgate.engine.limits import Skipped
from passgate.engine.planner import plan
from passgate.engine.records import Call, Request, Result
from passgate.policies.ladder import RAISED_TEMPERATURE
from passgate.policy import Action, Attempt, Limits, Outcome
from passgate.telemetry import Telemetry
from passgate.upstream.caller import Calling, Relay
from passgate.upstream.faults import Fault

_NOT_GATHERED = ("stream", "logprobs", "top_logprobs", "audio", "functions", "web_search_options")


class Judge(Protocol):
    async def check(self, request: Request, call: Call, earlier: Sequence[Call], seconds: float | None) -> Check: ...


@dataclass(kw_only=True)
class AttemptRunner:
    config: Config
    route: Route
    caller: Calling
    judge: Judge
    watch: Telemetry
    result: Result
    relay: Relay | None = None
    first_model: str | None = None
    bounced: Attempt | None = None
    """The attempt of an earlier request whose failure this one answers."""
    _overflow: Fault | None = None
    _refusal: Fault | None = None

    async def admit(self, attempt: Attempt, place: int, share: Limits | None = None) -> Call:
        """`place` is the attempt's in its batch, and `share` its part of the limits. Raises Skipped."""
        request, earlier = self.result.request, self.result.calls
        try:
            call = self._plan(attempt, place, share)
            if wait := backoff.wait_before(call, earlier):
                await asyncio.sleep(wait)
                call = self._plan(attempt, place, share)
            if request.account:
                await request.account.reserve(request, call, earlier)
        except Refused as refused:
            is_telling = self._refusal is None or refused.fault.status != 403  # a spent budget says more
            self._refusal = refused.fault if is_telling else self._refusal
            raise Skipped(str(refused)) from None
        earlier.append(call)
        self.result.stopped_because = None
        return call

    def skipped(self, attempt: Attempt, why: Skipped) -> Outcome:
        self.result.stopped_because = str(why)
        return Outcome(attempt=attempt, check=Check(verdict="failed", failure="upstream", reason=str(why)))

    async def carry_out(self, call: Call) -> Outcome | None:
        """What to tell the policy, or None if this settles the request."""
        request, asked, began = self.result.request, dict(call.params), time.monotonic()
        with self.watch.attempt(request, call):
            try:
                await make_call(self.caller, request, call, self.relay)
                if call.fault:
                    call.check = self._blame(call, call.fault)
                else:
                    others = [other for other in self.result.calls if other is not call]
                    call.check = await self.judge.check(request, call, others, self.left().seconds)
            finally:
                call.seconds += time.monotonic() - began
        if call.check is None or call.check.verdict != "failed" or call.relayed or call.is_final:
            return None
        return Outcome(
            attempt=call.attempt,
            check=call.check,
            params=asked,
            reply=call.reply.content.text if call.reply else None,
            candidate=call.candidate,
            cost=call.cost,
            kept=call.is_kept,
        )

    def give_up(self) -> None:
        """The client can act on an overflow, by shortening its history, and on a refusal."""
        if all(call.fault and call.fault.kind == "overflow" for call in self.result.calls):
            self.result.client_fault = self._overflow or self._refusal

    def left(self) -> Limits:
        return limits.remaining(self.route.settings.limits, self.result.calls, self.result.request.elapsed)

    def _plan(self, attempt: Attempt, place: int, share: Limits | None) -> Call:
        request, earlier = self.result.request, self.result.calls
        model = self.config.model(attempt.model)
        if model is None:
            raise LookupError(f'it asked for "{attempt.model}", which is not a model in the config')
        call = plan(request, attempt, model, earlier, escalated=attempt.model != self.first_model)
        accounts.require_permitted(request, call, route_allows_external=self.route.settings.external)
        if self.bounced and not earlier:
            call.action = _action_after(self.bounced, attempt)
        if place:
            _set_apart(call, place)
        call.is_gathered = share is not None and _can_be_gathered(call)
        if overflow := backoff.overflow(call):
            self._overflow = overflow
            raise Skipped(overflow.message)
        left = self.left()
        limits.reserve(call, share.model_copy(update={"seconds": left.seconds}) if share else left, earlier)
        if attempt.limits:
            limits.reserve(call, attempt.limits, earlier)
        if self.route.retry_seconds and earlier:
            deadline = Limits(seconds=self.route.retry_seconds)
            limits.reserve(call, limits.remaining(deadline, (), request.elapsed), earlier)
        backoff.rule_out(call, earlier)
        return call

    def _blame(self, call: Call, fault: Fault) -> Check | None:
        """A fault is the client's own if the first model rejects what the client itself sent."""
        calls = self.result.calls
        rejected = fault.kind == "bad_request" or (fault.kind == "denied" and self.config.upstream)
        if rejected and call.attempt.model == calls[0].attempt.model and not any(other.reply for other in calls):
            self.result.client_fault = fault
            return None
        if fault.kind == "overflow":
            self._overflow = fault
        return Check(verdict="failed", failure="upstream", reason=fault.message)


async def make_call(caller: Calling, request: Request, call: Call, relay: Relay | None) -> None:
    try:
        await caller(request, call, relay)
        chaining.adopt_cost(call)
    finally:
        if request.account:
            request.account.settle(request, call)


def _can_be_gathered(call: Call) -> bool:
    """Whether a whole reply is wanted, and one can be put together from a stream with nothing lost."""
    return call.params.get("n") in (None, 1) and not any(map(call.params.get, _NOT_GATHERED))


def _set_apart(call: Call, place: int) -> None:
    """Samples that are drawn together must be able to differ. A policy cannot see the model's own parameters."""
    if call.params.get("temperature") == 0 and "temperature" not in call.attempt.params:
        call.params["temperature"] = RAISED_TEMPERATURE
    if isinstance(seed := call.params.get("seed"), int) and seed >= 0:
        call.params["seed"] = seed + place


def _action_after(bounced: Attempt, attempt: Attempt) -> Action:
    if attempt.model != bounced.model:
        return "escalate"
    return "resample" if list(attempt.messages) == list(bounced.messages) else "repair"
