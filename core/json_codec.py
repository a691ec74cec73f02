"""JSON for conversations and streams, where the standard library would take most of a request's time.

msgspec refuses half a surrogate pair, which a JavaScript agent sends when it cuts a string short.
Whatever it refuses goes to the standard library, so the values and the errors are the same as there.
"""

import gc
import json
from collections.abc import Callable, Mapping
from typing import Any, TypeVar

import msgspec

from passgate.frozen_json import FrozenObject

MAX_DEPTH = 100

Text = TypeVar("Text", bound=str | bytes | bytearray)


def decode(text: Text, otherwise: Callable[[Text], Any]) -> Any:
    try:
        return msgspec.json.decode(text)
    except (msgspec.DecodeError, UnicodeError):
        return otherwise(text)


def encode(body: Mapping[str, Any]) -> bytes:
    """Not for an event: some clients would take a U+2028 in it for the end of a line."""
    try:
        return msgspec.json.encode({name: _as_received(value) for name, value in body.items()})
    except (TypeError, UnicodeError):
        return json.dumps(body, separators=(",", ":")).encode()


def _as_received(value: object) -> object:
    if not isinstance(value, list):
        return value
    return [(each.raw or each) if type(each) is FrozenObject else each for each in value]


def count_values(value: object) -> int:
    """In what `decode` has returned. Raises RecursionError if they are nested too deeply."""
    level, count = [value], 0
    for _ in range(MAX_DEPTH):
        count += len(level)
        if not (level := gc.get_referents(*level)):  # what these hold, ten times faster than a loop finds it
            return count
    if any(isinstance(each, dict | list) for each in level):
        raise RecursionError
    return count + len(level)
