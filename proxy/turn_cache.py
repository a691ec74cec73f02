"""Parses a conversation, less the turns and tools that its last request has brought."""

import asyncio
from collections.abc import Hashable, Sequence
from itertools import chain, repeat
from typing import Any, NamedTuple

import msgspec
from msgspec import Raw

from passgate import json_codec
from passgate.frozen_json import FrozenObject

MIN_BYTES = 8 * 2**10
"""A shorter array is quick to parse, and is not kept."""
MAX_BYTES = 64 * 2**20
GENERATION_SECONDS = 150
MAX_ELEMENTS = 10_000
OPENING = 6
"""An array is known again by so many elements. Codex's conversations can have their first four in common."""
_GROWTH, _OVERHEAD = 3, 2000
"""An element's bytes, its parse and what is worked out from that take about this much memory."""
_KEPT_FIELDS = ("messages", "input", "tools")

_FIELDS = msgspec.json.Decoder(dict[str, list[Raw] | dict[str, Any] | str | int | float | bool | None])


class _Array(NamedTuple):
    values: Sequence[Any]
    weight: int


_UNKNOWN = _Array((), 0)


class TurnCache:
    """What no request has held for a whole generation is dropped at the end of the next.

    When it is full it takes no more. Conversations take turns, so each would push out the one that comes next.
    """

    def __init__(self) -> None:
        self._young: dict[Hashable, _Array] = {}
        self._old: dict[Hashable, _Array] = {}
        self._bytes = 0
        self._timer: asyncio.TimerHandle | None = None

    def parse(self, raw: bytes, owner: str) -> dict[str, Any] | None:
        """None if it must be parsed whole, as must any that has a fault."""
        try:
            fields: dict[str, Any] = _FIELDS.decode(raw)
            if sum(len(value) for value in fields.values() if isinstance(value, list)) > MAX_ELEMENTS:
                return None
            for name, value in fields.items():
                if isinstance(value, list):
                    fields[name] = self._recall(owner, value) if name in _KEPT_FIELDS else list(map(_decode, value))
                elif isinstance(value, dict):
                    _refuse_if_deep([value])
        except (msgspec.DecodeError, UnicodeError, RecursionError):
            return None
        return fields

    def _recall(self, owner: str, elements: list[Raw]) -> list[Any]:
        if (size := sum(map(len, elements))) < MIN_BYTES:
            return list(map(_freeze, elements))
        key = owner, hash(tuple(map(bytes, elements[:OPENING])))  # each element is compared, so a clash does no harm
        known = self._young.pop(key, None) or self._old.pop(key, _UNKNOWN)
        self._bytes -= known.weight
        values = [
            earlier if type(earlier) is FrozenObject and earlier.raw == element else _freeze(element)
            for element, earlier in zip(elements, chain(known.values, repeat(None)), strict=False)
        ]
        if self._bytes + (weight := _GROWTH * size + _OVERHEAD * len(values)) <= MAX_BYTES:
            self._young[key] = _Array(tuple(values), weight)
            self._bytes += weight
            self._timer = self._timer or asyncio.get_running_loop().call_later(GENERATION_SECONDS, self._age)
        return values

    def _age(self) -> None:
        self._bytes -= sum(array.weight for array in self._old.values())
        self._young, self._old = {}, self._young
        self._timer = asyncio.get_running_loop().call_later(GENERATION_SECONDS, self._age) if self._old else None


def _freeze(element: Raw) -> Any:
    value = _decode(element)
    return FrozenObject(value, element.copy()) if isinstance(value, dict) else value  # or it would hold the whole body


def _decode(element: Raw) -> Any:
    _refuse_if_deep([[value := msgspec.json.decode(element)]])
    return value


def _refuse_if_deep(body: object) -> None:
    if json_codec.is_too_deep(body):
        raise RecursionError
