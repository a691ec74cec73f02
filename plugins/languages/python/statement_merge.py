"""Chooses which statements of a reply's blocks, and of the prompt, make up the program."""

import ast
import re
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from passgate.plugins.languages.python.syntax import Definition, Statement, bound_by, used_by

_CONSOLE_IO = frozenset({"print", "pprint", "input"})
_DRIVERS = frozenset({"unittest", "doctest", "pytest", "timeit", "argparse"})
# What models put in a Python block that was never meant to be part of the program.
_NOT_CODE = re.compile(r"[$!%]|pip3? |python3?\b|[\w/]++\.py$|\[/?[A-Z]++\]$|</?\w++>$|```")
_USAGE = re.compile(r">>>|assert\b|print\b|if __name__|[A-Z][a-z']*+(?:,? \w|:)")


@dataclass(frozen=True, eq=False)
class Part:
    """The statements of one block."""

    statements: Sequence[Statement]
    fenced: bool = True


def merge(parts: Sequence[Part], context: Sequence[Statement], tested: set[str], wanted: set[str]) -> list[Statement]:
    """The program, in order. The tests use the names in `tested`, and the reply must supply `wanted`."""
    definitions = _latest_definitions(parts, context)
    supplied = wanted & bound_by(s for part in parts for s in part.statements)
    if not supplied:  # a function under another name: let the tests say so
        supplied = {s.defines for s in definitions if s.defines and not s.is_test_definition}
    main = [
        part
        for part in parts
        if any(
            s in definitions if s.defines else s.binds & supplied and not s.imports_own_module for s in part.statements
        )
    ]
    providers = _providers(parts, main, definitions, context, supplied)

    core = _reachable(providers, tested | supplied, [])
    extras = [s for part in main for s in _extra_statements(part, definitions, core, supplied)]
    kept = _reachable(providers, tested | supplied | {"*"}, extras)
    return _in_order([s for s in [*context, *(s for part in parts for s in part.statements)] if s in kept])


def render(program: Sequence[Statement]) -> str:
    pieces = []
    previous: Statement | None = None
    for statement in program:
        apart = previous and not statement.above and (statement.defines or previous.defines)
        pieces.append(("\n" if apart else statement.above) + statement.text + "\n")
        previous = statement
    return re.sub(r"\A(?:[ \t]*\n)+", "", "".join(pieces))


def _latest_definitions(parts: Sequence[Part], context: Sequence[Statement]) -> set[Statement]:
    """A later definition corrects an earlier one, unless it only quotes it or the prompt."""
    pasted = {statement.text for statement in context}
    latest: dict[str, tuple[Part, list[Statement], set[str]]] = {}
    for part in parts:
        for statement in part.statements:
            if not statement.defines:
                continue
            owner, earlier, lines = latest.get(statement.defines, (None, [], set()))
            own_lines = [line.strip() for line in statement.text.split("\n")]
            if owner is part and earlier[-1].node:
                earlier.append(statement)  # overloads, or a redefinition that Python itself settles
            elif (
                not earlier
                or earlier[-1].is_stub
                or not (statement.is_stub or statement.text in pasted or _is_quotation(own_lines, lines, earlier[-1]))
            ):
                latest[statement.defines] = (part, [statement], set(own_lines))
    return {statement for _, found, _ in latest.values() for statement in found}


def _is_quotation(lines: list[str], earlier_lines: set[str], earlier: Statement) -> bool:
    """Whether it is the start of an earlier definition, shown again in order to explain it."""
    shown = [line for line in lines if line and not line.startswith(("#", "..."))]
    return earlier.node is not None and earlier_lines.issuperset(shown) and not earlier.text.endswith(shown[-1])


