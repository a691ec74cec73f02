"""Splits text that does not parse as a whole, so that prose or an error spoils only its own part.

Left to itself, tree-sitter turns a class that is cut off into one flat error, and reads a sentence as a declaration.
"""

import re
from collections.abc import Iterator
from typing import NamedTuple

_COMMENT = r"//[^\n]*+|/\*.*?(?:\*/|\Z)"
BLANK = rf"(?:\s++|{_COMMENT})*+"
TOKEN = re.compile(
    rf"{_COMMENT}|\"{{3}}(?:\\.|[^\\])*?(?:\"{{3}}|\\?\Z)|\"(?:\\.|[^\"\\\n])*+\"?|'(?:\\.|[^'\\\n])*+'?"
    r"|[(){};=]|<(?!>)|\b(?:return|throw|assert|new)\b",
    re.S,
)
_NOTHING_LEFT = re.compile(rf"{BLANK}\Z", re.S)
_CONTINUES = re.compile(rf"{BLANK}(?:else\b|catch\s*+\(|finally\s*+\{{|while\s*+\(|,)", re.S)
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


class Chunk(NamedTuple):
    text: str
    skeleton: str
    """The text with an empty body, and with what was left open closed."""
    is_closed: bool


def split(text: str, in_prose: bool) -> Iterator[Chunk]:
    start = 0
    while not _NOTHING_LEFT.match(text, start := _skip_prose(text, start) if in_prose else start):
        chunk = _chunk_at(text, start)
        start += len(chunk.text)
        yield chunk


def _skip_prose(text: str, position: int) -> int:
    if position and _SAME_LINE.match(text, position):
        return position
    while (line := _LINE.match(text, position)) and (trimmed := line[1].rstrip()):
        if _OPENS_CODE.match(trimmed[:300]) or (_ENDS_CODE.search(trimmed) and not _SENTENCE.match(trimmed)):
            break
        position = line.end()
    return position


def _chunk_at(text: str, start: int) -> Chunk:
    """Up to the `;` or `}` that ends a statement. A stray `}` is a chunk of its own."""
    braces, parentheses, is_expression, skeleton, stop = 0, 0, False, "", len(text)
    for match in TOKEN.finditer(text, start):
        token, end = match[0], match.end()
        if token == "}" and not braces:
            if _NOTHING_LEFT.match(text, start, stop := end - 1):
                return Chunk(text[start:end], "", is_closed=True)
            break
        if token == "{" and not (braces or parentheses or is_expression or skeleton):
            skeleton = text[start:end] + "}"
        braces += (token == "{") - (token == "}")
        if not braces:
            parentheses = max(0, parentheses + (token == "(") - (token == ")"))
        if not (braces or parentheses):
            is_expression = token in ("=", "return", "throw", "assert", "new") or (is_expression and token != ";")
            if token in ";}" and not is_expression and not _CONTINUES.match(text, end):
                return Chunk(text[start:end], skeleton or text[start:end], is_closed=True)
    return Chunk(text[start:stop], skeleton or f"{text[start:stop]}\n{')' * parentheses}{{}}", is_closed=False)
