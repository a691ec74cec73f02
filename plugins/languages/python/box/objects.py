"""The objects that one end of the bridge has lent to the other, and those that it has borrowed."""

import sys
from contextlib import suppress
from types import BuiltinFunctionType, CoroutineType, FunctionType
from typing import Any

from passgate.plugins.languages.python.box import handles
from passgate.plugins.languages.python.box.handles import VALUE_BASES, Link, Shape
from passgate.plugins.languages.python.box.values import Codec

LOSSLESS_TYPES = ("module", "function")
ERROR_FIELDS = ("name", "filename", "code", "msg", "lineno")


def standard_name(value: Any) -> tuple[str, str] | None:
    """Where the standard library keeps this class or function, if it does."""
    if issubclass(type(value), type | FunctionType | BuiltinFunctionType):
        module, name = value.__module__, value.__name__
        if handles.is_standard(module) and getattr(sys.modules.get(module), name, None) is value:
            return module, name
    return None


class Objects:
    def __init__(self, link: Link) -> None:
        self.link = link
        self.lent: list[Any] = []
        self.lent_numbers: dict[int, int] = {}
        self.borrowed: dict[int, Any] = {}
        self.borrowed_numbers: dict[int, int] = {}
        self.described: set[int] = set()
        self.unsent_shapes: list[tuple[int, Shape]] = []
        self.mirrors: dict[int, type] = {}
        self.reordered = False
        """Whether a set came out in another order than it went in."""

    def resolve(self, module: str, name: str) -> Any:
        """This end's own copy of something in the standard library, or None to use a handle."""
        return handles.harmless_class(module, name)

    def is_lossy(self) -> bool:
        """Whether anything has crossed that may not act just as the original would."""
        exotic = any(
            kind.__module__ != "builtins" or not (kind.__name__ in LOSSLESS_TYPES or issubclass(kind, BaseException))
            for kind in self.mirrors.values()
        )
        return exotic or self.reordered or bool(self.lent)

    def lend(self, value: Any) -> int:
        number = self.lent_numbers.setdefault(id(value), len(self.lent))
        if number == len(self.lent):
            self.lent.append(value)
        return number

    def describe(self, kind: type) -> int:
        number = self.lend(kind)
        if number not in self.described:
            bases = [self.describe(base) for base in kind.__bases__ if base is not object]
            special = handles.special_methods(kind)
            shape = Shape(kind.__name__, str(kind.__module__), bases, special, kind.__hash__ is None)
            self.described.add(number)
            self.unsent_shapes.append((number, shape))
        return number

    def learn(self, number: int, fields: list[Any]) -> None:
        shape = Shape(*fields)
        mirror = handles.make_mirror(self.link, shape, [self.mirrors[base] for base in shape.bases])
        self.mirrors[number] = mirror
        self.borrowed_numbers[id(mirror)] = number

    def export(self, value: Any, codec: Codec) -> list[Any]:
        if id(value) in self.borrowed_numbers:
            return ["yours", self.borrowed_numbers[id(value)]]
        kind, number = type(value), self.lend(value)
        if issubclass(kind, type):
            return ["class", self.describe(value), standard_name(value)]
        if kind is CoroutineType:
            return ["coroutine", number]
        if issubclass(kind, BaseException):
            fields = {name: getattr(value, name) for name in ERROR_FIELDS if hasattr(kind, name)}
            fields |= {name: field for name, field in vars(value).items() if not name.startswith("_")}
            state = codec.encode((value.args, tuple(fields.items())))
            return ["error", number, self.describe(kind), standard_name(kind), state]
        plain = next((read(value) for base, read in VALUE_BASES.items() if issubclass(kind, base)), None)
        return ["object", number, self.describe(kind), standard_name(value), codec.encode(plain)]

    def adopt(self, tag: str, parts: list[Any], codec: Codec) -> Any:
        number = parts[0]
        if tag == "yours":
            return self.lent[number]
        # Decoded even for a known object, so that both ends go on numbering alike.
        state = codec.decode(parts[3]) if tag in ("object", "error") else None
        if number not in self.borrowed:
            value = self._make_proxy(tag, parts, state)
            self.borrowed[number] = value
            self.borrowed_numbers[id(value)] = number
        return self.borrowed[number]

    def _make_proxy(self, tag: str, parts: list[Any], state: Any) -> Any:
        if tag == "coroutine":
            return self._await(parts[0])
        if tag == "class":
            return (parts[1] and self.resolve(*parts[1])) or self.mirrors[parts[0]]
        mirror, own = self.mirrors[parts[1]], parts[2] and self.resolve(*parts[2])
        if tag == "object":
            return own or handles.make_handle(mirror, state)
        arguments, fields = state
        if not (own and issubclass(own, BaseException)):
            return handles.make_handle(mirror, arguments)
        error = own.__new__(own, *arguments)
        error.args = arguments
        if own.__module__ == "builtins":
            with suppress(TypeError):
                own.__init__(error, *arguments)
        for name, field in fields:
            if field is not None and not name.startswith("_") and not callable(getattr(own, name, None)):
                with suppress(AttributeError):
                    setattr(error, name, field)
        return error

    async def _await(self, number: int) -> Any:
        """Take the remote coroutine forward in short steps, so that those gathered with it get their turn."""
        import asyncio

        try:
            while not (finished := self.link.ask("step", number)):  # noqa: ASYNC110
                await asyncio.sleep(0)
        except asyncio.CancelledError:
            self.link.ask("cancel", number)
            raise
        return finished[0]
