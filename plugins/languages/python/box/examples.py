"""Whether a result matches the text under a `>>>` example."""

import ast
import math
import re
from decimal import Decimal
from typing import Any

from passgate.plugins.languages.python.box.errors import safe_repr
from passgate.plugins.languages.python.box.values import MAPPINGS, is_numpy

EXCEPTION = re.compile(r"(?:\w+\.)*(\w+)(?::(.*))?", re.DOTALL)
BARE_EXCEPTION = re.compile(r"[\w.]+(?<=Error)(:|$)")
DECIMAL = re.compile(r"(?<![\w.])\d*\.\d+(?:[eE][-+]?\d{1,3})?")
PRINTED_OBJECT = re.compile(r"[\w.]+\(|[<\[({]")
NOTHING = re.compile(r"\b(no|none|nothing)\b", re.IGNORECASE)
SPELLINGS = {"true": True, "false": False, "null": None, "inf": math.inf, "nan": math.nan}
UNPARSED = object()


def expected_exception(expected: str) -> tuple[str, str] | None:
    """The name and message of the exception that this text calls for, if it does."""
    lines = expected.strip().splitlines()
    if lines and lines[0].startswith("Traceback"):
        starts = (index for index, line in enumerate(lines) if index and line[:1].isalpha())
        text = "\n".join(lines[next(starts, len(lines) - 1) :]).strip()
    elif len(lines) == 1 and BARE_EXCEPTION.match(lines[0]):
        text = lines[0]
    else:
        return None
    found = EXCEPTION.fullmatch(text)
    return (found[1], (found[2] or "").strip()) if found else ("Exception", "")


def exception_matches(error: BaseException, name: str, message: str) -> bool:
    named = any(kind.__name__ == name for kind in type(error).__mro__)
    return named and (not message or text_matches(safe_repr(error, str), message))


def text_matches(actual: str, expected: str) -> bool:
    """Equal but for spacing, with `...` standing for anything."""
    actual, expected = " ".join(actual.split()), " ".join(expected.replace("<BLANKLINE>", "").split())
    first, *rest = expected.split("...")
    if not rest:
        return actual == expected
    if not actual.startswith(first):
        return False
    position = len(first)
    for piece in rest[:-1]:
        if (found := actual.find(piece, position)) < 0:
            return False
        position = found + len(piece)
    return actual[position:].endswith(rest[-1])


def read_value(expected: str, namespace: dict[str, Any]) -> Any:
    try:
        tree = ast.parse(expected.strip(), mode="eval")
        # A lone word is text with its quotes left off, even if some function has that name.
        if isinstance(tree.body, ast.Name):
            return SPELLINGS.get(tree.body.id, UNPARSED)
        return eval(compile(tree, "<expected>", "eval"), namespace, dict(SPELLINGS))
    except Exception:
        return UNPARSED


def decimal_precisions(expected: str) -> dict[float, float]:
    """For each float written to two decimals or more, the size of its last digit."""
    return {
        float(text): 10.0 ** int(Decimal(text).as_tuple().exponent)
        for text in DECIMAL.findall(expected)
        if len(text.lower().partition("e")[0].partition(".")[2]) >= 2 and math.isfinite(float(text))
    }


def is_close(actual: float, expected: float, place: float) -> bool:
    if math.isclose(actual, expected, rel_tol=1e-9, abs_tol=0 if expected else 1e-12):
        return True
    if math.isnan(expected):
        return math.isnan(actual)
    rounded = abs(actual - expected) <= place * 0.500001
    cut_short = place < 0.005 and actual * expected > 0 and 0 < abs(actual) - abs(expected) < place * 0.99
    return rounded or cut_short


def same(actual: Any, expected: Any, places: dict[float, float]) -> bool:
    actual, expected = (value.tolist() if is_numpy(value) else value for value in (actual, expected))
    kind = type(expected)
    if kind in (int, float) and type(actual) in (int, float) and float in (kind, type(actual)):
        if kind is int and abs(expected) > 1e6:  # a relative tolerance would let it be off by one
            return bool(actual == expected)
        too_large = type(actual) is int and abs(actual) > 1e308
        return not too_large and is_close(actual, expected, places.get(abs(expected), 0))
    if kind is complex and type(actual) is complex:
        return same([actual.real, actual.imag], [expected.real, expected.imag], places)
    if kind in (set, frozenset) and type(actual) in (set, frozenset):
        rest, wanted = actual - expected, expected - actual
        numbers = all(type(member) in (int, float) for member in rest | wanted)
        return numbers and same(sorted(rest), sorted(wanted), places)
    if kind in (list, tuple) and type(actual) is kind:
        pairs = zip(actual, expected, strict=False)
        return len(actual) == len(expected) and all(same(*pair, places) for pair in pairs)
    if kind in MAPPINGS and type(actual) in MAPPINGS:
        return actual.keys() == expected.keys() and all(same(actual[k], expected[k], places) for k in expected)
    return bool(actual == expected)


def same_but_for_floats(actual: str, expected: str) -> bool:
    """Whether two texts differ only in their spacing, and in floats that are close."""
    words = [DECIMAL.sub("\0", text).split() for text in (actual, expected)]
    floats = [list(map(float, DECIMAL.findall(text))) for text in (actual, expected)]
    return words[0] == words[1] and same(floats[0], floats[1], decimal_precisions(expected))


def matches(value: Any, printed: str, expected: str, namespace: dict[str, Any]) -> bool | None:
    """None means that the text is neither a value nor output, so that nothing can be said."""
    if not expected.strip():
        return value is None or value is True
    if printed and value is None:
        if text_matches(printed, expected) or same_but_for_floats(printed, expected):
            return True
        try:
            value = ast.literal_eval(printed.strip())
        except (ValueError, SyntaxError, TypeError, RecursionError, MemoryError):
            return expected.strip() == "None"
    wanted = read_value(expected, namespace)
    if wanted is not UNPARSED and same(value, wanted, decimal_precisions(expected)):
        return True
    return _text_matches_value(value, printed, expected, wanted)


def _text_matches_value(value: Any, printed: str, expected: str, wanted: Any) -> bool | None:
    try:
        form = repr(value)
    except ValueError:  # an int too long to print
        return False
    if printed and text_matches(printed + form, expected):
        return True
    if wanted is not UNPARSED:
        # Spaces and dots inside a string are part of the value.
        exact = "'" in expected or '"' in expected
        return form == expected.strip() if exact else text_matches(form, expected)
    if type(value) is not str and same_but_for_floats(form, expected):
        return True
    if text_matches(form, expected) or (type(value) is str and text_matches(value, expected)):
        return True
    if value is None:
        return None if NOTHING.search(expected) else False
    return False if type(value) is str or printed or PRINTED_OBJECT.match(expected.strip()) else None
