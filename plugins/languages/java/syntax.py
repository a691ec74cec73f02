"""Java's declarations and statements, as read from a syntax tree. Whether they are valid is for javac to say."""

from __future__ import annotations

import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Literal

from passgate.checks import Block
from passgate.plugins.languages.bounded_parse import MAX_UNMONITORED_BYTES
from passgate.plugins.languages.java.parser import parse_tree
from passgate.plugins.languages.java.splitter import BLANK, Chunk, split

if TYPE_CHECKING:
    from tree_sitter import Node

Kind = Literal["package", "import", "type", "method", "statement", "closing_brace"]

FENCE_TAGS = frozenset({"java", "", "text", "txt", "plaintext", "code", "jshell", "junit"})
TYPE_NODES = tuple(f"{word}_declaration" for word in ("class", "interface", "enum", "record", "annotation_type"))

_KINDS: dict[str, Kind] = {
    "package_declaration": "package",
    "import_declaration": "import",
    "method_declaration": "method",
    "constructor_declaration": "method",
    **dict.fromkeys(TYPE_NODES, "type"),
}
# The grammar reserves no words, so it may take a broken `if () {` or `return f(` for a method.
_STATEMENT_WORDS = frozenset({"if", "else", "for", "while", "switch", "catch", "return", "throw", "new", "assert"})
_CLASS_START = "class C {"
_FIRST_WORD = re.compile(rf"{BLANK}(\w++|\S|)", re.S)
_ELLIPSIS = re.compile(rf"{BLANK}\.\.\.{BLANK}", re.S)
_PLACEHOLDER = re.compile(r"\b(?:todo|fixme|your code|implement(?:ed)?|UnsupportedOperationException)\b", re.I)


@dataclass(frozen=True, eq=False)
class Item:
    """A declaration or a statement, with the comments above it."""

    source: bytes
    node: Node
    """If there is an error, this is parsed from the header alone."""
    offset: int
    """Where `source` begins in the node's tree."""
    error: Literal["header", "body"] | None = None
    is_closed: bool = True

    def _slice(self, start: int, end: int | None = None) -> str:
        return self.source[start - self.offset : end and end - self.offset].decode(errors="surrogatepass")

    def text_of(self, node: Node | None) -> str:
        return self._slice(node.start_byte, node.end_byte) if node else ""

    def field(self, node: Node, name: str) -> str:
        return self.text_of(node.child_by_field_name(name))

    @cached_property
    def text(self) -> str:
        return self._slice(self.offset)

    @cached_property
    def first_word(self) -> str:
        return match[1] if (match := _FIRST_WORD.match(self.text)) else ""

    @cached_property
    def kind(self) -> Kind:
        if self.first_word in _STATEMENT_WORDS or (self.node.type == "constructor_declaration" and not self.has_body):
            return "statement"
        return "closing_brace" if self.first_word == "}" else _KINDS.get(self.node.type, "statement")

    @cached_property
    def name(self) -> str:
        """Of a type, method or variable; the dotted name of a package or import."""
        if self.kind in ("package", "import"):
            parts = (c for c in self.node.children if c.type in ("identifier", "scoped_identifier", "asterisk"))
            return "".join(".".join(map(self.text_of, parts)).split())
        if self.kind != "statement":
            return self.field(self.node, "name")
        variable = self.node.child_by_field_name("declarator")
        return self.field(variable, "name") if variable else ""

    @cached_property
    def _nodes(self) -> dict[str, list[Node]]:
        found = defaultdict(list)
        pending = [parse_tree(" " * self.offset + self.text) if self.error else self.node]
        while pending:
            node = pending.pop()
            if not node.is_missing:
                found["identifier" if node.type == "type_identifier" else node.type].append(node)
                pending += reversed(node.children)
        return found

    def find(self, *types: str) -> list[Node]:
        """The nodes of these types, at any depth."""
        return [node for type in types for node in self._nodes.get(type, ())]

    @cached_property
    def identifiers(self) -> Counter[str]:
        return Counter(map(self.text_of, self.find("identifier")))

    @cached_property
    def modifiers(self) -> dict[str, Node]:
        """By keyword. An import's `static` is among them."""
        holder = next((child for child in self.node.children if child.type == "modifiers"), self.node)
        return {child.type: child for child in holder.children if child.type in ("public", "private", "static")}

    @property
    def _signature_start(self) -> int:
        return next((c for c in self.node.children if c.type != "modifiers" and not c.is_extra), self.node).start_byte

    @cached_property
    def _body_start(self) -> int | None:
        body = self.node.child_by_field_name("body")
        return body.start_byte + 1 if body and body.start_byte - self.offset < len(self.source) else None

    @property
    def has_body(self) -> bool:
        return self._body_start is not None

    @property
    def header(self) -> str:
        """Up to and including the body's opening brace."""
        return self._slice(self.offset, self._body_start)

    @property
    def bare_header(self) -> str:
        """The same without comments, annotations and modifiers."""
        return self._slice(self._signature_start, self._body_start)

    @property
    def body(self) -> str:
        return self.text[len(self.header) : -1 if self.is_closed else None]

    @cached_property
    def members(self) -> Sequence[Item]:
        body = self.node.child_by_field_name("body")
        if self.kind != "type" or body is None:
            return ()
        if self.error or body.type == "enum_body":  # where the constants must stay together
            return parse(self.body)
        return _items(self.source, self.offset, body.children[1:-1], body.start_byte + 1)

    @cached_property
    def parameters(self) -> list[str]:
        declared = self.node.child_by_field_name("parameters")
        nodes = [c.children[-1] if c.type == "spread_parameter" else c for c in (declared.children if declared else ())]
        return [name for node in nodes if (name := self.field(node, "name"))]

    @property
    def signature(self) -> tuple[str, int]:
        """Enough to tell most overloads apart."""
        return self.name, len(self.parameters) if self.kind == "method" else -1

    @property
    def is_void(self) -> bool:
        return self.kind == "method" and self.field(self.node, "type") == "void"

    @property
    def is_main(self) -> bool:
        return self.name == "main" and self.is_void

    @cached_property
    def is_stub(self) -> bool:
        """A method that is left open, is empty, or holds only a placeholder."""
        if self.node.type != "method_declaration":
            return False
        if not (self.is_closed and self.has_body):
            return not self.is_closed
        statements = len(self.find(";"))
        return statements == 0 or (statements == 1 and bool(_PLACEHOLDER.search(self.body)))

    @property
    def is_signature_only(self) -> bool:
        """A method with no body, or with `...` for one, as an explanation shows it."""
        return not self.has_body or (self.is_closed and bool(_ELLIPSIS.fullmatch(self.body)))

    def with_members(self, members: Iterable[Item]) -> Item:
        return _with_body(self.header, members)

    def without_private(self) -> Item:
        node = self.modifiers.get("private")
        return self._edited([(node.start_byte, node.end_byte, "")]) if node else self

    def as_static(self) -> Item:
        start = self._signature_start
        return self if "static" in self.modifiers else self._edited([(start, start, "static ")])

    def renamed(self, names: dict[str, str]) -> Item:
        if names.keys().isdisjoint(self.identifiers):
            return self
        nodes = [node for node in self.find("identifier") if self.text_of(node) in names]
        return self._edited([(node.start_byte, node.end_byte, names[self.text_of(node)]) for node in nodes])

    def _edited(self, edits: Iterable[tuple[int, int, str]]) -> Item:
        parts, position = [], self.offset
        for start, end, text in edits:
            parts += [self.source[position - self.offset : start - self.offset], text.encode(errors="surrogatepass")]
            position = end
        return parse(b"".join(parts).decode(errors="surrogatepass") + self._slice(position))[0]


