"""Plain values as JSON. Decoding builds only the types named here, so hostile input runs no code.

A scalar stands for itself, and anything else is a list that starts with a tag.
"""

import re
import sys
from collections import Counter, OrderedDict, defaultdict, deque
from collections.abc import Callable, Collection, Iterable
from datetime import date, datetime, time, timedelta, timezone
from decimal import Decimal
from fractions import Fraction
from operator import attrgetter, is_
from pathlib import PosixPath, PurePosixPath
from typing import Any, Protocol
from uuid import UUID

from passgate.plugins.languages.python.box.errors import Halt

MAX_DEPTH = 120
MAX_MEMBERS = 3_000_000
# Longer integers go as hex, since decimal is slow and limited in length.
SMALL_BITS = 64
SCALARS = frozenset({type(None), bool, float, str})
FLAT = SCALARS | {int}
CLOCK = ("hour", "minute", "second", "microsecond", "tzinfo", "fold")
NUMPY_TYPE = re.compile(r"[<>|][biufcSUmM]\d+(\[\w+\])?")

# Immutable types: how to take each apart, and how to put it together again.
PARTS: dict[type, tuple[Callable[[Any], Collection[Any]], Callable[..., Any]]] = {
    int: (lambda number: [hex(number)], lambda digits: int(digits, 16)),
    bytes: (lambda data: [data.hex()], bytes.fromhex),
    tuple: (tuple, lambda *items: items),
    frozenset: (tuple, lambda *items: frozenset(items)),
    complex: (attrgetter("real", "imag"), complex),
    range: (attrgetter("start", "stop", "step"), range),
    slice: (attrgetter("start", "stop", "step"), slice),
    Decimal: (lambda number: [str(number)], Decimal),
    Fraction: (attrgetter("numerator", "denominator"), Fraction),
    date: (attrgetter("year", "month", "day"), date),
    time: (attrgetter(*CLOCK), lambda *parts: time(*parts[:-1]).replace(fold=parts[-1])),
    datetime: (
        attrgetter("year", "month", "day", *CLOCK),
        lambda *parts: datetime(*parts[:-1]).replace(fold=parts[-1]),
    ),
    timedelta: (attrgetter("days", "seconds", "microseconds"), timedelta),
    timezone: (lambda zone: zone.__getinitargs__(), timezone),
    PosixPath: (lambda path: [str(path)], PosixPath),
    PurePosixPath: (lambda path: [str(path)], PurePosixPath),
    UUID: (lambda uuid: [uuid.hex], UUID),
    type(...): (lambda _: [], lambda: ...),
    type(NotImplemented): (lambda _: [], lambda: NotImplemented),
}
MAPPINGS = (dict, OrderedDict, Counter, defaultdict)
MUTABLE = frozenset({list, set, deque, bytearray, *MAPPINGS})
TYPES: dict[str, Any] = {kind.__name__: kind for kind in (*PARTS, *MUTABLE, *SCALARS)}


class Objects(Protocol):
    """Carries whatever is not a plain value."""

    reordered: bool

    def export(self, value: Any, codec: "Codec") -> list[Any]: ...

    def adopt(self, tag: str, parts: list[Any], codec: "Codec") -> Any: ...


def is_numpy(value: Any) -> bool:
    """Whether this is an array or a numpy scalar that its bytes describe in full."""
    numpy, kind = sys.modules.get("numpy"), type(value)
    if numpy is None or not (kind is numpy.ndarray or kind in numpy.ScalarType):
        return False
    return kind.__module__ == "numpy" and NUMPY_TYPE.fullmatch(value.dtype.str) is not None


def contents(container: Any) -> list[Any]:
    """A mutable value's members as one flat list."""
    kind = type(container)
    if kind in MAPPINGS:
        return [*container, *container.values()]
    if kind in MUTABLE and kind is not bytearray:
        return list(container)
    return [bytes(container) if kind is bytearray else container.tobytes()]


