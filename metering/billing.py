"""What a call cost in dollars, and by which price."""

import re
import time
from collections.abc import Mapping
from dataclasses import dataclass, replace

from passgate.metering import price_table, prices
from passgate.metering.energy.call_meter import CallMeter
from passgate.metering.energy.spans import Energy
from passgate.metering.price_table import Entry, Rates
from passgate.metering.receipts import NO_OPTIONS, Iteration, Options, Receipt
from passgate.metering.requested import Requested
from passgate.metering.tokens import Usage
from passgate.providers import ModelSettings

_ALWAYS_RECORDED = ("input", "output", "cached", "cache_write", "reasoning")
_REPORT_COST = ("openrouter/", "xai/", "perplexity/")
_ALWAYS_SEARCHES = re.compile(r"gpt-.*-search-(preview|api)")  # and Chat's usage does not say so


@dataclass(frozen=True)
class Bill:
    usd: float | None = None
    price: Mapping[str, float] | None = None
    source: str | None = None


def bill(
    model: ModelSettings,
    usage: Usage,
    receipt: Receipt | None,
    meter: CallMeter | None,
    energy: Energy,
    requested: Requested | None = None,
) -> Bill:
    """`usage` is the receipt's total."""
    receipt = receipt or Receipt()
    if usage.source == "refused":
        return Bill(usd=0.0)
    if receipt.usd is not None and _may_report_cost(model):
        return Bill(receipt.usd, source="provider")
    if (entry := prices.listing(model, receipt.model)) or model.price:
        return _by_tokens(model, entry, usage, receipt, requested.options if requested else NO_OPTIONS)
    if meter and (tariff := meter.tariff):
        return Bill(
            tariff.usd(energy), {key: rate for key, rate in vars(tariff).items() if rate is not None}, tariff.source
        )
    return Bill()


def _may_report_cost(model: ModelSettings) -> bool:
    """litellm writes an estimate of its own into the usage of any other provider's stream."""
    return not model.meter and (model.provider_name != "litellm" or model.model.startswith(_REPORT_COST))


def _by_tokens(model: ModelSettings, entry: Entry, usage: Usage, receipt: Receipt, asked: Options) -> Bill:
    """Null if any part has no known price, since the rest would pass for the whole."""
    source, options = "config" if model.price else "litellm", _served_options(model, entry, receipt.options, asked)
    usd = entry.get("input_cost_per_request", 0.0)
    recorded: Rates = {}
    for step in receipt.iterations(usage):
        if (rates := _rates(model, entry, step, options, receipt)) is None:
            return Bill(source=source)
        counts = _counts(step)
        usd += sum(count * rates[kind] for kind, count in counts.items()) / 1e6
        if not step.is_advice:
            recorded |= {kind: rate for kind, rate in rates.items() if counts[kind] or kind in _ALWAYS_RECORDED}
    if searches := receipt.web_searches or (1 if entry and _ALWAYS_SEARCHES.search(model.model) else 0):
        if (fee := prices.search_fee(model, entry)) is None:
            return Bill(None, recorded, source)
        usd, recorded["web_search"] = usd + fee * price_table.billed_searches(entry, searches), fee
    is_known = usage.prompt_tokens is not None and usage.completion_tokens is not None and not receipt.has_unlisted_fees
    return Bill(usd if is_known else None, recorded or None, source)


def _served_options(model: ModelSettings, entry: Entry, told: Options, asked: Options) -> Options:
    """Where the reply is silent, a dearer option that the model is known to offer is taken to have been granted."""
    if told == asked == NO_OPTIONS:
        return told
    assumed = replace(asked, **dict.fromkeys(price_table.unlisted_options(entry, asked)))
    if assumed.service_tier in prices.DISCOUNTED_TIERS:
        assumed = replace(assumed, service_tier=None)
    options = Options.read(vars(told), vars(assumed))
    if model.price:  # it stands for whatever the account gives unasked, and is not too low for a discount
        unlisted = price_table.unlisted_options(entry, options) - {"speed"}
        dearer = price_table.unlisted_options(entry, asked)
        if asked.service_tier in prices.DISCOUNTED_TIERS:
            dearer.discard("service_tier")
        options = replace(options, **dict.fromkeys(unlisted - dearer))
    return options


def _rates(model: ModelSettings, entry: Entry, step: Iteration, options: Options, receipt: Receipt) -> Rates | None:
    other = step.model and not price_table.is_same_model(step.model, model.model) and step.model
    # The reply names the model that an alias or a gateway's own name stood for, unless another took over.
    if other and (other != receipt.model or step.kind != "message") and price_table.beside(model, other) is not entry:
        entry, model = price_table.beside(model, other) or {}, model.model_copy(update={"price": None})
    if step.is_advice:
        options = replace(options, speed=None)
    return prices.rates_of(model, entry, step.prompt, options, time.time())


def _counts(step: Iteration) -> dict[str, int]:
    """Each token is of one kind."""
    written = min(step.cache_write, max(step.prompt - step.cached, 0))
    hour_long = min(step.cache_write_1h, written)
    fresh = max(step.prompt - step.cached - written, 0)
    said = max(step.completion - step.reasoning, 0)
    heard, spoken = min(step.audio_input, fresh), min(step.audio_output, said)
    drawn = min(step.image_output, said - spoken)
    return {
        "input": fresh - heard,
        "cached": step.cached,
        "cache_write": written - hour_long,
        "cache_write_1h": hour_long,
        "audio_input": heard,
        "output": said - spoken - drawn,
        "reasoning": step.reasoning,
        "audio_output": spoken,
        "image_output": drawn,
    }
