"""Rewriting the tests, to count the assertions that run and to keep the values that they compared."""

import ast
import operator
from collections.abc import Callable, Collection
from dataclasses import dataclass
from types import CodeType
from typing import Any

from passgate.plugins.languages.python.box.errors import safe_repr, truncate
from passgate.plugins.languages.python.box.inventory import Case, walk

RECORDER = "__passgate__"
OPERATORS: dict[type, tuple[Callable[[Any, Any], Any], str, str]] = {
    # The comparison, and how to word the expectation when the result is on its left or on its right.
    ast.Eq: (operator.eq, "", ""),
    ast.NotEq: (operator.ne, "anything but ", "anything but "),
    ast.Lt: (operator.lt, "< ", "> "),
    ast.LtE: (operator.le, "<= ", ">= "),
    ast.Gt: (operator.gt, "> ", "< "),
    ast.GtE: (operator.ge, ">= ", "<= "),
    ast.Is: (operator.is_, "", ""),
    ast.IsNot: (operator.is_not, "anything but ", "anything but "),
    ast.In: (lambda item, items: item in items, "one of ", "to contain "),
    ast.NotIn: (lambda item, items: item not in items, "none of ", "not to contain "),
}
CHECKING_CALLS = ("assert", "raises", "warns", "deprecated_call")
RUNNER_CALLS = ("unittest.main", "pytest.main")
BLOCKS = ("body", "orelse", "finalbody", "handlers", "cases")


def is_literal(node: ast.AST) -> bool:
    return not any(isinstance(part, ast.Name) for part in walk(node))


@dataclass
class Assertion:
    """An assert statement in the tests."""

    file: str
    node: ast.Assert

    def sides(self) -> tuple[ast.expr, ast.expr | None, bool]:
        """The expression under test, the one that it is compared with, and whether they are written reversed."""
        match self.node.test:
            case ast.Compare(left, [_], [right]):
                named = isinstance(left, ast.Name) and left.id.startswith(("exp", "want"))
                if named or (is_literal(left) and not is_literal(right)):
                    return right, left, True
                return left, right, False
            case ast.UnaryOp(ast.Not(), operand):
                return operand, None, False
        return self.node.test, None, False

    def input(self) -> str:
        return safe_repr(self.sides()[0], ast.unparse)  # type: ignore[arg-type]

    def has_literal_input(self) -> bool:
        """Whether the source shows the input, with no variable standing in for part of it."""
        parts = list(walk(self.sides()[0]))
        called = {id(part.func) for part in parts if isinstance(part, ast.Call)}
        called |= {id(part.value) for part in parts if isinstance(part, ast.Attribute)}
        return all(id(part) in called for part in parts if isinstance(part, ast.Name))

    def expectation(self, values: tuple[Any, ...] = ()) -> str:
        """What was expected: by value if the assertion got that far, or else as it is written."""
        subject, other, flipped = self.sides()
        test = self.node.test
        if other is None or not isinstance(test, ast.Compare):
            return "True" if subject is test else "False"
        text = safe_repr(values[not flipped]) if values else safe_repr(other, ast.unparse)  # type: ignore[arg-type]
        _, on_left, on_right = OPERATORS[type(test.ops[0])]
        return truncate((on_right if flipped else on_left) + text)

    def actual(self, values: tuple[Any, ...]) -> str:
        return safe_repr(values[self.sides()[2]])


