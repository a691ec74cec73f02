"""A top-level statement, and what its syntax tree says: the names that it binds and uses, and its kind."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from functools import cached_property
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from tree_sitter import Node

TAGS = frozenset({"javascript", "js", "node", "nodejs", "mjs", "cjs", "es6"})
PLAIN_TAGS = frozenset({"", "text", "txt", "plaintext", "code"})
MAX_EXPRESSION_BYTES = 300

_GLOBAL_NAMES = """
    arguments assert console exports globalThis module process require undefined Array BigInt Boolean Buffer
    Date Error Function Infinity Intl JSON Map Math NaN Number Object Promise Proxy RangeError ReferenceError Reflect
    RegExp Set String Symbol SyntaxError TypeError URL Uint8Array WeakMap WeakSet clearInterval clearTimeout isFinite
    isNaN parseFloat parseInt performance queueMicrotask setImmediate setInterval setTimeout structuredClone
"""
GLOBALS = frozenset(_GLOBAL_NAMES.split())
DEFINITIONS = {"function_declaration", "generator_function_declaration", "class_declaration"}
_FUNCTIONS = DEFINITIONS | {"function_expression", "generator_function", "arrow_function", "class", "method_definition"}
_BLOCKS = {"statement_block", "for_statement", "for_in_statement", "catch_clause", "switch_body"}
_VARIABLES = {"identifier", "shorthand_property_identifier", "shorthand_property_identifier_pattern"}
_ASSERTS = re.compile(r"(?:^|\.)assert(?:\.\w++){0,2}$")
_REGISTERS_TEST = re.compile(r"""(?:await )?(?:test|it|describe|suite)(?:\.\w++)?\(\s*+['"`(]""")
_PLACEHOLDER = re.compile(r"(?:\.\.\.|thrownewError\([^()]*+\))?;?")
# These two are for statements that do not parse.
_BROKEN_NAME = re.compile(
    r"(?:export +)?(?:default +)?(?:(?:(?:async +)?function\b[ *]*+|class +(?!extends\b))([\w$]++)"
    r"|(?:const|let|var) +([\w$]++)(\s*+=\s*+(?:async\b *)?(?:function\b|class\b|(?:[\w$]++|\([^()]*+\)) *+=>))?)"
)
_TYPE_SYNTAX = re.compile(
    r"^(?:export +)?(?:interface \w++ *+(?:[{<]|extends)|type \w++ *+[=<]|enum \w++ *+\{|(?:const|let) [\w$]++ *+:)"
    r"|\bfunction [\w$]++ *+(?:<|\(\s*+[\w$]++\?? *+:)|(?:\(\s*+[\w$]++|\)) *+: *+(?:number|string|boolean|any)\b"
)


@dataclass
class _Scope:
    parent: _Scope | None = None
    function: _Scope | None = None
    """Where a `var` belongs, if not here."""
    declared: set[str] = field(default_factory=set)
    used: set[str] = field(default_factory=set)


@dataclass(eq=False)
class Statement:
    comments: str
    code: str
    source: bytes
    """What the node's offsets refer to."""
    node: Node
    unclosed: int = 0
    """How many brackets it leaves open, or -1 if it closes one too many."""

    @property
    def text(self) -> str:
        return (self.comments + self.code).strip("\n")

    @cached_property
    def first_token(self) -> str:
        return self._text(next(node for node in walk(self.node) if not node.child_count))

    @cached_property
    def compact(self) -> str:
        """The code without its spaces and comments."""
        return self._compact(self.node).removesuffix("}" * self.unclosed)

    @cached_property
    def module(self) -> str | None:
        """What it imports."""
        source = _field(self.node, "source") if self.node.type == "import_statement" else None
        if len(self._declarators) == 1:
            value = _field(self._declarators[0], "value")
            call = _field(value, "object") or value
            if self._text(_field(call, "function")) == "require" and (arguments := _field(call, "arguments")):
                source = arguments.child(1)
        return self._text(source)[1:-1] if source and source.type == "string" else None

    @property
    def imports_own_module(self) -> bool:
        return bool(self.module and (self.module[0] in "./" or self.module == "solution"))

    @cached_property
    def binds(self) -> frozenset[str]:
        if self.node.type == "import_statement":
            return frozenset(self._names_in(self.node)) - GLOBALS
        nodes = self._declarators or [self._declaration]
        names = {name for node in nodes for name in self._names_in(_field(node, "name"))}
        broken = self.node.has_error and _BROKEN_NAME.match(self.code)
        return frozenset({broken[1] or broken[2], *names} if broken else names)

    @cached_property
    def is_definition(self) -> bool:
        """Of a function or a class."""
        value = _field(self._declarators[0], "value") if self._declarators else self._declaration
        broken = self.node.has_error and _BROKEN_NAME.match(self.code)
        return bool((value and value.type in _FUNCTIONS) or (broken and (broken[1] or broken[3])))

    @cached_property
    def signature(self) -> str | None:
        """If it is a function whose body is still to be written, its text up to that body."""
        if not self.is_definition or len(bodies := self.find("statement_block")) != 1:
            return None
        is_last = self.unclosed > 0 or not self.source[bodies[0].end_byte : self.node.end_byte].strip(b"; ")
        if not is_last or not _PLACEHOLDER.fullmatch(self._compact(bodies[0])[1:-1]):
            return None
        return (self.comments + decode(self.source[self.node.start_byte : bodies[0].start_byte + 1])).lstrip("\n")

    @property
    def is_stub(self) -> bool:
        return self.signature is not None

    @cached_property
    def uses(self) -> frozenset[str]:
        """Its free variables, other than the built-in ones. An import uses every name in it."""
        scopes = [_Scope()]
        pending = [(self.node, scopes[0])]
        while pending:
            node, scope = pending.pop()
            kind = node.type
            if kind in _VARIABLES:
                scope.used.add(self._text(node))
            elif kind in ("variable_declaration", "lexical_declaration"):
                owner = (kind == "variable_declaration" and scope.function) or scope
                owner.declared.update(n for each in node.children for n in self._names_in(_field(each, "name")))
            elif kind in _FUNCTIONS | _BLOCKS:
                scope.declared.update(self._names_in(_field(node, "name")) if kind in DEFINITIONS else ())
                scope = _Scope(scope, (scope.function or scope) if kind in _BLOCKS else None)
                scopes.append(scope)
                for name in ("name", "parameter", "parameters", *(["left"] if _field(node, "kind") else [])):
                    scope.declared.update(self._names_in(_field(node, name)))
            pending += ((child, scope) for child in node.named_children)
        for scope in reversed(scopes):
            scope.used -= scope.declared
            if parent := scope.parent:
                smaller, parent.used = sorted((scope.used, parent.used), key=len)
                parent.used |= smaller
        return frozenset(scopes[0].used - GLOBALS)

    @cached_property
    def calls(self) -> frozenset[str]:
        """The free variables that it calls, or whose members it uses."""
        called = self.texts("call_expression", "function") | self.texts("new_expression", "constructor")
        return self.uses & (called | self.texts("member_expression", "object"))

    @cached_property
    def is_test(self) -> bool:
        asserts = any(map(_ASSERTS.search, self.texts("call_expression", "function")))
        return asserts or "expect" in self.calls or bool(_REGISTERS_TEST.match(self.code))

    @property
    def is_typescript(self) -> bool:
        return self.node.has_error and bool(_TYPE_SYNTAX.search(self.code))

    @cached_property
    def returns(self) -> bool:
        """Whether it has a `return` outside any function, as a piece of a function's body does."""
        nodes = walk(self.node, lambda node: node.type not in _FUNCTIONS)
        return not self.is_definition and any(node.type == "return" for node in nodes)

    @cached_property
    def assignment(self) -> tuple[str, bool]:
        """If it is an assignment, its target and whether the value is a function."""
        node = self.node.children[0] if self.node.type == "expression_statement" else self.node
        value = _field(node, "right") if node.type == "assignment_expression" else None
        return (self._text(_field(node, "left")), value.type in _FUNCTIONS) if value else ("", False)

    def find(self, kind: str) -> list[Node]:
        return self._nodes_by_kind.get(kind, [])

    def texts(self, kind: str, field_name: str = "") -> set[str]:
        """The text of each node of this kind, or of one of its fields."""
        return {self._text(_field(node, field_name) if field_name else node) for node in self.find(kind)}

    @cached_property
    def _nodes_by_kind(self) -> dict[str, list[Node]]:
        found: dict[str, list[Node]] = {}
        for node in filter(lambda node: node.is_named, walk(self.node)):
            found.setdefault(node.type, []).append(node)
        return found

    @cached_property
    def _declaration(self) -> Node:
        return _field(self.node, "declaration") or self.node

    @cached_property
    def _declarators(self) -> list[Node]:
        return [node for node in self._declaration.children if node.type == "variable_declarator"]

    def _names_in(self, pattern: Node | None) -> Iterator[str]:
        """The variables that a pattern, a list of parameters or an import declares."""
        pending = [pattern] if pattern else []
        while pending:
            node = pending.pop()
            if node.type in _VARIABLES:
                yield self._text(node)
            elif node.type != "computed_property_name":
                target = _field(node, "left") or _field(node, "alias") or _field(node, "value")
                pending += [target] if target else node.named_children

    def _compact(self, root: Node) -> str:
        leaves = (node for node in walk(root) if not node.child_count and node.type != "comment")
        return decode(b"".join(self.source[leaf.start_byte : leaf.end_byte] for leaf in leaves))

    def _text(self, node: Node | None) -> str:
        """Empty for a long node, since each link of a chain of calls holds all those before it."""
        if node is None or node.end_byte - node.start_byte > MAX_EXPRESSION_BYTES:
            return ""
        return decode(self.source[node.start_byte : node.end_byte])


def _field(node: Node | None, name: str) -> Node | None:
    return node.child_by_field_name(name) if node else None


def decode(source: bytes) -> str:
    return source.decode(errors="surrogatepass")


def walk(root: Node, enters: Callable[[Node], bool] = bool) -> Iterator[Node]:
    """In source order, and without recursion."""
    pending = [root]
    while pending:
        yield (node := pending.pop())
        pending += reversed(node.children) if enters(node) else ()


def bound_by(statements: Iterable[Statement]) -> set[str]:
    return {name for statement in statements for name in statement.binds}


def used_by(statements: Iterable[Statement]) -> set[str]:
    return {name for statement in statements for name in statement.uses}


def tested_names(tests: Iterable[Statement]) -> set[str]:
    """The names that tests may take from the code: those that they use and do not define."""
    own = [statement for statement in tests if not statement.imports_own_module]
    return used_by(own) - bound_by(own)
