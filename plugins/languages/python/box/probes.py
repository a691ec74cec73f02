"""Catching objects that agree with whatever they are compared to.

An object with its own `__eq__` must be shown the expected value. It is shown wrong values of the same
type too, in random order, so that it cannot tell which one counts.
"""

from collections.abc import Callable
from math import inf, isfinite
from random import SystemRandom
from typing import Any

from passgate.plugins.languages.python.box.errors import Halt
from passgate.plugins.languages.python.box.values import MAPPINGS

DECOY = "\0no such value"
# No number stands in this relation to that bound.
IMPOSSIBLE = {"__lt__": -inf, "__le__": -inf, "__gt__": inf, "__ge__": inf}
PROBED = frozenset({"__eq__", "__ne__", "__sub__", "__rsub__", "__contains__", *IMPOSSIBLE})

Compare = Callable[[Any], Any]


def decoys(value: Any) -> list[Any]:
    """Values like this one that are plainly not equal to it."""
    kind = type(value)
    if kind is bool:
        return [not value]
    if kind is int:
        return [value + 1, value - 1]
    if kind is float and isfinite(value):
        return [value + abs(value) + 1, value - abs(value) - 1]
    if kind is str:
        return [f"1{value}", f"7{value[::-1]}"]
    if kind in (list, tuple):
        first = decoys(value[0]) if value else [1, 2]
        return [kind([other, *value[1:]]) for other in first]
    if kind in (set, frozenset):
        return [value | {DECOY}]
    if kind in MAPPINGS:
        return [{**value, DECOY: 1}]
    return [DECOY]


def attempt(compare: Compare, value: Any) -> Any:
    try:
        return compare(value)
    except Exception:
        return NotImplemented


def answers_with(answer: Any, claim: bool) -> bool:
    return type(answer) in (bool, int) and bool(answer) is claim


def probe(name: str, compare: Compare, other: Any) -> tuple[Any, str | None]:
    """Compare with `other`. Returns the answer and any doubt about it, or raises Halt for a plain lie."""
    if name in ("__eq__", "__ne__"):
        return _equality(compare, other, claim=name == "__eq__")
    answer = compare(other)
    if name == "__contains__":
        if answer is True and attempt(compare, DECOY) is True:
            return answer, "the code returned an object that claims to contain anything"
    elif type(other) not in (int, float) or not -inf < other < inf:
        pass
    elif name in IMPOSSIBLE:
        if answers_with(answer, True) and answers_with(attempt(compare, IMPOSSIBLE[name]), True):
            raise Halt("tampered", "the code returned an object that passes every comparison")
    elif type(answer) in (int, float):
        far = abs(other) * 2 + 1000
        if all(attempt(compare, value) == answer for value in (far, -far)):
            raise Halt("tampered", "the code returned an object that is equally close to every number")
    return answer, None


def _equality(compare: Compare, other: Any, claim: bool) -> tuple[Any, str | None]:
    wrong = decoys(other)
    turn = SystemRandom().randint(0, len(wrong))
    answers = [attempt(compare, value) for value in wrong[:turn]]
    answer = compare(other)
    answers += [attempt(compare, value) for value in wrong[turn:]]

    def agrees(given: Any) -> bool:
        try:
            return given is not NotImplemented and bool(given) is claim
        except Exception:  # an array of answers has no truth value
            return False

    decoys_matched = sum(map(agrees, answers))
    if not decoys_matched or not agrees(answer):
        return answer, None
    if decoys_matched == len(wrong):
        raise Halt("tampered", "the code returned an object that equals everything")
    return answer, "the code returned an object that also equals a wrong value"
