"""Holds a call within the limits on seconds, tokens, dollars and joules."""

from collections.abc import Callable, Sequence
from dataclasses import replace

from passgate.engine.records import Call
from passgate.metering import prices, tokens
from passgate.policy import Cost, Limits
from passgate.providers import OTHER_LENGTHS

SHORTEST_USEFUL_REPLY = 16
# The estimate suits prose. Code takes more tokens, and a chat template adds some.
PROMPT_MARGIN, TEMPLATE_TOKENS = 1.35, 32


class Skipped(Exception):
    """The attempt is not made, and the policy goes on. The message says why."""


def remaining(limits: Limits, calls: Sequence[Call], elapsed: float) -> Limits:
    return limits.less([Cost(seconds=elapsed), *(replace(charge(call), seconds=0) for call in calls)])


def charge(call: Call) -> Cost:
    """A call whose length is unknown may be billed in full, so it keeps what it reserved."""
    cost = call.cost
    if cost.completion_tokens is not None:
        return cost
    reserved = tokens.length_limit(call.params) or 0
    usd = most_usd(call, cost.prompt_tokens or 0, reserved) if call.price else cost.usd
    return replace(cost, completion_tokens=reserved, usd=usd)


def most_usd(call: Call, prompt_tokens: int, reply_tokens: int) -> float:
    """At the dearest rates that could apply."""
    price = prices.price_of(call.model, prompt_tokens, str(call.params.get("service_tier")))
    if price is None:
        return 0
    rates = max(price.input, price.cache_write or 0), max(price.output, price.reasoning or 0)
    return (prompt_tokens * rates[0] + reply_tokens * rates[1]) / 1e6


def reserve(call: Call, left: Limits, earlier: Sequence[Call]) -> None:
    """Bound the call's time and length by what is left, or raise Skipped."""
    for name, amount in left:
        if amount is not None and amount <= 0:
            raise Skipped(f"the limit on {name} was reached")
    if left.seconds:
        call.most_seconds = min(left.seconds, call.most_seconds or left.seconds)
    if not (left.tokens or (left.usd and call.price)):
        return
    prompt = prompt_bound(call, earlier)
    affordable = {"tokens": left.tokens - prompt} if left.tokens else {}
    if left.usd and call.price:
        spare = left.usd - most_usd(call, prompt, 0)
        if (each := most_usd(call, prompt, 1) - most_usd(call, prompt, 0)) or spare < 0:
            affordable["usd"] = int(round(spare / (each or 1e-15), 6))
    replies = call.params["n"] if isinstance(call.params.get("n"), int) and call.params["n"] > 0 else 1
    for name, amount in affordable.items():
        if amount // replies < min(SHORTEST_USEFUL_REPLY, tokens.length_limit(call.params) or SHORTEST_USEFUL_REPLY):
            raise Skipped(f"the limit on {name} leaves no room for a call to {call.attempt.model}")
        clamp(call, amount // replies, earlier)


def room_in_context(call: Call, earlier: Sequence[Call]) -> int | None:
    context = call.context
    return context and max(context - prompt_bound(call, earlier), SHORTEST_USEFUL_REPLY)


def clamp(call: Call, most: int, earlier: Sequence[Call]) -> None:
    call.most_tokens = min(most, call.most_tokens or most)
    asked = tokens.length_limit(call.params)
    keys = [key for key in tokens.LENGTH_KEYS if key in call.params] or ["max_tokens"]
    if asked is None:
        call.droppable |= set(keys)
        most = min(most, room_in_context(call, earlier) or most)
    call.params |= dict.fromkeys(keys, min(most, asked or most))
    for key in call.params.keys() & OTHER_LENGTHS:
        if not (isinstance(call.params[key], int) and 0 < call.params[key] <= most):
            call.params[key] = most


def _with_margin(call: Call) -> int:
    return int(call.prompt_estimate * PROMPT_MARGIN) + TEMPLATE_TOKENS


def prompt_bound(call: Call, earlier: Sequence[Call], measure: Callable[[Call], int] = _with_margin) -> int:
    """A high estimate, put right by what this model has counted so far."""
    bound = own = measure(call)
    for other in earlier:
        if other.attempt.model == call.attempt.model and other.usage.source == "reported":
            counted, is_same = other.usage.prompt_tokens or 0, other.attempt.messages == call.attempt.messages
            bound = counted if is_same else max(bound, counted + own - measure(other))
    return bound
