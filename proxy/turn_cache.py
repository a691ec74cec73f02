"""Parses a conversation, less the turns and tools that its last request has brought."""

import asyncio
from collections.abc import Hashable, Sequence
from itertools import chain, repeat
from operator import attrgetter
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
_PER_BYTE, _PER_VALUE, _PER_ELEMENT = 3, 100, 1000
"""The memory that is taken by an element's bytes, its parse, and what is worked out from that."""
_KEPT_FIELDS = ("messages", "input", "tools")

_FIELDS = msgspec.json.Decoder(dict[str, list[Raw] | dict[str, Any] | str | int | float | bool | None])


class _Element(NamedTuple):
    raw: Raw
    value: Any
    weight: int


class _Array(NamedTuple):
    elements: Sequence[_Element]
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
        if len(raw) > 2**20 and raw.count(b",") > len(raw) // 8:
            return None  # so many elements would take more memory apart
        try:
            fields: dict[str, Any] = _FIELDS.decode(raw)
            if sum(len(value) for value in fields.values() if isinstance(value, list)) > MAX_ELEMENTS:
                return None
            for name, value in fields.items():
                if name in _KEPT_FIELDS and isinstance(value, list):
                    fields[name] = [element.value for element in self._recall(owner, value)]
                elif isinstance(value, list | dict):
                    fields[name] = list(map(msgspec.json.decode, value)) if isinstance(value, list) else value
                    json_codec.count_values([fields[name]])
        except (msgspec.DecodeError, UnicodeError, RecursionError):
            return None
        return fields

    def _recall(self, owner: str, raws: list[Raw]) -> list[_Element]:
        if sum(map(len, raws)) < MIN_BYTES:
            return list(map(_parse, raws))
        key = owner, hash(tuple(map(bytes, raws[:OPENING])))  # each element is compared, so a clash does no harm
        known = self._young.pop(key, None) or self._old.pop(key, _UNKNOWN)
        self._bytes -= known.weight
        pairs = zip(raws, chain(known.elements, repeat(None)), strict=False)
        elements = [earlier if earlier and earlier.raw == raw else _parse(raw) for raw, earlier in pairs]
        weight = sum(map(attrgetter("weight"), elements))
        if isinstance(elements[0].value, dict) and self._bytes + weight <= MAX_BYTES:  # no texts to embed
            self._young[key] = _Array(elements, weight)
            self._bytes += weight
            self._timer = self._timer or asyncio.get_running_loop().call_later(GENERATION_SECONDS, self._age)
        return elements

    def _age(self) -> None:
        self._bytes -= sum(array.weight for array in self._old.values())
        self._young, self._old = {}, self._young
        self._timer = asyncio.get_running_loop().call_later(GENERATION_SECONDS, self._age) if self._old else None


def _parse(raw: Raw) -> _Element:
    raw, value = raw.copy(), msgspec.json.decode(raw)  # or it would hold the whole body
    weight = _PER_ELEMENT + _PER_BYTE * len(raw) + _PER_VALUE * json_codec.count_values([[value]])
    if isinstance(value, dict):
        return _Element(raw, FrozenObject(value, raw), weight)
    return _Element(raw, value, weight)
