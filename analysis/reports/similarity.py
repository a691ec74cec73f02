"""How alike two programs are, whatever their comments and spacing. The time is linear in their length."""

import re
from typing import NamedTuple

NEAR_DUPLICATE_SIMILARITY = 0.85

# Each closing mark is optional and no quantifier gives anything back, so broken code is read once like any other.
_TRIPLE = r'''"""(?:[^"\\]++|\\.|"(?!""))*+(?:""")?''' + "|" + r"""'''(?:[^'\\]++|\\.|'(?!''))*+(?:''')?"""
_TOKEN = rf"""(\w++|{_TRIPLE}|"(?:[^"\\\n]++|\\.)*+"?|'(?:[^'\\\n]++|\\.)*+'?|\S)"""
_HASHES = re.compile(rf"#[^\n]*+|^[ \t]*+[rR]?(?:{_TRIPLE})|{_TOKEN}", re.DOTALL | re.MULTILINE)
_SLASHES = re.compile(rf"//[^\n]*+|/\*(?:[^*]++|\*(?!/))*+(?:\*/)?|{_TOKEN}", re.DOTALL)


class Program(NamedTuple):
    tokens: list[str]
    triples: set[tuple[str, str, str]]


def read(code: str, language: str | None) -> Program:
    pattern = _HASHES if language in (None, "python") else _SLASHES
    tokens = list(filter(None, pattern.findall(code)))
    return Program(tokens, set(zip(tokens, tokens[1:], tokens[2:], strict=False)))


def similarity(a: Program, b: Program) -> float:
    """Dice's coefficient over the runs of three tokens: 1 if they have the same ones, 0 if they share none."""
    if not (a.triples and b.triples):
        return float(a.tokens == b.tokens)
    return 2 * len(a.triples & b.triples) / (len(a.triples) + len(b.triples))
