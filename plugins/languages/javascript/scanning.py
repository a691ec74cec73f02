"""Cuts text into top-level statements, in one pass. The text may be cut off, or have prose around it."""

import re
from collections.abc import Iterator

from passgate.plugins.languages.javascript.syntax import Statement

_TOKEN = re.compile(
    r"""(?P<gap>\s++|//[^\n]*+|/\*.*?(?:\*/|\Z)|\A#![^\n]*+)"""
    r"""|(?P<text>"(?:[^"\\\n]|\\.)*"?|'(?:[^'\\\n]|\\.)*'?)"""
    r"|[\w$]++|=>|\.\.\.|\?\.|\+\+|--|[-+*%&|^<>=!?]++|.",
    re.S,
)
_REGEX = re.compile(r"/(?:[^/\\\[\n]|\\.|\[(?:[^\]\\\n]|\\.)*\]?)*/?\w*+")
_TEMPLATE = re.compile(r"(?:[^`\\$]|\\.|\$(?!\{))*(`|\$\{)?", re.S)
_OPERATOR = re.compile(r"(?!\+\+|--)[-+*/%&|^<>=?:,.]")
_BEFORE_VALUE = frozenset({"return", "typeof", "case", "in", "of", "new", "else", "yield", "await", "(", "[", "{", ";"})
_NEEDS_MORE = frozenset({"else", "do", "extends", "export", "default", "const", "let", "var", "from", "new", "if)"})
_CONTINUES = frozenset({"else", "catch", "finally", "{", "from", "extends", "instanceof"})
_CODE_LINE = re.compile(
    r"[ \t]*+(?:(?:async +)?function\b *+\*? *+[\w$]*+ *+\(|class +[\w$]++ *+(?:\{|extends\b|$)"
    r"|(?:const|let|var) +(?:[\w$]++ *+(?:[=;,:]|$)|[{\[])|import +(?:[{*'\"]|[\w$]++(?:,| from ))"
    r"|export +(?:default|const|let|var|function|class|async|\{)|(?:if|for|while|switch) *+\(|(?:try|do) *+\{"
    r"|return\b|/[/*]|\((?:async\b|function\b|\(\))|['\"]use strict|(?:await +)?[\w$.]++(?:[(\[]| *+=[^=]))",
    re.M,
)
_LINE = re.compile(r"[^\n]*+\n?")


def split(text: str, among_prose: bool = False) -> tuple[list[Statement], str]:
    """The statements, each with the comments above it, and the lines that are prose."""
    found, prose = [], []
    start = position = 0
    while position < len(text):
        if among_prose and not _CODE_LINE.match(text, position):
            line = _match(_LINE, text, position)
            position = line.end()
            if line[0].strip():
                prose.append(line[0])
                start = position
        elif (first := _match(_TOKEN, text, position))["gap"]:
            position = first.end()
        else:
            tokens, position, depth = _statement(text, position)
            found.append(Statement(text[start:position].strip("\n"), tuple(tokens), unclosed=depth))
            start = position
    return found, "".join(prose)


def _match(pattern: re.Pattern[str], text: str, position: int) -> re.Match[str]:
    match = pattern.match(text, position)
    assert match  # each of these matches anywhere
    return match


def _statement(text: str, position: int) -> tuple[list[str], int, int]:
    """Its tokens, where it ends, and how many brackets it leaves open."""
    tokens: list[str] = []
    opened: list[str] = []
    last, end = "", position
    for token, on_new_line, token_end in _tokens(text, position):
        if tokens and not opened and _ends(tokens, last, token, on_new_line):
            break
        last = token
        if token in ("(", "[", "{"):
            opened.append(tokens[-1] if tokens else "")
        elif token in (")", "]", "}"):
            if not opened:
                return [*tokens, token], token_end, -1
            if opened.pop() in ("if", "for", "while") and token == ")" and tokens[0] != "do":
                last = "if)"
        tokens.append(token)
        end = token_end
    return tokens, end, len(opened)


def _ends(tokens: list[str], last: str, following: str, on_new_line: bool) -> bool:
    if following in ("else", "catch", "finally") or (following == "while" and tokens[0] == "do" and last == "}"):
        return False
    if last == ";" or (last == "}" and following != ";" and {"function", "class"} & {*tokens[:2]}):
        return True
    goes_on = last in _NEEDS_MORE or following in _CONTINUES or _OPERATOR.match(last) or _OPERATOR.match(following)
    return on_new_line and not goes_on


def _tokens(text: str, position: int) -> Iterator[tuple[str, bool, int]]:
    """Each token, whether it begins a line, and its end. Templates and regular expressions become `""`."""
    braces: list[bool] = []  # whether each belongs to a template
    last, on_new_line = ";", False
    while position < len(text):
        match = _match(_TOKEN, text, position)
        token, position = match[0], match.end()
        if match["gap"]:
            on_new_line |= "\n" in token
            continue
        if token == "`" or (token == "}" and braces and braces.pop()):
            piece = _match(_TEMPLATE, text, position)
            position = piece.end()
            braces += [True] * (piece[1] == "${")
            token = {("`", True): "(", ("}", True): ",", ("}", False): ")"}.get((token, piece[1] == "${"), '""')
        elif token == "{":
            braces.append(False)
        elif token == "/" and (last in _BEFORE_VALUE or last[0] == "!" or _OPERATOR.match(last)):
            token, position = '""', _match(_REGEX, text, match.start()).end()
        yield token, on_new_line, position
        last, on_new_line = token, False
