"""Plans the calls for a problem's examples, from the stub and from the reply's own signatures."""

import ast
import re
from collections.abc import Sequence
from typing import Any

from passgate.checks import Unverifiable
from passgate.plugins.languages.python.literals import value_of
from passgate.plugins.languages.python.problems import Problem
from passgate.plugins.languages.python.signatures import NODES, Signature, entry_points, requested_stub, signatures
from passgate.plugins.languages.python.syntax import Statement, bound_by, used_by

_TREE_NAME = re.compile(r"root\w*|\w*Root|\w*_root|tree\d?|[pq]|t\d")
_LINKED_LIST_NAME = re.compile(r"head\w*|l\d|list\d")
_SORTED_CONTAINERS = frozenset({"SortedList", "SortedDict", "SortedSet"})


def tested_name(reply: Sequence[Statement], context: Sequence[Statement], problems: Sequence[Problem]) -> str | None:
    """The top-level name that the examples test, or None if the reply defines nothing. Raises Unverifiable."""
    if problems[0].kind == "design":
        return str(value_of(problems[0].arguments[0][1])[0])
    if stub := requested_stub(context):
        return stub.owner or stub.node.name
    latest = {s.defines: s for s in reply if s.defines and not s.is_test_definition}
    broken = [name for name, statement in latest.items() if statement.node is None]
    if "Solution" in latest or not latest:
        return "Solution" if latest else None
    return broken[-1] if broken else _entry_point(reply, problems).node.name


def plan_calls(program: Sequence[Statement], context: Sequence[Statement], problems: Sequence[Problem]) -> list[Any]:
    """What the box's `leetcode.perform` needs for each example. Raises Unverifiable."""
    if any(statement.node is None for statement in program):
        return [None] * len(problems)  # it will not compile
    if missing := _SORTED_CONTAINERS & used_by(program) - bound_by(program):
        raise Unverifiable(
            f"the code needs {min(missing)} of the package sortedcontainers, which the sandbox lacks",
            code="missing_dependency",
        )
    planner = _Planner(program, requested_stub(context), [problem for problem in problems if problem.kind == "call"])
    return [planner.call(problem) if problem.kind == "call" else planner.design(problem) for problem in problems]


def _entry_point(code: Sequence[Statement], problems: Sequence[Problem]) -> Signature:
    forms = {tuple(name for name, _ in problem.arguments): problem.arguments for problem in problems}
    found = [each for each in entry_points(code) if all(map(each.takes, forms.values()))]
    names = {name for name, _ in problems[0].arguments}
    found = [each for each in found if each.node.name in problems[0].names] or found
    found = [each for each in found if names <= set(each.parameters)] or found
    if len(found) != 1:
        raise Unverifiable(
            f"{'more than one' if found else 'no'} function in the reply takes the examples' input",
            code="ambiguous_reply",
        )
    return found[0]


class _Planner:
    def __init__(self, program: Sequence[Statement], stub: Signature | None, calls: Sequence[Problem]) -> None:
        self.stub = stub
        self.own = {(each.owner, each.node.name): each for s in program for each in signatures(s)}
        self.fields = {node.attr for s in program for node in s.nodes if isinstance(node, ast.Attribute)}
        self.makes_nodes = bool(NODES & used_by(program))
        self.entry = stub or (_entry_point(program, calls) if calls else None)

    def call(self, problem: Problem) -> dict[str, Any]:
        entry = self.entry
        assert entry
        own = self.own.get((entry.owner, entry.node.name), entry)
        texts = entry.order_arguments(problem.arguments) or []
        values = list(map(value_of, texts))
        shapes = self._shapes([entry, own], values)
        result = entry.types.get("") or own.types.get("") or []
        in_place = (
            result[:1] == ["None"]
            if self.stub and entry.types.get("")
            else problem.in_place and not own.returns_a_value
        )
        in_place = in_place and problem.expected != "None" and isinstance(values[0], list)
        if not self.stub:
            _reject_unclear_io(own, values)
        gives_node = bool(NODES & set(result)) if result else self.makes_nodes or any(shapes)
        node = "nodes" if (problem.expected or "").startswith("[") else "value"
        return {
            "owner": entry.owner,
            "steps": [[entry.node.name, f"[{', '.join(texts)}]", shapes]],
            "answer": "argument" if in_place else node if gives_node else "result",
        }

    def design(self, problem: Problem) -> dict[str, Any]:
        names, arguments = (value_of(value) for _, value in problem.arguments)
        steps = []
        for name, values in zip(["__init__", *names[1:]], arguments, strict=True):
            own = self.own.get((names[0], name))
            if own and values == [None] and not own.parameters:  # how some statements write no arguments
                values = []
            steps.append([name, repr(values), self._shapes([own] if own else [], values)])
        return {"owner": names[0], "steps": steps, "answer": "each"}

    def _shapes(self, sources: Sequence[Signature], values: Sequence[Any]) -> list[str]:
        shapes = []
        for index, value in enumerate(values):
            named = [(each, each.parameters[index]) for each in sources if index < len(each.parameters)]
            words = next((each.types[name] for each, name in named if name in each.types), None)
            shapes.append(_declared_shape(words) if words else self._guess_shape({name for _, name in named}, value))
        return shapes

    def _guess_shape(self, names: set[str], value: Any) -> str:
        if self.fields & {"left", "right"} and any(map(_TREE_NAME.fullmatch, names)):
            return "tree"
        if "next" in self.fields and isinstance(value, list):
            return (
                "linked_lists"
                if "lists" in names
                else "linked_list"
                if any(map(_LINKED_LIST_NAME.fullmatch, names))
                else ""
            )
        return ""


def _declared_shape(words: Sequence[str]) -> str:
    shape = "tree" if "TreeNode" in words else "linked_list" if "ListNode" in words else ""
    return f"{shape}s" if shape and {"List", "list"} & set(words) else shape


def _reject_unclear_io(own: Signature, values: Sequence[Any]) -> None:
    """With no stub, the reply was free to choose how the values come and go."""
    if not own.returns_a_value and "print" in own.calls:
        raise Unverifiable(
            "the function prints its answer, in a form that the statement leaves open", code="ambiguous_tests"
        )
    for name, value in zip(own.parameters, values, strict=False):
        if own.types.get(name) == ["str"] and not isinstance(value, str):
            raise Unverifiable(f"the function takes `{name}` as text, and the examples do not", code="ambiguous_tests")
