"""Prices from the config, else from litellm's table, which is read without importing litellm."""

import json
from collections.abc import Mapping
from functools import cache
from importlib.util import find_spec
from pathlib import Path

from passgate.providers import ModelSettings, Price


def price_of(model: ModelSettings) -> Price | None:
    if model.price or model.meter:  # a metered model is the team's own, whatever a host charges for it
        return model.price
    table = _table()
    provider, _, name = model.model.partition("/")
    if model.model in table:
        return table[model.model][1]
    return table[name][1] if name in table and table[name][0].startswith(provider) else None


@cache
def _table() -> Mapping[str, tuple[str, Price]]:
    spec = find_spec("litellm")
    assert spec and spec.origin
    entries = json.loads(Path(spec.origin).with_name("model_prices_and_context_window_backup.json").read_bytes())
    return {
        name: (
            entry.get("litellm_provider", ""),
            Price(input=entry["input_cost_per_token"] * 1e6, output=entry.get("output_cost_per_token", 0) * 1e6),
        )
        for name, entry in entries.items()
        if entry.get("input_cost_per_token")  # the table lists self-hosted models as free, which is not known
    }
