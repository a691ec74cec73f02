"""Splits text into top-level statements with tree-sitter. The text may be cut off, or have prose around it."""

from __future__ import annotations

import re
import time
from itertools import accumulate
from typing import TYPE_CHECKING

from passgate.checks import Unverifiable
from passgate.plugins.languages import bounded_parse
from passgate.plugins.languages.javascript.syntax import DEFINITIONS, Statement, decode, walk

if TYPE_CHECKING:
    from tree_sitter import Node

MAX_CPU_SECONDS = 3
MAX_DEPTH = 20_000

_BRACKETS = {"(": 1, "[": 1, "{": 1, "${": 1, ")": -1, "]": -1, "}": -1}
_COMMENT = re.compile(r"\s++|//[^\n]*+|/\*.*?(?:\*/|\Z)|\A#![^\n]*+", re.S)
_GAP = r"(?:\s++|//[^\n]*+|/\*.*?\*/)*+"
_LINE = re.compile(rf"{_GAP}[^\n]*+", re.S)
_CLAUSE = re.compile(rf"{_GAP}(?:else|catch|finally)\b", re.S)
_OPERATOR = re.compile(rf"(?!\r?\n\r?\n[-*>|]){_GAP}(?!\+\+|--|\.\.\.)[-+*/%&|^<>=?:,.{{]", re.S)  # and not Markdown
_LINE_END = re.compile(rb"[ \t\r]*+(?:/[/*]|\Z|\n\s*+(?![-+*%&|^<>=?:,.]|else\b))")
_CODE_LINE = re.compile(
    r"[ \t]*+(?:(?:async +)?function\b *+\*? *+[\w$]*+ *+\(|class +[\w$]++ *+(?:\{|extends\b|$)"
    r"|(?:const|let|var) +(?:[\w$]++ *+(?:[=;,:]|$)|[{\[])|import +(?:[{*'\"]|[\w$]++(?:,| from ))"
    r"|export +(?:default|const|let|var|function|class|async|\{)|(?:if|for|while|switch) *+\(|(?:try|do) *+\{"
    r"|return\b|/[/*]|\((?:async\b|function\b|\(\))|['\"]use strict|(?:await +)?[\w$.]++(?:[(\[]| *+=[^=]))",
    re.M,
)


class _BoundedParser:
    """For one text. Error recovery can take quadratic time, so the parser is fed in chunks, which are counted."""

    def __init__(self, size: int) -> None:
        import tree_sitter
        import tree_sitter_javascript

        self._language = tree_sitter.Language(tree_sitter_javascript.language())
        self._chunks_left = 20_000 + size // 8
        self._deadline = time.thread_time() + MAX_CPU_SECONDS

    def _is_spent(self, _errors: int) -> bool:
        self._chunks_left = self._chunks_left - 1 if time.thread_time() < self._deadline else -1
        return self._chunks_left < 0

    def parse(self, text: str) -> Node:
        root = bounded_parse.parse(self._language, text, self._is_spent)
        if self._chunks_left < 0:
            raise Unverifiable("the text takes too long to parse as JavaScript", code="too_large")
        return root


def parse_statements(text: str, among_prose: bool = False) -> tuple[list[Statement], str]:
    """The statements, and the lines that are prose. Raises Unverifiable."""
    if max(accumulate(map(_BRACKETS.__getitem__, re.findall(r"[][(){}]", text))), default=0) > MAX_DEPTH:
        raise Unverifiable("the text is nested too deeply to parse as JavaScript", code="too_large")
    parser = _BoundedParser(len(text))
    if not among_prose and not (root := parser.parse(text)).has_error:
        return _valid_statements(text, root), ""
    # Recovery from an error can swallow the code around it, so each statement gets a parse of its own.
    found, prose = [], []
    start = position = 0
    while position < len(text):
        if among_prose and not _CODE_LINE.match(text, position):
            line = text[position : text.find("\n", position) + 1 or None]
            position += len(line)
            if line.strip():
                prose.append(line)
                start = position
        elif comment := _COMMENT.match(text, position):
            position = comment.end()
        else:
            code, root = _next_lines(parser, text, position)
            statements = _valid_statements(code, root) or [_broken_statement(parser, code, root)]
            for index, statement in enumerate(statements):
                if index and among_prose and not _CODE_LINE.match(f"{statement.comments}{statement.code}".lstrip()):
                    break
                statement.comments = text[start:position] + statement.comments
                found.append(statement)
                start = position = start + len(statement.comments) + len(statement.code)
    return found, "".join(prose)


def _next_lines(parser: _BoundedParser, text: str, start: int) -> tuple[str, Node]:
    """The lines of the statement that begins at `start`, and their tree."""
    line = text[max(start - 80, 0) : start].rpartition("\n")[2]
    margin = rf"\n[ \t]{{0,{len(line) - len(line.lstrip())}}}+"
    block_end = re.compile(rf"{margin}[)\]}}][^\n]*+|.(?={margin}[^\s)\]}}])|\Z", re.S)
    indented = re.compile(rf"[ \t\r]*+{margin}[ \t]++\S")
    pattern, end = _LINE, start
    while match := pattern.search(text, end):
        end = match.end()
        code = text[start:end]
        root = parser.parse(code)
        last, is_indented = code.rstrip()[-1], indented.match(text, end)
        is_unfinished = root.has_error and last not in ";}" and (last in "-+*/%&|^<>=?," or is_indented)
        goes_on = _CLAUSE.match(text, end) or (_OPERATOR.match(text, end) and (last not in ";}" or is_indented))
        pattern = block_end if _open_brackets(root) > 0 else _LINE
        if end == len(text) or not (pattern is block_end or is_unfinished or goes_on):
            break
        end += len(code) // 4 if len(code) > 2000 else 0  # which keeps the total linear
    return code, root


def _open_brackets(root: Node) -> int:
    """A template that has not ended counts as one."""
    tokens = [node.type for node in walk(root, lambda node: node.has_error) if not node.is_missing]
    return sum(_BRACKETS.get(token, 0) for token in tokens) + tokens.count("`") % 2


def _valid_statements(text: str, root: Node) -> list[Statement]:
    """Those before the first error."""
    source = text.encode(errors="surrogatepass")
    found, end = [], 0
    for node in (part for child in root.children for part in (child.children if child.is_error else [child])):
        if node.type in ("comment", "hash_bang_line"):
            continue
        comments, code = source[end : node.start_byte], source[node.start_byte : node.end_byte]
        is_whole = code.endswith(b";") or node.type in DEFINITIONS or _LINE_END.match(source, node.end_byte)
        if root.has_error and (node.has_error or not is_whole or not node.type.endswith(("statement", "declaration"))):
            break
        found.append(Statement(decode(comments), decode(code), source, node))
        end = node.end_byte
    return found


def _broken_statement(parser: _BoundedParser, code: str, root: Node) -> Statement:
    """Its tree is of the code with its braces closed, which makes a function of a bare signature."""
    unclosed = max(_open_brackets(root), -1)
    closed = code + "\n}" * unclosed
    root = parser.parse(closed) if unclosed > 0 else root
    node = root.children[0] if root.child_count == 1 else root
    return Statement("", code.rstrip(), closed.encode(errors="surrogatepass"), node, unclosed)