class Recorder:
    """What the rewritten tests call in place of asserting."""

    def __init__(self, own_names: Collection[str]) -> None:
        self.own_names = own_names
        self.assertions: list[Assertion] = []
        self.count = 0
        self.last: tuple[Assertion, tuple[Any, ...]] | None = None

    def compare(self, number: int, left: Any, right: Any) -> bool:
        assertion = self.assertions[number]
        passed = bool(OPERATORS[type(assertion.node.test.ops[0])][0](left, right))  # type: ignore[attr-defined]
        self.count += 1
        self.last = assertion, (left, right)
        return passed

    def truth(self, number: int, value: Any, wanted: bool) -> bool:
        passed = bool(value) is wanted
        self.count += 1
        self.last = self.assertions[number], (value,)
        return passed

    def checked(self) -> None:
        self.count += 1

    def assertion_at(self, file: str, line: int) -> Assertion | None:
        for assertion in self.assertions:
            if assertion.file == file and assertion.node.lineno <= line <= (assertion.node.end_lineno or 0):
                return assertion
        return None

    def compile(self, case: Case) -> CodeType:
        body = [statement for statement in case.tree.body if not _starts_a_runner(statement)]
        tree = ast.Module(self._rewrite(body, case.file), [])
        return compile(tree, case.file, "exec", dont_inherit=True, optimize=0)

    def _rewrite(self, block: list[Any], file: str) -> list[Any]:
        rewritten: list[ast.AST] = []
        for node in block:
            if isinstance(node, ast.Assert):
                rewritten.append(self._assertion(node, file))
                continue
            if self.is_check(node):
                rewritten.append(ast.copy_location(ast.Expr(_call("checked", node)), node))
            inner = {name: self._rewrite(getattr(node, name), file) for name in BLOCKS if hasattr(node, name)}
            # A copy, since the original is compiled again for a rerun.
            rewritten.append(type(node)(**(vars(node) | inner)) if inner else node)
        return rewritten

    def _assertion(self, node: ast.Assert, file: str) -> ast.Assert:
        number = _constant(len(self.assertions), node)
        self.assertions.append(Assertion(file, node))
        match node.test:
            case ast.Compare(left, [_], [right]):
                test = _call("compare", node, number, left, right)
            case ast.UnaryOp(ast.Not(), operand):
                test = _call("truth", node, number, operand, _constant(False, node))
            case other:
                test = _call("truth", node, number, other, _constant(True, node))
        return ast.copy_location(ast.Assert(test, node.msg), node)

    def is_check(self, node: ast.AST) -> bool:
        """Whether merely reaching this statement tests something, though no `assert` may run."""
        match node:
            case ast.Expr(ast.Await(value) | value) | ast.Assign(value=value):
                return self._is_checking_call(value)
            case ast.With(items) | ast.AsyncWith(items):
                return any(self._is_checking_call(item.context_expr) for item in items)
            case ast.If(body=body, orelse=orelse):
                return any(map(_fails, body + orelse))
            case ast.Try(body, handlers, orelse):
                handling = [statement for handler in handlers for statement in handler.body]
                return any(map(_fails, body + orelse + handling))
        return False

    def _is_checking_call(self, node: ast.expr) -> bool:
        match node:
            case ast.Call(ast.Attribute(attr=name) | ast.Name(name)):
                return name.startswith(CHECKING_CALLS) and name not in self.own_names
        return False


def _fails(node: ast.stmt) -> bool:
    match node:
        case ast.Raise() | ast.Expr(ast.Call(ast.Attribute(attr="fail") | ast.Name("fail"))):
            return True
        case ast.Assert(ast.Constant(value)):
            return not value
    return False


def _starts_a_runner(node: ast.stmt) -> bool:
    return isinstance(node, ast.Expr | ast.Raise) and any(
        isinstance(part, ast.Attribute) and part.attr == "main" and ast.unparse(part) in RUNNER_CALLS
        for part in walk(node)
    )


def _constant(value: int, place: ast.AST) -> ast.expr:
    return ast.copy_location(ast.Constant(value), place)


def _call(method: str, place: ast.AST, *arguments: ast.expr) -> ast.expr:
    recorder = ast.copy_location(ast.Name(RECORDER, ast.Load()), place)
    function = ast.copy_location(ast.Attribute(recorder, method, ast.Load()), place)
    return ast.copy_location(ast.Call(function, list(arguments), []), place)