def fill(container: Any, members: list[Any]) -> None:
    """The reverse of `contents`, in place."""
    kind = type(container)
    if kind not in MUTABLE:
        flat = sys.modules["numpy"].frombuffer(members[0], container.dtype)
        container[...] = flat.reshape(container.shape)
        return
    container.clear()
    if kind in MAPPINGS:
        half = len(members) // 2
        for key, value in zip(members[:half], members[half:], strict=True):
            container[key] = value
    elif kind is set:
        container.update(members)
    else:
        container.extend(members[0] if kind is bytearray else members)


def changed(container: Any, before: list[Any]) -> bool:
    now = contents(container)
    if type(container) is bytearray or type(container) not in MUTABLE:
        return now != before
    return len(now) != len(before) or not all(map(is_, now, before))


class Codec:
    """The values of one call and its reply.

    Both ends number the mutable values in the order met. That keeps aliases and cycles, lets a reply
    refer to an argument, and lets changes to an argument be written back.
    """

    def __init__(self, objects: Objects) -> None:
        self.objects = objects
        self.seen: list[Any] = []
        self.numbers: dict[int, int] = {}
        self.depth = self.members = 0

    def remember(self, container: Any) -> None:
        self.numbers[id(container)] = len(self.seen)
        self.seen.append(container)

    def encode(self, value: Any) -> Any:
        kind = type(value)
        if kind in SCALARS or (kind is int and value.bit_length() <= SMALL_BITS):
            return value
        if kind in PARTS:
            return [kind.__name__, *self.encode_all(PARTS[kind][0](value))]
        if id(value) in self.numbers:
            return ["again", self.numbers[id(value)]]
        if kind in MUTABLE:
            self.remember(value)
            setting = value.maxlen if kind is deque else getattr(value, "default_factory", None)
            return [kind.__name__, self.encode(setting), *self.encode_all(contents(value))]
        if is_numpy(value):
            if kind.__name__ != "ndarray":
                return ["numpy", value.dtype.str, None, value.tobytes().hex()]
            self.remember(value)
            return ["numpy", value.dtype.str, value.shape, value.tobytes().hex()]
        return self.objects.export(value, self)

    def encode_all(self, values: Collection[Any]) -> Iterable[Any]:
        self.members += len(values)
        if self.members > MAX_MEMBERS:
            raise Halt("bridge", f"a value has more than {MAX_MEMBERS:,} members")
        if set(map(type, values)) <= FLAT:
            integers = filter(int.__instancecheck__, values)
            if max(map(int.bit_length, integers), default=0) <= SMALL_BITS:
                return values
        self.depth += 1
        if self.depth > MAX_DEPTH:
            raise Halt("bridge", f"a value is nested more than {MAX_DEPTH} deep")
        encoded = list(map(self.encode, values))
        self.depth -= 1
        return encoded

    def decode(self, data: Any) -> Any:
        if type(data) is not list:
            return data
        tag = data[0]
        kind = TYPES.get(tag)
        if kind in PARTS:
            return PARTS[kind][1](*self.decode_all(data[1:]))
        if kind in MUTABLE:
            return self._container(kind, data[1], data[2:])
        if tag == "again":
            return self.seen[data[1]]
        if tag == "numpy":
            return self._numpy(*data[1:])
        return self.objects.adopt(tag, data[1:], self)

    def decode_all(self, data: list[Any]) -> list[Any]:
        return list(map(self.decode, data)) if list in map(type, data) else data

    def _container(self, kind: Any, setting: Any, data: list[Any]) -> Any:
        container = deque(maxlen=setting) if kind is deque else kind()
        self.remember(container)
        if kind is defaultdict:
            container.default_factory = self.decode(setting)  # type: ignore[union-attr]
        members = self.decode_all(data)
        fill(container, members)
        if kind is set and not all(map(is_, container, members)):
            self.objects.reordered = True
        return container

    def _numpy(self, dtype: str, shape: list[int] | None, digits: str) -> Any:
        if not NUMPY_TYPE.fullmatch(dtype):
            raise ValueError(f"no such array type: {dtype}")
        flat = __import__("numpy").frombuffer(bytes.fromhex(digits), dtype)
        if shape is None:
            return flat[0]
        array = flat.reshape(shape).copy()
        self.remember(array)
        return array
