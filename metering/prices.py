"""Prices from the config, else from litellm's table, which is read without importing litellm."""

import json
import re
from collections.abc import Mapping, Sequence
from functools import cache, lru_cache
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from passgate.providers import ModelSettings, Price

TABLE_KEYS = {
    "input": "input_cost_per_token",
    "output": "output_cost_per_token",
    "cached": "cache_read_input_token_cost",
    "cache_write": "cache_creation_input_token_cost",
    "reasoning": "output_cost_per_reasoning_token",
}
_LONG_PROMPT = re.compile(r"input_cost_per_token(_above_(\d+)k_tokens)")


def price_of(model: ModelSettings, prompt_tokens: int = 0, service_tier: str | None = None) -> Price | None:
    """For a model with deployments, the dearest rates of any, as a call may go to any."""
    if model.deployments:
        return _dearest([price for each in model.deployed if (price := price_of(each, prompt_tokens, service_tier))])
    if model.price or model.meter:  # a metered model is the team's own, whatever a host charges for it
        return model.price
    return _listed(model.model, -(-prompt_tokens // 1000), service_tier)


def _dearest(prices: Sequence[Price]) -> Price | None:
    if len(prices) < 2:
        return prices[0] if prices else None
    return Price(
        input=max(price.input for price in prices),
        output=max(price.output for price in prices),
        cached=max(price.input if price.cached is None else price.cached for price in prices),
        cache_write=max(price.input if price.cache_write is None else price.cache_write for price in prices),
        reasoning=max(price.output if price.reasoning is None else price.reasoning for price in prices),
    )


@lru_cache(1024)
def _listed(name: str, prompt_thousands: int, service_tier: str | None) -> Price | None:
    table = _table()
    provider, _, bare = name.partition("/")
    entry = table.get(name) or table.get(bare, {})
    if name not in table and not entry.get("litellm_provider", "").startswith(provider or "/"):
        return None
    # A long prompt, or a tier such as flex or priority, changes the rate of every token of the call.
    passed = [match for key in entry if (match := _LONG_PROMPT.fullmatch(key)) and prompt_thousands > int(match[2])]
    length = max(passed, key=lambda match: int(match[2]))[1] if passed else ""
    endings = (f"{length}_{service_tier}", length or f"_{service_tier}", f"_{service_tier}", "")
    rates = {
        field: next((round(entry[key + ending] * 1e6, 9) for ending in endings if key + ending in entry), None)
        for field, key in TABLE_KEYS.items()
    }
    return Price.model_validate(rates | {"output": rates["output"] or 0})


@cache
def _table() -> Mapping[str, Mapping[str, Any]]:
    spec = find_spec("litellm")
    assert spec and spec.origin
    entries = json.loads(Path(spec.origin).with_name("model_prices_and_context_window_backup.json").read_bytes())
    wanted = ("litellm_provider", *TABLE_KEYS.values())
    return {
        name: {key: value for key, value in entry.items() if key.startswith(wanted) and value is not None}
        for name, entry in entries.items()
        # The table lists self-hosted models as free, which is not known to be so.
        if entry.get("input_cost_per_token") and ("output_cost_per_token" in entry or entry.get("mode") == "embedding")
    }
