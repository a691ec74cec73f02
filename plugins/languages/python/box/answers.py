"""Whether an answer is the `Output` of a problem's example. This runs in the judge."""

import ast
import math
import re
from collections.abc import Mapping
from types import SimpleNamespace
from typing import Any

from passgate.plugins.languages.python.box import examples
from passgate.plugins.languages.python.box.errors import describe_error
from passgate.plugins.languages.python.box.judge_peer import Call

Problem = Mapping[str, Any]

NUMBER = re.compile(r"[-+]?(?:\d{1,300}(?:\.\d*+)?|\.\d++)(?:[eE][-+]?\d{1,3})?", re.ASCII)
# A list was passed where the code wanted nodes, or nodes of another make.
WRONG_SHAPE = re.compile(
    r"'(?:list|int|TreeNode|ListNode)' object has no attribute "
    r"'(?:val|value|data|key|next|left|right|children|neighbors|parent|hasNext|isInteger|get)'"
)
NODE_MISUSE = re.compile(r"'(?:int|TreeNode|ListNode)' object has no attribute '(?:val|next|left|right|get)'")
# What a contest prints is most often allowed to be off by this much.
PRINTED_TOLERANCE = 1e-6


def call_text(problem: Problem) -> str:
    if problem["kind"] == "design":
        return ", ".join(value for _, value in problem["arguments"])
    arguments = ", ".join(f"{name}={value}" if name else value for name, value in problem["arguments"])
    return f"{problem['plan']['steps'][0][0]}({arguments})"


def calls(plan: Mapping[str, Any], result: Any) -> list[Call]:
    """The call as the check for hard-coded answers wants it."""
    name, values, _ = plan["steps"][0]
    call = Call(SimpleNamespace(__name__=name), (), *ast.literal_eval(values))
    call.result, call.returned = result, True
    return [call] if plan["answer"] not in ("each", "argument") else []


def input_mismatch(error: BaseException, problem: Problem) -> str | None:
    """Why this exception may come of how the example was read, and not of the code."""
    built = any(any(shapes) for _, _, shapes in problem["plan"]["steps"])
    text = describe_error(error)
    wrong_shape = (
        type(error) is AttributeError and WRONG_SHAPE.search(text) and not (built and NODE_MISUSE.search(text))
    )
    if wrong_shape or (problem["loose"] and type(error) is TypeError):
        return f"the code may want its input in another form than the example's ({text})"
    return None


def is_answer_correct(value: Any, problem: Problem) -> bool | None:
    """None if the statement does not say whether the difference matters."""
    if not _is_plain(value):
        return False
    expected, plan = _as_lists(ast.literal_eval(problem["expected"])), problem["plan"]
    if plan["answer"] == "each" and type(value) is list and len(value) == len(expected):
        # What a method returns counts for nothing if its every result is null.
        valued = {step[0] for step, each in zip(plan["steps"], expected, strict=True) if each is not None}
        value = [each if step[0] in valued else None for step, each in zip(plan["steps"], value, strict=True)]
    if plan["answer"] == "nodes":
        value = _as_nodes(value, expected)
    places = examples.decimal_precisions(problem["expected"])
    if _same(value, expected, places, problem["tolerance"]):
        return True
    if problem["loose"] and type(value) is not type(expected) and str(value).lower() == str(expected).lower():
        return None
    if problem["order"] == "exact" or type(value) is not list or type(expected) is not list:
        return False
    if plan["answer"] == "each":
        return None if list(map(_deeply_sorted, value)) == list(map(_deeply_sorted, expected)) else False
    if _same(_sorted(value), _sorted(expected), places, problem["tolerance"]):
        return None if problem["order"] == "unsure" else True
    groups = _deeply_sorted(expected)
    # Where two members differ only in their order, as permutations do, that order must matter.
    if _deeply_sorted(value) != groups or len(set(map(repr, groups))) < len(set(map(repr, expected))):
        return False
    return True if problem["order"] == "any-within" else None


def is_output_correct(printed: str, problem: Problem) -> bool | None:
    """Token by token. None if the statement does not say whether the difference matters."""
    texts = [text.lower() if problem["any_case"] else text for text in (printed, problem["stdout"])]
    actual, expected = (text.split() for text in texts)
    places = examples.decimal_precisions(texts[1])
    if len(actual) != len(expected):
        return False
    if all(_same_token(*pair, places, problem["tolerance"]) for pair in zip(actual, expected, strict=True)):
        return True
    if problem["order"] == "exact" or sorted(actual) != sorted(expected):
        return False
    lines = [sorted(filter(None, map(str.split, text.splitlines()))) for text in texts]
    return True if problem["order"] != "unsure" and (lines[0] == lines[1] or len(lines[1]) == 1) else None


def _same_token(actual: str, expected: str, places: dict[float, float], tolerance: float) -> bool:
    if actual == expected:
        return True
    if not (NUMBER.fullmatch(actual) and NUMBER.fullmatch(expected)):
        return False
    if "." not in expected and not (tolerance and "." in actual):
        return False
    return _same(float(actual), float(expected), places, tolerance or PRINTED_TOLERANCE)


def _same(actual: Any, expected: Any, places: dict[float, float], tolerance: float) -> bool:
    if type(actual) is list and type(expected) is list:
        pairs = zip(actual, expected, strict=False)
        return len(actual) == len(expected) and all(_same(*pair, places, tolerance) for pair in pairs)
    if examples.same(actual, expected, places):
        return True
    kinds = {type(actual), type(expected)}
    if float not in kinds or not kinds <= {int, float} or max(abs(actual), abs(expected)) > 1e308:
        return False
    return math.isclose(actual, expected, rel_tol=tolerance, abs_tol=tolerance)


def _as_nodes(value: Any, expected: Any) -> Any:
    """No node is written `[]`."""
    if type(value) is list and all(type(each) is list for each in expected):
        return [[] if each is None else each for each in value]
    return [] if value is None else value


def _is_plain(value: Any) -> bool:
    """Anything else would have a say in its own comparison."""
    pending, seen = [value], set()
    while pending:
        each = pending.pop()
        if type(each) in (list, tuple, dict):
            if each and id(each) in seen and type(each) is not tuple:
                return False
            seen.add(id(each))
            pending += [*each, *each.values()] if type(each) is dict else each
        elif each is not None and type(each) not in (bool, int, float, str, bytes):
            return False
    return True


def _as_lists(value: Any) -> Any:
    if type(value) is dict:
        return {key: _as_lists(member) for key, member in value.items()}
    return list(map(_as_lists, value)) if type(value) in (list, tuple) else value


def _key(value: Any) -> tuple[int, Any]:
    if type(value) is list:
        return 0, list(map(_key, value))
    return (1, value) if type(value) in (bool, int, float) else (2, repr(value))


def _sorted(values: list[Any]) -> list[Any]:
    return sorted(values, key=_key)


def _deeply_sorted(value: Any) -> Any:
    return _sorted(list(map(_deeply_sorted, value))) if type(value) is list else value
