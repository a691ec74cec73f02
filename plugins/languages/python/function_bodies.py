"""Joins a bare function body to the signature that the prompt left open."""

import ast
import re
from collections.abc import Iterator

from passgate.checks import Block
from passgate.plugins.languages.python.lenient_parse import dedent, indentation, parse_leniently
from passgate.plugins.languages.python.syntax import Function, Statement, is_preamble, last_function

_RETURN = re.compile(r"^[ \t]*+(?:.*: *+)?(?:return|yield)\b", re.M)


def join_body(stub: Statement, block: Block) -> list[Statement] | None:
    """The block's statements with its body under the stub's signature, or None if it holds no body."""
    function = last_function(stub.node)
    if function is None:
        return None
    header, margin = _header(stub, function)
    parameters = {node.arg for node in ast.walk(function.args) if isinstance(node, ast.arg)}
    broken = None
    for body, rest, indented in _body_candidates(block):
        text = "\n".join([header, *(margin + line if line.strip() else "" for line in body.split("\n"))])
        joined, *extra = parse_leniently(text)
        if joined.node is None or extra:
            if _RETURN.search(body) and (indented or (block.fenced and not body.startswith(("def ", "class ")))):
                broken = broken or [Statement(text.rstrip(), None)]
        elif not joined.is_stub and _is_body(joined, parameters, indented):
            return [joined, *parse_leniently(rest)]
    return broken


def _header(stub: Statement, function: Function) -> tuple[str, str]:
    """The stub without its placeholder, and the indentation of its body."""
    lines = stub.text.split("\n")
    first_line = min(node.lineno for node in [stub.node, *getattr(stub.node, "decorator_list", [])] if node)
    signature = lines[function.lineno - first_line]
    margin = signature[: indentation(signature)] + "    "
    opening = function.body[0]
    row = opening.lineno - first_line
    if row >= len(lines):  # nothing under the signature
        return stub.text, margin
    before = lines[row].encode()[: opening.col_offset].decode()
    if before.strip():  # def f(): ...
        return "\n".join([*lines[:row], before.rstrip()]), margin
    ends = [(node.end_lineno or 0) - first_line + 1 for node in function.body if is_preamble(node)]
    return "\n".join(lines[: max(ends, default=row)]), before


def _body_candidates(block: Block) -> Iterator[tuple[str, str, bool]]:
    """Ways to read a block as a body: its text, what follows it, and whether it was indented."""
    lines = block.text.strip("\n").split("\n")
    code = [index for index, line in enumerate(lines) if line.strip() and not line.startswith("#")]
    if not code:
        return
    first = code[0]
    if indentation(lines[first]):
        yield _indented(lines, first)
    else:
        yield "\n".join(lines[first:]), "", False
    # Servers strip the start of a reply, and tokenizers leave one space there.
    body, rest, _ = _indented(["    " + lines[first].lstrip(), *lines[first + 1 :]], 0)
    yield body, rest, False
    after_prose = next((index for index in code if indentation(lines[index])), first)
    if (
        after_prose > first
        and not block.fenced
        and all(s.node is None for s in parse_leniently("\n".join(lines[:after_prose])))
    ):
        yield _indented(lines, after_prose)


def _indented(lines: list[str], start: int) -> tuple[str, str, bool]:
    outdented = (index for index in range(start, len(lines)) if lines[index][:1].strip() and lines[index][0] != "#")
    end = next(outdented, len(lines))
    return dedent(lines[start:end], indentation(lines[start])), "\n".join(lines[end:]), True


def _is_body(joined: Statement, parameters: set[str], indented: bool) -> bool:
    function = last_function(joined.node)
    own = [
        node
        for part in (function.body if function else [])
        if not isinstance(part, Function | ast.ClassDef)
        for node in ast.walk(part)
    ]
    if any(isinstance(node, ast.Return | ast.Yield | ast.YieldFrom) for node in own):
        return True
    return indented and any(isinstance(node, ast.Name) and node.id in parameters for node in own)
