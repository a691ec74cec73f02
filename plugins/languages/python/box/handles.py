"""Stand-ins for objects that stay in the other process.

Each remote class gets a mirror class here, with the same ancestry and the same special methods, so that
`isinstance`, `except`, `callable` and the operators behave as they would on the real thing.
"""

import sys
from collections.abc import Callable
from types import FunctionType, GeneratorType, MethodType
from typing import Any, NamedTuple, Protocol

from passgate.plugins.languages.python.box.values import TYPES

ARITHMETIC = "add sub mul matmul truediv floordiv mod divmod pow lshift rshift and or xor"
OTHERS = """eq ne lt le gt ge hash bool repr str format bytes int float complex index round trunc floor ceil
neg pos abs invert len iter next reversed contains getitem setitem delitem call enter exit fspath
await aiter anext aenter aexit"""
SPECIAL = frozenset(
    [f"__{side}{name}__" for name in ARITHMETIC.split() for side in ("", "r", "i")]
    + [f"__{name}__" for name in OTHERS.split()]
)
# Any other dunder could steer the code that asks for it: numpy follows `__array_interface__` to an address.
DESCRIPTIVE = frozenset({"__name__", "__qualname__", "__doc__", "__dict__", "__annotations__", "__members__"})
# An instance of a subclass of one of these carries its value along, since C code reads that directly.
VALUE_BASES: dict[type, Callable[[Any], Any]] = {
    int: int.__int__,
    float: float.__float__,
    str: str.__str__,
    bytes: lambda data: bytes.__getitem__(data, slice(None)),
    tuple: lambda items: tuple(tuple.__iter__(items)),
}


class Link(Protocol):
    def ask(self, operation: str, *arguments: Any) -> Any: ...

    def special(self, target: Any, name: str, arguments: tuple[Any, ...]) -> Any: ...

    def stop(self, kind: str, reason: str) -> BaseException: ...


class Shape(NamedTuple):
    """A class, as its own process describes it."""

    name: str
    module: str
    bases: list[int]
    special: list[str]
    unhashable: bool


def is_forwarded(name: str) -> bool:
    if name.startswith("__"):
        return name in DESCRIPTIVE
    return not name.startswith(("_pytest", "pytest", "_passgate", "_is_coroutine"))


def link_of(target: Any) -> Link:
    link: Link = target._passgate_link
    return link


def get_attribute(target: Any, name: str) -> Any:
    if not is_forwarded(name):
        raise AttributeError(name)
    return link_of(target).ask("get", target, name)


def forward(name: str) -> Callable[..., Any]:
    def method(self: Any, /, *arguments: Any) -> Any:
        return link_of(self).special(self, name, arguments)

    return method


def call(self: Any, /, *arguments: Any, **keywords: Any) -> Any:
    return link_of(self).ask("call", self, tuple(keywords), *arguments, *keywords.values())


class Mirror(type):
    """The type of every mirror class."""

    def __new__(cls, name: str, bases: tuple[type, ...], namespace: dict[str, Any]) -> "Mirror":
        if "_passgate_link" not in namespace:
            base = next(base for base in bases if isinstance(base, Mirror))
            raise link_of(base).stop("bridge", f"{name} inherits from {base.__name__}")
        return super().__new__(cls, name, bases, namespace)

    def __setattr__(cls, name: str, value: Any) -> None:
        link_of(cls).ask("set", cls, name, value)

    def __bool__(cls) -> bool:
        return True

    __call__ = call
    __getattr__ = get_attribute
    __iter__ = forward("__iter__")
    __len__ = forward("__len__")
    __getitem__ = forward("__getitem__")
    __contains__ = forward("__contains__")


class Handle:
    """The base of every mirror class. The link knows which remote object each instance stands for."""

    __slots__ = ()
    __getattr__ = get_attribute

    def __setattr__(self, name: str, value: Any) -> None:
        if is_forwarded(name):
            link_of(self).ask("set", self, name, value)
        else:
            super().__setattr__(name, value)

    def __delattr__(self, name: str) -> None:
        link_of(self).ask("delete", self, name)

    def __copy__(self) -> Any:
        return link_of(self).ask("copy", self, False)

    def __deepcopy__(self, memo: object) -> Any:
        return link_of(self).ask("copy", self, True)


def is_remote(value: object) -> bool:
    return issubclass(type(value), Handle | Mirror)


def special_methods(kind: type) -> list[str]:
    """The special methods that a mirror of this class must forward."""
    native = (object, BaseException, *VALUE_BASES)
    names = {name for base in kind.__mro__ if base not in native for name in SPECIAL & vars(base).keys()}
    return [name for name in names | {"__repr__"} if getattr(kind, name, None) is not None]


def is_standard(module: object) -> bool:
    return isinstance(module, str) and module.partition(".")[0] in sys.stdlib_module_names


def harmless_class(module: str, name: str) -> type | None:
    """This process's own class of that name, if it is a plain value's or a standard exception's."""
    if name in TYPES and TYPES[name].__module__ == module:
        return TYPES[name]  # type: ignore[no-any-return]
    if not is_standard(module) or module not in sys.modules:
        return None
    found = vars(sys.modules[module]).get(name)
    return found if isinstance(found, type) and (found is object or issubclass(found, BaseException)) else None


def make_mirror(link: Link, shape: Shape, parents: list[type]) -> type:
    namespace: dict[str, Any] = {name: forward(name) for name in SPECIAL.intersection(shape.special)}
    if "__call__" in namespace:
        namespace["__call__"] = call
    if shape.unhashable:
        namespace["__hash__"] = None
    for name in ("__doc__", "__dict__"):
        namespace[name] = property(lambda self, name=name: get_attribute(self, name))  # type: ignore[misc]

    bases: list[type] = [parent for parent in parents if isinstance(parent, Mirror)] or [Handle]
    real = harmless_class(shape.module, shape.name)
    if real is not None and (real in VALUE_BASES or issubclass(real, BaseException)):
        bases = [Handle, real]
    elif real is not None and real is not object:
        namespace["__class__"] = real  # enough for isinstance(handle, dict)
    elif (shape.module, shape.name) == ("builtins", "generator"):
        namespace["__class__"] = GeneratorType
    elif (shape.module, shape.name) == ("builtins", FunctionType.__name__):
        namespace["__get__"] = lambda self, owner, _=None: self if owner is None else MethodType(self, owner)
    namespace |= {"_passgate_link": link, "__module__": shape.module}
    return Mirror(shape.name, tuple(bases), namespace)


def make_handle(mirror: Any, value: Any) -> Any:
    """An instance of a mirror class. `value` is its plain value, or an exception's arguments."""
    if issubclass(mirror, BaseException):
        root: Any = next(base for base in mirror.__mro__ if type(base) is type and base.__module__ == "builtins")
        error = root.__new__(mirror)
        BaseException.__init__(error, *value)
        return error
    for base in VALUE_BASES:
        if issubclass(mirror, base):
            return base.__new__(mirror, value)
    return object.__new__(mirror)
