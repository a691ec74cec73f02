"""Cuts Java text into declarations and statements, by its brackets alone.

Replies are cut off, lack their class, or sit in prose, so a real parser would refuse most of them. Whether
the text is valid Java is for javac to say, in the sandbox.
"""

import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Literal

from passgate.checks import Block

Kind = Literal["package", "import", "type", "method", "statement", "closer"]

TAGS = frozenset({"java", "", "text", "txt", "plaintext", "code", "jshell", "junit"})
MODIFIERS = frozenset(
    {"public", "protected", "private", "static", "final", "abstract", "sealed", "synchronized", "native", "default"}
    | {"strictfp", "transient", "volatile", "non", "-"}
)
TYPES = frozenset({"class", "interface", "enum", "record"})
CONTROLS = frozenset({"if", "else", "for", "while", "do", "switch", "try", "catch", "finally", "synchronized"})
EXPRESSIONS = frozenset({"return", "throw", "assert", "new", "yield"})

_DEPTH = {"(": 1, "[": 1, "{": 1, ")": -1, "]": -1, "}": -1}
_TOKEN = re.compile(
    r"\s*+(?:(?://[^\n]*+|/\*.*?(?:\*/|\Z))\s*+)*+"
    r"(\"{3}(?:\\.|[^\\])*?(?:\"{3}|\\?\Z)|\"(?:\\.|[^\"\\\n])*+\"?|'(?:\\.|[^'\\\n])*+'?|[\w$]++|\S)",
    re.S,
)
_LINE = re.compile(r"\s*+([^\n]*+)")
_SAME_LINE = re.compile(r"[ \t]*+\S")
_OPENS_CODE = re.compile(
    r"//|/\*|\}|@[A-Za-z]|(?:if|for|while|switch|try) ?[({]|return [^.]*+(?:\.\w[^.]*+)*+$"
    r"|(?:public|private|protected|static|final) [^(){=]*+[({=]"
    r"|(?:(?:public|final|abstract) )*+(?:class|interface|enum) [A-Z]\w*+\s*+(?:$|[<{]|extends|implements)"
    r"|(?:assert |[\w.<>\[\]]++ \w++ = |[\w.]++\().*[(,.+&|]$"
)
_ENDS_CODE = re.compile(r"[;{}]\s*+(?://|$)")
_SENTENCE = re.compile(r"[-*>#`]|\d++[.)] |[A-Z][a-z']*+,? [\w`']++,? [\w`']|[A-Z][\w ]*+: ")
_UNFINISHED = re.compile(r"\b(?:todo|fixme|your code|implement(?:ed)?|UnsupportedOperationException)\b", re.I)


