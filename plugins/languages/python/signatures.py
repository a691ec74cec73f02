"""Which function an example's input is for, and what each of its parameters takes."""

import ast
import re
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

from passgate.plugins.languages.python.literals import Argument
from passgate.plugins.languages.python.syntax import Function, Statement, last_function, last_name, methods

NODES = frozenset({"TreeNode", "ListNode"})
_TYPING_NAMES = frozenset(
    "Any Dict Iterable List Literal Mapping MutableSequence None Optional Sequence Set Tuple Union".split()  # noqa: SIM905
)
_DOCUMENTED = re.compile(r":(?:type (\w++)|rtype):([^\n]*+)")


@dataclass(frozen=True)
class Signature:
    owner: str | None
    """Its class, if it is a method."""
    node: Function

    @cached_property
    def parameters(self) -> list[str]:
        names = [argument.arg for argument in (*self.node.args.posonlyargs, *self.node.args.args)]
        is_static = any(last_name(decorator) == "staticmethod" for decorator in self.node.decorator_list)
        return names[1:] if self.owner and not is_static else names

    @cached_property
    def types(self) -> dict[str, list[str]]:
        """The words in each parameter's annotation or `:type` line. The result's are under ""."""
        annotations = {argument.arg: argument.annotation for argument in self.node.args.args} | {"": self.node.returns}
        found = {name: re.findall(r"\w++", text) for name, text in _DOCUMENTED.findall(self.docstring)}
        return found | {name: _words(annotation) for name, annotation in annotations.items() if annotation}

    @property
    def docstring(self) -> str:
        return ast.get_docstring(self.node, clean=False) or ""

    @cached_property
    def calls(self) -> set[str]:
        """The names that it may call, other than its own."""
        return {last_name(node) for part in self.node.body for node in ast.walk(part)} - {self.node.name}

    @cached_property
    def returns_a_value(self) -> bool:
        pending: list[ast.AST] = list(self.node.body)
        while pending:
            node = pending.pop()
            if isinstance(node, ast.Return) and node.value and getattr(node.value, "value", ...) is not None:
                return True
            if isinstance(node, ast.Yield | ast.YieldFrom):
                return True
            pending += [] if isinstance(node, Function | ast.ClassDef) else ast.iter_child_nodes(node)
        return False

    def order_arguments(self, arguments: Sequence[Argument]) -> list[str] | None:
        """The values in the order of the parameters: by name where the names agree, and otherwise in turn."""
        filled = self.parameters[: len(arguments)]
        if not len(self.parameters) - len(self.node.args.defaults) <= len(arguments) <= len(self.parameters):
            return None
        named = {name: value for name, value in arguments if name in filled}
        others = [value for name, value in arguments if name not in named]
        if len(named) + len(others) != len(filled) or any(n in self.parameters[len(filled) :] for n, _ in arguments):
            return None
        rest = iter(others)
        return [named[name] if name in named else next(rest) for name in filled]

    def takes(self, arguments: Sequence[Argument]) -> bool:
        """Whether they fit, and it needs no object that an example cannot describe, such as a graph's node."""
        words = {word for name in self.parameters for word in self.types.get(name, [])}
        return self.order_arguments(arguments) is not None and not any(
            w[0].isupper() for w in words - _TYPING_NAMES - NODES
        )


def signatures(statement: Statement) -> list[Signature]:
    if isinstance(statement.node, Function):
        return [Signature(None, statement.node)]
    return [Signature(statement.defines, method) for method in methods(statement.node)]


def requested_stub(code: Sequence[Statement]) -> Signature | None:
    """The prompt's stub: `class Solution`'s open method, or else its last open function."""
    stubs = [statement for statement in code if statement.is_stub]
    for statement in sorted(stubs, key=lambda statement: statement.defines == "Solution")[::-1]:
        function = last_function(statement.node)
        if function and (function is statement.node or statement.defines == "Solution"):
            return Signature(None if function is statement.node else "Solution", function)
    return None


def entry_points(code: Sequence[Statement]) -> list[Signature]:
    """The functions that nothing else in the code calls, but for its own demonstration."""
    latest = {s.defines: s for s in code if s.defines and s.node and not s.is_test_definition}
    if "Solution" in latest:
        found = signatures(latest["Solution"])
    else:
        found = [Signature(None, s.node) for s in latest.values() if isinstance(s.node, Function)]
    found = [each for each in found if each.parameters]
    called = {name for each in found for name in each.calls}
    return [each for each in found if each.node.name not in called and not each.node.name.startswith("_")]


def _words(annotation: ast.expr) -> list[str]:
    parts = (str(n.value) if isinstance(n, ast.Constant) else last_name(n) for n in ast.walk(annotation))
    return re.findall(r"\w++", " ".join(parts))
