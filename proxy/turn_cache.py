"""Parses a conversation, less the turns and tools that an earlier request has brought."""

import asyncio
from typing import Any

import msgspec
from msgspec import Raw

from passgate import json_codec
from passgate.frozen_json import FrozenObject

MIN_BODY_BYTES = 16 * 2**10
"""Nothing is kept of a shorter one, which is quick to parse."""
MAX_BYTES = 64 * 2**20
GENERATION_SECONDS = 150
MAX_ELEMENTS = 10_000
_GROWTH, _OVERHEAD = 3, 2000
"""An element's bytes, its parse and what is worked out from that take about this much memory."""
_KEPT_FIELDS = ("messages", "input", "tools")

_FIELDS = msgspec.json.Decoder(dict[str, list[Raw] | dict[str, Any] | str | int | float | bool | None])
_decode = msgspec.json.decode

Key = tuple[str, bytes]


class TurnCache:
    """What no request has held for a whole generation is dropped at the end of the next.

    When it is full it takes no more. Conversations take turns, so each would push out the one that comes next.
    """

    def __init__(self) -> None:
        self._young: dict[Key, FrozenObject] = {}
        self._old: dict[Key, FrozenObject] = {}
        self._bytes = 0
        self._timer: asyncio.TimerHandle | None = None

    def parse(self, raw: bytes, owner: str) -> dict[str, Any] | None:
        """None if it must be parsed whole, as must any that has a fault."""
        unseen: dict[Key, FrozenObject] = {}
        try:
            fields: dict[str, Any] = _FIELDS.decode(raw)
            if sum(len(value) for value in fields.values() if isinstance(value, list)) > MAX_ELEMENTS:
                return None
            for name, value in fields.items():
                if isinstance(value, list) and name in _KEPT_FIELDS:
                    keys = [(owner, bytes(each)) for each in value]
                    fields[name] = [self._young.get(key) or self._find(key, unseen) for key in keys]
                elif isinstance(value, list | dict):
                    fields[name] = list(map(_decode, value)) if isinstance(value, list) else value
                    _refuse_if_deep([fields[name]])
        except (msgspec.DecodeError, UnicodeError, RecursionError):
            return None
        if len(raw) >= MIN_BODY_BYTES:
            self._keep(unseen)
        return fields

    def _find(self, key: Key, unseen: dict[Key, FrozenObject]) -> Any:
        if (known := self._old.pop(key, None)) is not None:
            return self._young.setdefault((key[0], known.raw or key[1]), known)  # with one copy of its bytes
        _refuse_if_deep([[value := _decode(key[1])]])
        if value and isinstance(value, dict):
            value = unseen[key] = FrozenObject(value, key[1])
        return value

    def _keep(self, unseen: dict[Key, FrozenObject]) -> None:
        for key, value in unseen.items():
            if self._bytes + _weight(key) <= MAX_BYTES:
                self._young[key] = value
                self._bytes += _weight(key)
        if self._bytes and not self._timer:
            self._timer = asyncio.get_running_loop().call_later(GENERATION_SECONDS, self._age)

    def _age(self) -> None:
        self._bytes -= sum(map(_weight, self._old))
        self._young, self._old, self._timer = {}, self._young, None
        self._keep({})


def _refuse_if_deep(body: object) -> None:
    if json_codec.is_too_deep(body):
        raise RecursionError


def _weight(key: Key) -> int:
    return _GROWTH * len(key[1]) + _OVERHEAD