def _providers(
    parts: Sequence[Part],
    main: Sequence[Part],
    definitions: set[Statement],
    context: Sequence[Statement],
    supplied: set[str],
) -> dict[str, list[Statement]]:
    """For each global name, the statements that give it its value."""
    providers: dict[str, list[Statement]] = defaultdict(list)
    defined = {statement.defines for statement in definitions}
    main_parts = set(main)
    # A name belongs to the last block that binds it. The prompt comes first, definitions last.
    for part in [Part(context), *(part for part in parts if part not in main_parts), *main]:
        found = [s for s in part.statements if not s.is_main_block and not (s.imports_own_module and s.binds & defined)]
        found = [s for s in found if not s.defines or s in definitions or part.statements is context]
        for name in bound_by(found) - {"*"}:
            providers[name] = []
        imported = bound_by(s for s in found if s.is_import)
        for statement in found:
            changes = set() if statement.defines or _is_demo(statement, set()) else statement.changes - imported
            if isinstance(statement.node, ast.Expr):  # Solution.solve(1) is a use of it
                changes -= supplied
            for name in statement.binds | changes:
                providers[name].append(statement)
    return providers


def _reachable(providers: dict[str, list[Statement]], names: set[str], roots: Iterable[Statement]) -> set[Statement]:
    kept = set(roots)
    pending = [*names, *used_by(kept)]
    seen = set()
    while pending:
        name = pending.pop()
        if name not in seen:
            seen.add(name)
            for statement in providers.get(name, []):
                if statement not in kept:
                    kept.add(statement)
                    pending += statement.uses
    return kept


def _extra_statements(
    part: Part, definitions: set[Statement], core: set[Statement], supplied: set[str]
) -> list[Statement]:
    """What the tests do not reach by name, but is part of the program and not a demonstration of it."""
    extras = []
    demo = set(supplied)
    needed = bound_by(s for s in part.statements if s in core and not s.defines and not s.is_import)
    used, bound = used_by(part.statements), bound_by(part.statements)
    in_usage = False
    for statement in (s for s in part.statements if not _NOT_CODE.match(s.text)):
        if statement in core:
            in_usage = in_usage and not statement.defines
        elif statement.node is None:
            in_usage = in_usage or bool(_USAGE.match(statement.text)) or bool(statement.uses & supplied)
            if part.fenced and not in_usage and not statement.defines:
                extras.append(statement)  # a syntax error in the program itself
        elif statement.is_import:
            extras += [statement] if not statement.binds & (used | supplied | _DRIVERS) else []
        elif _is_demo(statement, set() if statement.changes & needed else demo):
            demo |= statement.binds
            in_usage = True
        elif statement.defines:
            extras += [statement] if statement in definitions else []
        elif not statement.binds and (part.fenced or (statement.calls and statement.uses & bound)):
            extras += [statement] if not in_usage or "setrecursionlimit" in statement.calls else []
    return extras


def _is_demo(statement: Statement, demo: set[str]) -> bool:
    return (
        statement.is_main_block
        or statement.is_test_definition
        or bool(statement.calls & _CONSOLE_IO or statement.uses & demo or statement.uses & _DRIVERS)
        or any(isinstance(node, ast.Assert) for node in statement.nodes)
    )


def _in_order(program: list[Statement]) -> list[Statement]:
    """Put last whatever runs at once and needs a name that a later block corrected."""
    unbound = bound_by(program)
    future, now, later = [], [], []
    for statement in program:
        if isinstance(statement.node, ast.ImportFrom) and statement.node.module == "__future__":
            future.append(statement)
        elif _uses_at_once(statement) & unbound - statement.binds:
            later.append(statement)
            unbound |= statement.binds | statement.changes
        else:
            now.append(statement)
            unbound -= statement.binds
    return future + now + later


def _uses_at_once(statement: Statement) -> frozenset[str]:
    node = statement.node
    if not isinstance(node, Definition):
        return statement.uses if node else frozenset()
    heads = [*node.decorator_list, *(node.bases if isinstance(node, ast.ClassDef) else [node.args])]
    return frozenset(name.id for head in heads for name in ast.walk(head) if isinstance(name, ast.Name))
