"""A model's rates: from the config, else from litellm's table, which also tells how one call's differ."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import lru_cache

from passgate.metering import price_table
from passgate.metering.price_table import Entry, Rates
from passgate.metering.receipts import NO_OPTIONS, Options
from passgate.providers import ModelSettings, Price

TABLE_KEYS = {kind: key for kind, key in price_table.KEYS.items() if kind in Price.model_fields}
DISCOUNTED_TIERS = ("flex", "batch")


def price_of(model: ModelSettings) -> Price | None:
    """The standard price. For a model with deployments, the dearest rates of any, as a call may go to any."""
    if model.deployments:
        return _dearest([price for each in model.deployed if (price := price_of(each))])
    if not (entry := listing(model)) or model.price:
        return model.price
    rates = {kind: round(entry[key] * 1e6, 9) for kind, key in TABLE_KEYS.items() if key in entry}
    return Price.model_validate({"output": 0} | rates)


def _dearest(prices: Sequence[Price]) -> Price | None:
    if len(prices) < 2:
        return prices[0] if prices else None
    filled = [_unlisted(price) for price in prices]
    return Price.model_validate({kind: max(rates[kind] for rates in filled) for kind in TABLE_KEYS})


def listing(model: ModelSettings, served: str | None = None) -> Entry:
    """Empty if it has none. A metered model is the team's own, whatever a host charges for one of its name."""
    if model.meter or (model.price and (model.local or not price_table.is_hosted(model))):
        return {}
    return price_table.find(model, served) or {}


def rates_of(
    model: ModelSettings, entry: Entry, prompt_tokens: int, options: Options, at: float | None = None
) -> Rates | None:
    """For one pass of one deployment. None if they are not known."""
    if model.price is None:
        listed = price_table.rates(entry, prompt_tokens, options, at) if entry else None
        factor = price_table.regional_factor(entry, model)
        return listed and {kind: round(rate * factor, 9) for kind, rate in listed.items()}
    if not entry and options == NO_OPTIONS:
        return dict(_unlisted(model.price))
    # The config's price is for what the model's own params choose. The table tells by how much another call differs.
    pinned = vars(Options.read(model.params))
    options = replace(options, **{name: None for name, value in vars(options).items() if value == pinned[name]})
    if price_table.unlisted_options(entry, options):
        return None
    standard, actual = (
        entry and price_table.rates(entry, *each) for each in ((0, NO_OPTIONS), (prompt_tokens, options))
    )
    own = _configured(model.price, standard or {})
    if not (standard and actual):
        return own
    return {
        kind: round(rate * actual[kind] / standard[kind], 9) if standard[kind] else rate for kind, rate in own.items()
    }


def search_fee(model: ModelSettings, entry: Entry) -> float | None:
    own = model.price.web_search if model.price else None
    return price_table.search_fee(entry) if own is None else own


@lru_cache(256)
def _unlisted(price: Price) -> Mapping[str, float]:
    return _configured(price, {})


def _configured(price: Price, listed: Entry) -> Rates:
    """A rate that it leaves out is its parent's, or dearer in the proportion that the table has."""
    rates = {"input": price.input, "output": price.output}
    for kind, parent in price_table.PARENTS.items():
        usual = price_table.HOUR_LONG_WRITE if kind == "cache_write_1h" else 1
        share = max(listed[kind] / listed[parent], 1) if listed.get(parent) else usual
        rates[kind] = round(rates[parent] * share, 9) if (own := getattr(price, kind, None)) is None else own
    return rates
