"""A turn or a tool of a conversation. Requests share it, so that it is parsed, measured and translated only once."""

from collections.abc import Callable, Mapping
from functools import wraps
from typing import Any, Concatenate, NoReturn, ParamSpec, TypeVar

from msgspec import Raw

P = ParamSpec("P")
T = TypeVar("T")


class FrozenObject(dict[str, Any]):
    """What it holds must not be changed either. Any copy of it is a plain dict."""

    __slots__ = ("memos", "raw")

    def __init__(self, fields: Mapping[str, Any], raw: Raw | None = None) -> None:
        super().__init__(fields)
        self.raw = raw
        """As the client wrote it."""
        self.memos: dict[object, tuple[object, object, Any]] = {}
        """By function, its latest arguments and their result."""

    def _refuse(self, *_: object, **__: object) -> NoReturn:
        raise TypeError("a client's message or tool is read-only: change a copy, such as `{**message, key: value}`")

    __setitem__ = __delitem__ = __ior__ = clear = pop = popitem = setdefault = update = _refuse

    def __reduce__(self) -> tuple[Any, ...]:
        return dict, (dict(self),)


def memoized(function: Callable[Concatenate[Any, P], T]) -> Callable[Concatenate[Any, P], T]:
    """If the first argument is frozen, the result is kept with it, and must neither be changed nor refer to it."""

    @wraps(function)
    def lookup(value: Any, /, *args: P.args, **kwargs: P.kwargs) -> T:
        if type(value) is not FrozenObject:
            return function(value, *args, **kwargs)
        memo = value.memos.get(function)
        if memo is None or memo[0] != args or memo[1] != kwargs:
            memo = value.memos[function] = args, kwargs, function(value, *args, **kwargs)
        return memo[2]

    return lookup


def rewriter(
    function: Callable[Concatenate[Any, P], Mapping[str, Any]],
) -> Callable[Concatenate[Any, P], dict[str, Any]]:
    """Memoizes a function that returns a changed copy. An object that it does not change keeps its bytes."""

    @memoized
    def changed(value: Any, /, *args: P.args, **kwargs: P.kwargs) -> FrozenObject | None:
        result = function(value, *args, **kwargs)
        return None if result == value else FrozenObject(result)

    @wraps(function)
    def rewrite(value: Any, /, *args: P.args, **kwargs: P.kwargs) -> dict[str, Any]:
        result = changed(value, *args, **kwargs)
        return value if result is None else result

    return rewrite
