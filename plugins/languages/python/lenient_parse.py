"""Finds the statements in text that is not all Python: prose around code, or code with a syntax error."""

import re
from collections.abc import Iterator

from passgate.checks import Block
from passgate.plugins.languages.python.syntax import Statement, try_parse_statements

TAGS = frozenset({"python", "python3", "py", "py3", "python2", "ipython", "pycon", "pytest", "doctest"})
PLAIN_TAGS = frozenset({"", "text", "txt", "plaintext", "code"})

_START = re.compile(
    r"(?:async +)?(?:def|class) +\w++ *+[(:\[]|@\w|import +\w|from +[\w.]++ +import\b|assert\b|return\b"
    r"|(?:for|if|while|with|try)\b.*:|[A-Za-z_][\w.]*+(?:[(\[]|(?:, *+\w++){0,9} *+(?::[^=]++)?[-+*/|]?=)"
)
_FRESH_START = re.compile(r"(?:def|class|assert) ")
_CONTINUATION = re.compile(r"(?:else|elif|except|finally)\b")
_TOKEN = re.compile(r"""\\.?|\"\"\"|'''|["'#()\[\]{}]""")


def parse_leniently(text: str) -> list[Statement]:
    """Every statement, in order. What does not parse, prose included, is a statement with no node."""
    whole = try_parse_statements(text)
    if whole is not None:
        return whole
    found: list[Statement] = []
    above: list[str] = []
    for chunk, is_code in _chunks(text.split("\n")):
        if not chunk.strip() or chunk.startswith("#"):
            above.append(chunk + "\n")
            continue
        parsed = _parse_chunk(chunk) if is_code else None
        first, *rest = parsed or [Statement(chunk, None)]
        found += [Statement(first.text, first.node, "".join(above)), *rest]
        above = []
    return found


def may_be_python(block: Block) -> bool:
    return block.tag in TAGS or block.tag in PLAIN_TAGS


def indentation(line: str) -> int:
    return len(line) - len(line.lstrip(" \t"))


def dedent(lines: list[str], margin: int) -> str:
    """Unlike textwrap.dedent, it is not stopped by a string that reaches further left."""
    return "\n".join(line[min(margin, indentation(line)) :] for line in lines)


def _parse_chunk(chunk: str) -> list[Statement] | None:
    parsed = try_parse_statements(chunk)
    if parsed is None and chunk.startswith(("def ", "async def ", "class ")):
        # A signature with nothing under it is a stub. Its text stays as it was, so it still won't compile.
        stub = try_parse_statements(chunk + "\n" + " " * (indentation(chunk.rpartition("\n")[2]) + 4) + "...")
        return [Statement(chunk, stub[0].node)] if stub and stub[0].is_stub else None
    return parsed


def _chunks(lines: list[str]) -> Iterator[tuple[str, bool]]:
    start = 0
    while start < len(lines):
        margin = indentation(lines[start])
        is_code = bool(_START.match(lines[start], margin)) or lines[start].startswith(('"""', "'''"), margin)
        end = statement_end(lines, start) if is_code else start + 1
        yield dedent(lines[start:end], margin), is_code
        start = end


def statement_end(lines: list[str], start: int) -> int:
    """The index of the line after the statement that starts at `start`."""
    margin = indentation(lines[start])
    depth, quote = 0, ""
    end = start
    joined, compound = True, False
    for index in range(start, len(lines)):
        line = lines[index]
        code = line.strip()
        if not quote and index > start:
            if not code or code.startswith("#"):
                end = index + 1 if code and compound and indentation(line) > margin else end
                continue
            deeper = indentation(line) > margin
            inside = depth > 0 and (deeper or not _FRESH_START.match(code))
            if not (joined or inside or (compound and (deeper or _CONTINUATION.match(code)))):
                break
        depth, quote, code = _scan(code, depth, quote)
        compound = compound or code.endswith(":") or code.startswith(("def ", "class ", "if ", "try:"))
        joined = code.endswith("\\") or (code.startswith("@") and indentation(line) == margin)
        joined = joined or (not compound and lines[start].startswith("@", margin))
        end = index + 1
    return end


def _scan(line: str, depth: int, quote: str) -> tuple[int, str, str]:
    """The bracket depth and the open string after a line, and the line without its comment."""
    for token in _TOKEN.finditer(line):
        mark = token[0]
        if quote:
            quote = "" if mark.startswith(quote) else quote
        elif mark == "#":
            return depth, "", line[: token.start()].rstrip()
        elif mark[0] in "\"'":
            quote = mark
        elif mark[0] != "\\":
            depth = depth + 1 if mark in "([{" else max(depth - 1, 0)
    return depth, quote if len(quote) == 3 else "", line
