"""The most that a call can cost before it is made, for limits and budgets, which must not count too little."""

import math
from collections.abc import Callable, Sequence
from dataclasses import replace

from passgate.metering import price_table, prices, tokens
from passgate.metering.price_table import Entry, Rates
from passgate.metering.receipts import Options
from passgate.metering.requested import Requested
from passgate.metering.tokens import Usage
from passgate.policy import Cost
from passgate.providers import OTHER_LENGTHS, ModelSettings
from passgate.records import Call, CallPlan, Request

MIN_USEFUL_REPLY = 16
AMPLE_REPLY = 4096
UNSEEN_TOKENS_A_SECOND = 1000
# The estimate suits prose. Code takes more tokens, and a chat template adds some.
PROMPT_MARGIN, TEMPLATE_TOKENS = 1.35, 32
MIN_COMPACTED_TOKENS = 50_000
"""The lowest trigger that Anthropic's compaction takes."""
UNLISTED_FACTORS = {"service_tier": 2.5, "speed": 6, "inference_geo": 1.1}
"""For an option that has no listed rate, the highest surcharge of its kind that a provider has had."""
MAX_TEMPLATE_TOKENS = 128
TOOLS_TOKENS = 1000
"""A provider adds its own instructions on calling tools."""
ATTACHMENT_TOKENS, MAX_ATTACHMENT_TOKENS = 5000, 20_000


def charge(call: Call) -> Cost:
    """A call whose length is unknown may be billed in full, so it keeps what it reserved."""
    cost, plan = call.cost, call.plan
    if cost.completion_tokens is not None:
        return replace(cost, usd=usd_or_bound(plan, call.usage, cost.usd))
    reserved = tokens.length_limit(plan.params) or 0
    usd = max_usd(plan, cost.prompt_tokens or 0, reserved) if plan.price else cost.usd
    return replace(cost, completion_tokens=reserved, usd=usd)


def usd_or_bound(plan: CallPlan, usage: Usage, usd: float | None) -> float | None:
    """A call that could not be priced was not free: its tokens count at the highest rates."""
    if usd is not None or plan.price is None:
        return usd
    return max_usd(plan, usage.prompt_tokens or 0, usage.completion_tokens or 0)


def max_usd(plan: CallPlan, prompt_tokens: int, reply_tokens: int) -> float:
    return usd_bound(plan, prompt_tokens)(reply_tokens)


def usd_bound(plan: CallPlan, prompt_tokens: int) -> Callable[[int], float]:
    """By the reply's length, at the highest rates that could apply. Callers solve it for that, so it is linear.

    One deployment may have the dearest prompt, and another the dearest reply.
    """
    bounds = [_usd_bound(model, plan.requested, prompt_tokens) for model in plan.model.deployed]
    dearest_prompt = max(bound(0) for bound in bounds)
    return lambda reply_tokens: max(bound(reply_tokens) + (dearest_prompt - bound(0)) for bound in bounds)


def max_passes(plan: CallPlan, prompt_tokens: int) -> int:
    """How often the provider may read the prompt and write a reply, within the one call."""
    return _own_passes(plan.requested, prompt_tokens) + len(plan.requested.fallbacks)


def _own_passes(requested: Requested, prompt_tokens: int) -> int:
    return 2 if prompt_tokens >= MIN_COMPACTED_TOKENS and requested.may_compact else 1


def _usd_bound(model: ModelSettings, requested: Requested, prompt_tokens: int) -> Callable[[int], float]:
    entry = prices.listing(model)
    if not (entry or model.price):
        return lambda _: 0
    passes = [(model, entry)] * _own_passes(requested, prompt_tokens)
    for name in requested.fallbacks:
        other = name and price_table.beside(model, name)
        passes.append((model.model_copy(update={"price": None}), other) if other else (model, entry))
    read = ["input", "cache_write"] + ["cache_write_1h"] * requested.caches_for_an_hour
    read += ["audio_input"] * requested.has_audio
    written = ["output", "reasoning", *(f"{modality}_output" for modality in requested.modalities)]
    usd = entry.get("input_cost_per_request", 0.0) + requested.web_searches * (prices.search_fee(model, entry) or 0)
    highest = (_highest_rates(*each, requested.options, prompt_tokens) for each in passes)
    rates = [[max(map(each.__getitem__, kinds)) for kinds in (read, written)] for each in highest]
    return lambda length: float(sum(((prompt_tokens * first + length * then) / 1e6 for first, then in rates), usd))


def _highest_rates(model: ModelSettings, entry: Entry, asked: Options, prompt_tokens: int) -> Rates:
    if asked.service_tier in prices.DISCOUNTED_TIERS:  # it may be served at the standard tier
        asked = replace(asked, service_tier=None)
    if entry and asked.inference_geo is None:  # a Claude workspace may keep every call in the US unasked
        asked = replace(asked, inference_geo="us")
    unlisted = price_table.unlisted_options(entry, asked)
    factor = math.prod(UNLISTED_FACTORS[name] for name in unlisted if not (model.price and name in model.params))
    rates = prices.rates_of(model, entry, prompt_tokens, replace(asked, **dict.fromkeys(unlisted)))
    assert rates is not None
    return {kind: rate * factor for kind, rate in rates.items()}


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


def with_margin(plan: CallPlan) -> int:
    return int(plan.estimate_prompt() * PROMPT_MARGIN) + TEMPLATE_TOKENS


def prompt_sizes(request: Request, plan: CallPlan) -> tuple[int, int]:
    """A high estimate of its tokens, and the most."""
    sizes = [tokens.size_of(plan.attempt.messages, *plan.params.values())]
    if request.origin.untranslatable:  # it has parts that Chat's form lacks
        sizes.append(tokens.size_of(request.origin.body))
    sent = request.origin.body if request.origin.is_converted else plan.params
    tools = TOOLS_TOKENS if sent.get("tools") or sent.get("functions") else 0
    return (
        max(size.tokens + size.attachments * ATTACHMENT_TOKENS for size in sizes) + tools + TEMPLATE_TOKENS,
        max(size.bytes + size.attachments * MAX_ATTACHMENT_TOKENS for size in sizes) + tools + MAX_TEMPLATE_TOKENS,
    )


def prompt_bound(plan: CallPlan, earlier: Sequence[Call], measure: Callable[[CallPlan], int] = with_margin) -> int:
    """A high estimate, corrected by what this model has counted so far."""
    bound = own = measure(plan)
    for other in earlier:
        if other.attempt.model == plan.attempt.model and other.usage.source == "reported":
            counted, is_same = other.usage.prompt_tokens or 0, other.attempt.messages == plan.attempt.messages
            bound = counted if is_same else max(bound, counted + own - measure(other.plan))
    return bound