def parse(text: str, in_prose: bool = False) -> list[Item]:
    """Text with errors has its items too. Raises Unverifiable if it is too costly to parse."""
    if not in_prose and len(text) <= MAX_UNMONITORED_BYTES and not (root := parse_tree(text)).has_error:
        return _items(text.encode(errors="surrogatepass"), 0, root.children, 0)
    return [item for chunk in split(text, in_prose) for item in _parse_chunk(chunk)]


def parse_block(block: Block) -> list[Item]:
    if block.tag not in FENCE_TAGS or (block.path and not block.path.endswith(".java") and block.tag != "java"):
        return []
    return [item for item in parse(block.text, in_prose=block.tag != "java") if item.first_word != ";"]


def new_class(name: str, members: Iterable[Item]) -> Item:
    return _with_body(f"class {name} {{", members)


def identifiers_of(items: Iterable[Item]) -> set[str]:
    return {name for item in items for name in item.identifiers}


def _with_body(header: str, members: Iterable[Item]) -> Item:
    texts = (member.text if member.text[:1].isspace() else f"\n{member.text}" for member in members)
    return parse(f"{header}{''.join(texts)}\n}}")[0]


def _items(source: bytes, offset: int, nodes: Iterable[Node], start: int) -> list[Item]:
    items = []
    for node in nodes:
        if not node.is_extra:
            items.append(Item(source[start - offset : node.end_byte - offset], node, start))
            start = node.end_byte
    return items


def _parse_chunk(chunk: Chunk) -> Iterator[Item]:
    source = chunk.text.encode(errors="surrogatepass")
    nodes, offset, is_valid = _parse_statements_or_members(chunk.text) if chunk.is_closed else ([], 0, False)
    if is_valid:
        yield from _items(source, offset, nodes, offset)
        return
    if chunk.skeleton != chunk.text:
        nodes, offset, is_valid = _parse_statements_or_members(chunk.skeleton)
    else:  # a broken statement is easily mistaken for a method
        nodes = [node for node in nodes if node.type == "import_declaration"]
    declarations = [node for node in nodes if node.type in _KINDS or is_valid]
    node = declarations[-1] if declarations else parse_tree("")
    yield Item(source, node, offset, "body" if is_valid else "header", chunk.is_closed)


def _parse_statements_or_members(text: str) -> tuple[list[Node], int, bool]:
    """The nodes, the offset of the text, and whether it is valid. A constructor parses only inside a class."""
    root = parse_tree(text)
    if root.has_error and not (wrapped := parse_tree(f"{_CLASS_START}{text}}}")).has_error:
        return wrapped.children[0].children[-1].children[1:-1], len(_CLASS_START), True
    return root.children, 0, not root.has_error