@dataclass(frozen=True, eq=False)
class Item:
    """A declaration or a statement, with the comments above it."""

    text: str
    words: tuple[str, ...]
    starts: tuple[int, ...]
    """Where each word is in the text."""
    closed: bool

    @cached_property
    def core(self) -> int:
        """The index of the first word that is not part of an annotation or a modifier."""
        words, index = self.words, 0
        while index < len(words) - 1:
            if words[index] == "@" and words[index + 1] != "interface":
                index += 2
                while words[index : index + 1] == (".",):
                    index += 2
                index = self.after(index) if words[index : index + 1] == ("(",) else index
            elif words[index] == "@" or (words[index] in MODIFIERS and words[index + 1] != "("):
                index += 1
            else:
                break
        return min(index, len(words) - 1)

    def after(self, index: int) -> int:
        """The index past the bracket that closes the one at this index."""
        depth = 0
        for place in range(index, len(self.words)):
            depth += _DEPTH.get(self.words[place], 0)
            if depth == 0:
                return place + 1
        return len(self.words)

    @cached_property
    def turn(self) -> int:
        """The index of the first word that shows what this is."""
        places = range(self.core, len(self.words))
        return next((place for place in places if self.words[place] in ("(", "=", "{", ";")), len(self.words) - 1)

    @cached_property
    def kind(self) -> Kind:
        first, turn = self.words[self.core], self.turn
        if first in ("package", "import"):
            return "package" if first == "package" else "import"
        if first == "}":
            return "closer"
        if first in TYPES and "".join(self.words[self.core + 1 : self.core + 2]).isidentifier():
            return "type"
        if self.words[turn] != "(" or first in CONTROLS | EXPRESSIONS or self.words[turn - 2 : turn - 1] == (".",):
            return "statement"
        has_type = turn - self.core > 1 and self.words[self.core + 1] != "."
        follows = self.words[self.after(turn) :][:1]
        return "method" if has_type or follows in (("{",), ("throws",)) else "statement"

    @cached_property
    def name(self) -> str:
        """Of a type, method or variable; the dotted name of a package or import."""
        if self.kind in ("package", "import"):
            return "".join(word for word in self.words[self.core + 1 :] if word not in ("static", ";"))
        if self.kind == "type":
            return self.words[self.core + 1]
        declares = self.kind == "method" or (self.words[self.turn] in "=;" and self.turn - self.core > 1)
        return self.words[self.turn - 1] if declares and self.words[self.core] not in EXPRESSIONS else ""

    @cached_property
    def brace(self) -> int | None:
        """The index of the brace that opens a type's or a method's body."""
        start = self.after(self.turn) if self.words[self.turn] == "(" else self.turn
        return next((place for place in range(start, len(self.words)) if self.words[place] == "{"), None)

    @property
    def head(self) -> str:
        return self.text if self.brace is None else self.text[: self.starts[self.brace] + 1]

    @property
    def body(self) -> str:
        return self.text[len(self.head) : -1 if self.closed else None]

    @property
    def modifiers(self) -> tuple[str, ...]:
        return self.words[: self.core]

    @cached_property
    def members(self) -> tuple["Item", ...]:
        return tuple(split(self.body)) if self.kind == "type" else ()

    @cached_property
    def parameters(self) -> tuple[str, ...]:
        """The names of a method's parameters."""
        names, depth, last = [], 0, ""
        for word in self.words[self.turn : self.after(self.turn)]:
            depth += (word in ("(", "<")) - (word in (")", ">"))
            if last and (word, depth) in ((",", 1), (")", 0)):
                names.append(last)
            last = word if word.isidentifier() else last
        return tuple(names)

    @cached_property
    def signature(self) -> tuple[str, int]:
        """Enough to tell most overloads apart."""
        return self.name, len(self.parameters) if self.kind == "method" else -1

    @property
    def is_main(self) -> bool:
        return self.kind == "method" and self.name == "main" and "void" in self.words[: self.turn]

    @cached_property
    def is_stub(self) -> bool:
        """A method that is left open, is empty, or holds only a placeholder."""
        if self.kind != "method" or self.turn == self.core + 1:
            return False
        if self.brace is None:
            return not self.closed
        statements = self.words[self.brace :].count(";")
        return not self.closed or statements == 0 or (statements == 1 and bool(_UNFINISHED.search(self.body)))

    @property
    def is_quote(self) -> bool:
        """A method's signature with no body, or with `...` for one, as an explanation shows it."""
        return self.brace is None or (self.closed and self.words[self.brace + 1 : -1] == (".", ".", "."))

    def holding(self, members: Iterable["Item"]) -> "Item":
        """This type with other members."""
        texts = (member.text if member.text[:1].isspace() else f"\n{member.text}" for member in members)
        return one(f"{self.head}{''.join(texts)}\n}}")

    def without(self, modifier: str) -> "Item":
        if modifier not in self.modifiers:
            return self
        start = self.starts[self.words.index(modifier)]
        return one(self.text[:start] + self.text[start + len(modifier) :].lstrip(" "))

    def made_static(self) -> "Item":
        if "static" in self.modifiers:
            return self
        start = self.starts[self.core]
        return one(f"{self.text[:start]}static {self.text[start:]}")

    def renamed(self, names: dict[str, str]) -> "Item":
        ends = (*self.starts[1:], len(self.text))
        parts = (
            names.get(word, word) + self.text[start + len(word) : end]
            for word, start, end in zip(self.words, self.starts, ends, strict=True)
        )
        return one(self.text[: self.starts[0]] + "".join(parts)) if names.keys() & self.words else self


def one(text: str) -> Item:
    return next(split(text))


def split(text: str, in_prose: bool = False) -> Iterator[Item]:
    position = 0
    while (position := _past_prose(text, position) if in_prose else position) < len(text):
        if not (item := _scan(text, position)):
            return
        position += len(item.text)
        yield item


def items_of(block: Block) -> list[Item]:
    if block.tag not in TAGS or (block.path and not block.path.endswith(".java") and block.tag != "java"):
        return []
    return [item for item in split(block.text, in_prose=block.tag != "java") if item.words != (";",)]


def words_of(items: Iterable[Item]) -> set[str]:
    return {word for item in items for word in item.words}


def _past_prose(text: str, position: int) -> int:
    if position and _SAME_LINE.match(text, position):
        return position
    while (line := _LINE.match(text, position)) and line[1]:
        trimmed = line[1].rstrip()
        if _OPENS_CODE.match(trimmed[:300]) or (_ENDS_CODE.search(trimmed) and not _SENTENCE.match(trimmed)):
            return position
        position = line.end()
    return len(text)


def _scan(text: str, begin: int) -> Item | None:
    words: list[str] = []
    starts: list[int] = []
    depth, end, is_expression = 0, begin, False
    token = _TOKEN.match(text, begin)
    while token:
        word = token[1]
        if word == "}" and depth == 0 and words:  # the enclosing class ends first, as after an enum's constants
            break
        words.append(word)
        starts.append(token.start(1) - begin)
        end = token.end()
        token = _TOKEN.match(text, end)
        is_expression |= depth == 0 and (word == "=" or word in EXPRESSIONS)
        depth = max(0, depth + _DEPTH.get(word, 0))
        if depth == 0 and (word == ";" or (word == "}" and not is_expression)):
            follows = token[1] if token else ""
            if follows not in ("else", "catch", "finally", ",") and (words[0], word, follows) != ("do", "}", "while"):
                return Item(text[begin:end], tuple(words), tuple(starts), closed=True)
            is_expression = False
    return Item(text[begin:end], tuple(words), tuple(starts), closed=False) if words else None
