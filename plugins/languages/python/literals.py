"""Reads values as people write them in examples: Python's literals, and JSON's."""

import ast
import re
from typing import Any

from passgate.plugins.languages.python.syntax import parse, try_parse_statements

Argument = tuple[str | None, str]
"""Its name, if it is given one, and its value as a Python literal."""

_STRING = r"""\"(?:[^"\\\n]|\\.)*+"?|'(?:[^'\\\n]|\\.)*+'?"""
_TOKEN = re.compile(rf"{_STRING}|(?:#|//)[^\n]*+|\\[\[\]_]|\w++|.", re.S)
_SPELLINGS = {"null": "None", "true": "True", "false": "False", "\\[": "[", "\\]": "]", "\\_": "_", "`": ""}
_NAMED = re.compile(r"([A-Za-z_]\w*+)(?:\[\])*+\s*+[=:](.*)", re.S)
# LeetCode writes some integers as their 32 bits.
_BITS = re.compile(r"[01]{32}")


def arguments(text: str) -> tuple[Argument, ...] | None:
    """The values in `a = 1, b = [2]` or `1, [2]`, on one line or several. None unless all are literals."""
    found: list[Argument] = []
    for piece in _pieces(text):
        named = _NAMED.fullmatch(piece)
        value = named[2].strip() if named else piece
        if not _is_literal(value):
            return None
        found.append((named[1] if named else None, value))
    return tuple(found) or None


def literal(text: str) -> str | None:
    """The one value that the text is, but for a comment or a full stop after it."""
    match arguments(text.strip().removesuffix(".")):
        case [(None, value)]:
            return value
    return None


def call(function: str, given: tuple[Argument, ...]) -> str | None:
    """The call as Python, if it is valid."""
    code = f"{function}({', '.join(f'{name}={value}' if name else value for name, value in given)})"
    return code if try_parse_statements(code) else None


def value_of(text: str) -> Any:
    return ast.literal_eval(parse(text).body[0].value)  # type: ignore[attr-defined]


def closing_bracket_end(text: str, start: int) -> int | None:
    """The index after the bracket that closes the one at `start`."""
    depth = 0
    for token in _TOKEN.finditer(text, start):
        depth += (token[0] in "([{") - (token[0] in ")]}")
        if not depth:
            return token.end()
    return None


def _pieces(text: str) -> list[str]:
    pieces: list[list[str]] = [[]]
    depth, last = 0, ""
    for match in _TOKEN.finditer(text):
        token = _SPELLINGS.get(match[0], match[0])
        if not token or token.startswith(("#", "//")):
            continue
        depth += (token in "([{") - (token in ")]}")
        if not depth and (token in ",;" or (token == "\n" and last not in ("=", ":"))):
            pieces.append([])
        else:
            pieces[-1].append(" " if token.isspace() else token)
        last = last if token.isspace() else token
    return [piece for piece in ("".join(tokens).strip() for tokens in pieces) if piece]


def _is_literal(text: str) -> bool:
    try:
        (statement,) = parse(text).body
        if not isinstance(statement, ast.Expr) or _BITS.fullmatch(text):
            return False
        ast.literal_eval(statement.value)
    except (SyntaxError, ValueError, TypeError, RecursionError, OverflowError):
        return False
    # `{1, 2}` is as likely to be C's array as Python's set, and `...` stands for what was not written.
    return not any(isinstance(node, ast.Set) or getattr(node, "value", None) is ... for node in ast.walk(statement))
