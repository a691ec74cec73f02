"""The most that a call can cost before it is made, for limits and budgets, which must not count too little."""

from collections.abc import Callable, Sequence
from dataclasses import replace

from passgate.metering import prices, tokens
from passgate.policy import Cost
from passgate.providers import OTHER_LENGTHS
from passgate.records import Call, CallPlan

MIN_USEFUL_REPLY = 16
# The estimate suits prose. Code takes more tokens, and a chat template adds some.
PROMPT_MARGIN, TEMPLATE_TOKENS = 1.35, 32


def charge(call: Call) -> Cost:
    """A call whose length is unknown may be billed in full, so it keeps what it reserved."""
    cost, plan = call.cost, call.plan
    if cost.completion_tokens is not None:
        return cost
    reserved = tokens.length_limit(plan.params) or 0
    usd = max_usd(plan, cost.prompt_tokens or 0, reserved) if plan.price else cost.usd
    return replace(cost, completion_tokens=reserved, usd=usd)


def max_usd(plan: CallPlan, prompt_tokens: int, reply_tokens: int) -> float:
    """At the highest rates that could apply."""
    price = prices.price_of(plan.model, prompt_tokens, str(plan.params.get("service_tier")))
    if price is None:
        return 0
    rates = max(price.input, price.cache_write or 0), max(price.output, price.reasoning or 0)
    return (prompt_tokens * rates[0] + reply_tokens * rates[1]) / 1e6


def room_in_context(plan: CallPlan, earlier: Sequence[Call]) -> int | None:
    return plan.context and max(plan.context - prompt_bound(plan, earlier), MIN_USEFUL_REPLY)


def limit_length(plan: CallPlan, length: int, earlier: Sequence[Call]) -> CallPlan:
    max_tokens, droppable = min(length, plan.max_tokens or length), plan.droppable
    asked = tokens.length_limit(plan.params)
    keys = [key for key in tokens.LENGTH_KEYS if key in plan.params] or ["max_tokens"]
    if asked is None:
        droppable |= set(keys)
        length = min(length, room_in_context(plan, earlier) or length)
    params = {**plan.params, **dict.fromkeys(keys, min(length, asked or length))}
    for key in params.keys() & OTHER_LENGTHS:
        if not (isinstance(params[key], int) and 0 < params[key] <= length):
            params[key] = length
    return replace(plan, params=params, max_tokens=max_tokens, droppable=droppable)


def _with_margin(plan: CallPlan) -> int:
    return int(plan.estimate_prompt() * PROMPT_MARGIN) + TEMPLATE_TOKENS


def prompt_bound(plan: CallPlan, earlier: Sequence[Call], measure: Callable[[CallPlan], int] = _with_margin) -> int:
    """A high estimate, corrected by what this model has counted so far."""
    bound = own = measure(plan)
    for other in earlier:
        if other.attempt.model == plan.attempt.model and other.usage.source == "reported":
            counted, is_same = other.usage.prompt_tokens or 0, other.attempt.messages == plan.attempt.messages
            bound = counted if is_same else max(bound, counted + own - measure(other.plan))
    return bound
