"""A route's version: it changes when anything does that could change the route's attempts."""

import hashlib
import inspect
from collections.abc import Mapping
from pathlib import Path

from passgate.config.schema import RouteSettings
from passgate.digests import json_digest
from passgate.policy import Policy
from passgate.providers import ModelSettings

# A server may move, and its key or price change, with no change to what it is asked.
_MODEL_KEYS = {"model", "params", "context", "timeout", "local"}


def version_of(settings: RouteSettings, policy: Policy, models: Mapping[str, ModelSettings]) -> str:
    facts = [
        settings.model_dump(mode="json", exclude_defaults=True, warnings=False),
        {name: model.facts(_MODEL_KEYS) for name, model in models.items()},
        _plugin_source(policy),
    ]
    return json_digest(facts)[:12]


def _plugin_source(policy: Policy) -> str | None:
    module = inspect.getmodule(policy)
    if module is None or module.__name__.startswith("passgate.") or not module.__file__:
        return None
    return hashlib.sha256(Path(module.__file__).read_bytes()).hexdigest()
