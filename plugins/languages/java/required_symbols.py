"""The classes and methods that the tests need from the code."""

from __future__ import annotations

import re
from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING

from passgate.checks import VisibleTests
from passgate.plugins.languages.java.syntax import TYPE_NODES, Item, identifiers_of, parse

if TYPE_CHECKING:
    from tree_sitter import Node

ASSERTION = re.compile(r"assert[A-Z]\w*|fail")
TEST_ANNOTATIONS = frozenset({"Test", "ParameterizedTest", "RepeatedTest", "TestFactory", "TestTemplate"})
MAX_CLASS_DEPTH = 8

_NEW = "object_creation_expression"


def methods_in(items: Iterable[Item], depth: int = MAX_CLASS_DEPTH) -> list[Item]:
    """The methods among these items, and inside those that are types."""
    found = []
    for item in items:
        if item.kind == "method":
            found.append(item)
        elif depth:
            found += methods_in(item.members, depth - 1)
    return found


def reachable_from(names: Iterable[str], items: Iterable[Item]) -> list[Item]:
    """The items with these names, and those that they name in turn."""
    by_name: dict[str, list[Item]] = {}
    for item in items:
        by_name.setdefault(item.name, []).append(item)
    found = [item for name in sorted(names) for item in by_name.pop(name, ())]
    for item in found:
        found += [other for name in item.identifiers for other in by_name.pop(name, ())]
    return found


def types_in(items: Iterable[Item]) -> set[str]:
    """The names of the types that these items declare, at any depth."""
    # A type with a syntax error may be missing from its own tree, and so may the types directly in it.
    items = [each for item in items for each in (item, *(item.members if item.error else ()))]
    nested = {item.field(node, "name") for item in items for node in item.find(*TYPE_NODES)}
    return nested | {item.name for item in items if item.kind == "type"}


def is_junit(item: Item) -> bool:
    """Whether it is a JUnit test, or holds one."""
    annotations = item.find("marker_annotation", "annotation")
    return any(_simple_name(item.field(node, "name")) in TEST_ANNOTATIONS for node in annotations)


def can_fail(item: Item) -> bool:
    """Whether it checks something: it asserts, throws, or exits with a status that is not 0."""
    return bool(item.find("assert", "throw")) or any(
        ASSERTION.fullmatch(name := item.field(call, "name"))
        or (name in ("exit", "halt") and not re.fullmatch(r"\(\s*0\s*\)", item.field(call, "arguments")))
        for call in item.find("method_invocation")
    )


def _simple_name(type: str) -> str:
    return type.partition("<")[0].rpartition(".")[2].strip()


def _receiver_name(item: Item, node: Node) -> str:
    """The variable or class that an expression names or constructs, or else ""."""
    if node.type in ("identifier", "type_identifier"):
        return item.text_of(node)
    return item.field(node, "field") or (_simple_name(item.field(node, "type")) if node.type == _NEW else "")


class RequiredSymbols:
    def __init__(self, items: Sequence[Item]) -> None:
        self.items = [item for item in items if item.kind not in ("package", "import")]
        self.imports = [item for item in items if item.kind == "import"]
        self.package = next((item.name for item in items if item.kind == "package"), "")
        self.own_types = types_in(self.items)
        self.identifiers = identifiers_of(self.items)
        self.unqualified: set[str] = set()
        """The identifiers that the tests use with no dot before them."""
        self._bare_calls: set[str] = set()
        self._receivers: dict[str, str] = {}
        self._variable_classes: dict[str, str] = {}
        self._constructed: set[str] = set()
        for item in self.items:
            self._collect(item)
        self._bare_calls -= {method.name for method in methods_in(self.items)}
        self.calls = self._bare_calls | self._receivers.keys()

    @classmethod
    def of(cls, tests: VisibleTests) -> RequiredSymbols:
        return cls([item for case in tests.cases for item in parse(case.code)])

    def _collect(self, item: Item) -> None:
        qualified = {node.children[-1].id for node in item.find("field_access", "scoped_type_identifier")}
        for call in item.find("method_invocation", "method_reference"):
            name = call.child_by_field_name("name") or call.children[-1]
            if name != call.children[0]:
                qualified.add(name.id)
                self._receivers.setdefault(item.text_of(name), _receiver_name(item, call.children[0]))
            elif not ASSERTION.fullmatch(item.text_of(name)):
                self._bare_calls.add(item.text_of(name))
        self.unqualified.update(item.text_of(node) for node in item.find("identifier") if node.id not in qualified)
        self._constructed.update(_receiver_name(item, node) for node in item.find(_NEW))
        for node in item.find("variable_declarator", "assignment_expression"):
            if node.children[-1].type == _NEW:
                self._variable_classes[_receiver_name(item, node.children[0])] = _receiver_name(item, node.children[-1])

    def tested_methods(self, items: Iterable[Item]) -> list[Item]:
        return [method for method in methods_in(items) if method.name in self.calls]

    def providers(self, types: Iterable[Item]) -> dict[str, str]:
        """For each call with no receiver, the one class that answers it: a helper may have a method of that name."""
        offers = [(t.name, m) for t in types for m in t.members if m.kind == "method" and m.name in self._bare_calls]
        offers.sort(key=lambda offer: (offer[0] != "Solution", "static" not in offer[1].modifiers))
        return {method.name: name for name, method in reversed(offers) if method.name != name}

    def class_of(self, method: str) -> str | None:
        """The class on which the tests seem to call a method."""
        receiver = self._receivers.get(method, "")
        name = self._variable_classes.get(receiver, receiver) if receiver else ""
        return name if name[:1].isupper() else None

    def calls_statically(self, method: str) -> bool:
        name = self._receivers.get(method)
        return bool(name) and name == self.class_of(method) and name not in self._constructed
