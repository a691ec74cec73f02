"""Holds a call within the limits on seconds, tokens, dollars and joules."""

from collections.abc import Sequence
from dataclasses import replace

from passgate import prices
from passgate.engine import tokens
from passgate.engine.records import Call
from passgate.tasks import Cost, Limits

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
        clamp(call, amount // replies, prompt)


def clamp(call: Call, most: int, prompt: int) -> None:
    call.most_tokens = min(most, call.most_tokens or most)
    asked = tokens.length_limit(call.params)
    keys = [key for key in tokens.LENGTH_KEYS if key in call.params] or ["max_tokens"]
    if asked is None:
        call.droppable |= set(keys)
        if context := call.context:
            most = min(most, max(context - prompt, SHORTEST_USEFUL_REPLY))
    call.params |= dict.fromkeys(keys, min(most, asked or most))


def prompt_bound(call: Call, earlier: Sequence[Call]) -> int:
    """An estimate with a margin, raised to fit what this model has counted so far."""
    estimate = prompt_estimate(call)
    bound = int(estimate * PROMPT_MARGIN) + TEMPLATE_TOKENS
    for other in earlier:
        if other.attempt.model == call.attempt.model and other.usage.source == "reported":
            added = int((estimate - prompt_estimate(other)) * PROMPT_MARGIN)
            counted = other.usage.prompt_tokens or 0
            bound = counted if other.attempt.messages == call.attempt.messages else max(bound, counted + added)
    return bound


def prompt_estimate(call: Call) -> int:
    return tokens.estimate_prompt({**call.params, "messages": call.attempt.messages})
