"""Adds a launcher's settings to those that the user wrote in JSON."""

import json
from collections.abc import Mapping
from typing import Any

from passgate.verify.turns.launcher import LaunchError


def override_settings(text: str, overrides: Mapping[str, Any], *, source: str) -> dict[str, Any]:
    """`source` says where the text came from, for an error's message."""
    try:
        settings = json.loads(text)
    except ValueError as error:
        raise LaunchError(f"{source} should be plain JSON, so that passgate can add to it: {error}") from None
    if not isinstance(settings, dict):
        raise LaunchError(f"{source} should be a JSON object.")
    return dict(deep_merge(settings, overrides))


def deep_merge(base: Any, overrides: Any) -> Any:
    if isinstance(base, Mapping) and isinstance(overrides, Mapping):
        return {**base, **{key: deep_merge(base.get(key), value) for key, value in overrides.items()}}
    return overrides
