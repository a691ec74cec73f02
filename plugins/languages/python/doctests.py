"""Reads `>>>` examples. People write them more loosely than doctest allows."""

import ast
import re
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, field

from passgate.checks import Case
from passgate.plugins.languages.python.lenient_parse import dedent, indentation
from passgate.plugins.languages.python.oneliners import one_liners
from passgate.plugins.languages.python.syntax import BUILTINS, Statement, bound_by, try_parse_statements

_RAISED = re.compile(r"^(\w*(?:Error|Exception|StopIteration))\b", re.M)
_PROSE = re.compile(r"[A-Z][a-z]*+(?: \w|:)")


@dataclass
class Examples:
    """The cases in some texts, not yet numbered, and how many examples were not understood."""

    cases: list[Case] = field(default_factory=list)
    left_out: int = 0

    def read(self, text: str) -> None:
        variables: set[str] = set()
        in_sync = True
        for source, output in _split(text):
            found = try_parse_statements(source) or []
            stateful = any(statement.uses & variables for statement in found)
            case = _case(source, found, output, stateful) if found and (in_sync or not stateful) else None
            if case:
                self.cases.append(case)
                variables |= bound_by(statement for statement in found if not statement.is_import)
            else:
                self.left_out += 1
                # It may have changed a variable that later examples look at.
                in_sync = in_sync and bool(found) and not stateful

    def read_lines(self, text: str, functions: Collection[str] | None) -> None:
        self.add(*one_liners(text, functions))

    def add(self, cases: Sequence[Case], left_out: int) -> None:
        self.cases += cases
        self.left_out += left_out


def docstrings(statement: Statement) -> list[str]:
    # Unless the author doubled the backslashes, as doctest wants, "\n" was meant as it is written.
    if "\\\\" not in statement.text:
        return [statement.text]
    values = (node.value for node in statement.nodes if isinstance(node, ast.Expr))
    return [str(value.value) for value in values if isinstance(value, ast.Constant)]


def _split(text: str) -> Iterator[tuple[str, list[str]]]:
    """Each example's source, and the lines under it."""
    source: list[str] = []
    output: list[str] = []
    margin = 0
    for line in [*re.sub(r"""(?m)(\"\"\"|''')(?=[ \t]*+(?:$|>>>))""", "\n", text).split("\n"), ""]:
        code = line.strip()
        if source and (not code or code.startswith(">>>")):
            yield "\n".join(source).strip(), dedent(output, margin).splitlines()
            source, output = [], []
        if code.startswith(">>>"):
            source, margin = [code[3:]], indentation(line)
        elif source and not output and code.startswith("..."):
            source.append(code[4:])
        elif source:
            output.append(line)


def _case(source: str, found: list[Statement], output: list[str], stateful: bool) -> Case | None:
    if re.search(r"doctest: *\+(SKIP|ELLIPSIS)", source):
        return None
    node = found[0].node if len(found) == 1 else None
    if output and output[0].strip().startswith("Traceback"):
        return _raises(source, output) if isinstance(node, ast.Expr) else None
    if not isinstance(node, ast.Expr):
        kind = "assert" if isinstance(node, ast.Assert) else "setup"
        return None if output and not _PROSE.match(output[0]) else Case(id="", kind=kind, code=source)
    if output and (expected := _printed(output) if "print" in found[0].calls else _value(output)):
        return Case(id="", kind="example", code=source, expected=expected)
    if isinstance(node.value, ast.Compare) and (not output or _PROSE.match(output[0])):
        return Case(id="", kind="assert", code=f"assert {source}")
    return Case(id="", kind="setup", code=source) if stateful and not output else None


def _value(output: list[str]) -> str | None:
    """The text under an example, if it is a literal. Prose may follow it."""
    end = next((index for index, line in enumerate(output) if index and _PROSE.match(line.strip())), None)
    text = "\n".join(output[:end]).strip()
    found = try_parse_statements(text) or []
    if len(found) != 1 or not isinstance(found[0].node, ast.Expr):
        return None
    if any(isinstance(node, ast.Constant) and node.value is ... for node in found[0].nodes):
        return None
    try:
        ast.literal_eval(found[0].node.value)
    except (ValueError, TypeError, RecursionError, OverflowError):
        return None
    return text


def _printed(output: list[str]) -> str | None:
    """Printed text has no form to tell it from the prose after it, so only one plain line is trusted."""
    return output[0].strip() if len(output) == 1 and not re.search(r"\.\.\.|0x|#", output[0]) else None


def _raises(source: str, output: list[str]) -> Case | None:
    """An expected exception. Only its type is checked: a reply is free to word the message."""
    raised = _RAISED.search("\n".join(line.strip() for line in output))
    if raised is None or raised[1] not in BUILTINS or "\n" in source:
        return None
    code = f"try:\n    {source}\nexcept {raised[1]}:\n    pass\nelse:\n    assert False, 'expected {raised[1]}'"
    return Case(id="", kind="assert", code=code)
