"""A reply's own blocks, kept beside its Chat form so that it can be served or sent back exactly."""

from collections.abc import Callable, Mapping
from typing import Any

from passgate.upstream.wire.values import Json, objects

KEY = "passgate_reply"


def items(message: Mapping[str, Any], api: str, read: Callable[[list[Json]], Json]) -> list[Json] | None:
    """None unless the message came from this API, and nobody has changed it since."""
    kept = message.get(KEY)
    if not isinstance(kept, dict) or kept.get("api") != api:
        return None
    return objects(kept.get("items")) if _identity(read(objects(kept.get("items")))) == _identity(message) else None


def _identity(message: Mapping[str, Any]) -> object:
    return message.get("content") or "", [call.get("id") for call in objects(message.get("tool_calls"))]
