"""Turns the statements of a test file into cases, and says what those cases ask of a reply."""

import ast
import typing
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import replace

from passgate.checks import Case
from passgate.plugins.languages.python.lenient_parse import dedent, indentation
from passgate.plugins.languages.python.syntax import (
    BUILTINS,
    Statement,
    bound_by,
    first_name,
    last_name,
    try_parse_statements,
    used_by,
)

PROBLEM_KINDS = ("call", "design", "stdio")
"""Of cases that hold an example as it was written, and not Python."""

# What people use in a quick test or a signature without importing it.
_MODULES = "collections datetime functools itertools json math os pytest re string sys unittest"
_TYPES = "Any Callable Dict Iterable Iterator List Mapping Optional Sequence Set Tuple Union"
IMPLIED_IMPORTS: typing.Final = {name: f"import {name}" for name in _MODULES.split()} | {
    name: f"from typing import {name}" for name in _TYPES.split()
}


def unwrap_main(found: Iterable[Statement]) -> list[Statement]:
    """Lift the tests out of a `__main__` block, where they would never run."""
    lifted = []
    for statement in found:
        if statement.is_main_block and isinstance(statement.node, ast.If):
            header, *body = statement.text.split("\n")
            first = statement.node.body[0].lineno - statement.node.lineno - 1
            text = dedent(body, indentation(body[first])) if first >= 0 else header.partition(":")[2].strip()
            lifted += try_parse_statements(text) or []
        else:
            lifted.append(statement)
    return [statement for statement in lifted if not _starts_a_runner(statement)]


def asserting_statements(found: Sequence[Statement]) -> set[Statement]:
    """The statements that assert, themselves or through a function among them."""
    defined = {statement.defines for statement in found}
    users = defaultdict(list)
    for statement in found:
        for name in statement.uses:
            users[name].append(statement)
    pending = [statement for statement in found if _asserts(statement, defined)]
    result = set(pending)
    while pending:
        for user in users.pop(pending.pop().defines or "", []):
            if user not in result:
                result.add(user)
                pending.append(user)
    return result


def to_cases(found: Sequence[Statement]) -> list[Case]:
    """One suite if a test runner is needed, or else a case for each statement. They are not yet numbered."""
    checks = asserting_statements(found)
    called = used_by(found)
    if any(s.is_test_definition and s in checks and s.defines not in called for s in found):
        return [Case(id="", kind="suite", code="".join(f"{s.above}{s.text}\n" for s in found).lstrip("\n"))]
    return [Case(id="", kind="assert" if s in checks and not s.defines else "setup", code=s.text) for s in found]


def finalize_cases(cases: Sequence[Case], context: Sequence[Statement]) -> tuple[Case, ...]:
    """Add the imports that the tests take for granted, and number the cases."""
    found = statements_of(cases)
    called = {name for statement in found for name in statement.calls}
    own = bound_by(found) | bound_by(statement for statement in context if not statement.is_import)
    # A reply chooses between `import datetime` and `from datetime import datetime`.
    missing = sorted((used_by(found) - own - called - {"datetime"}) & IMPLIED_IMPORTS.keys())
    counts: Counter[str] = Counter()
    numbered = []
    for case in [*(Case(id="", kind="setup", code=IMPLIED_IMPORTS[name]) for name in missing), *cases]:
        counts[case.kind] += 1
        numbered.append(replace(case, id=f"{case.kind}-{counts[case.kind]}"))
    return tuple(numbered)


def statements_of(cases: Iterable[Case]) -> list[Statement]:
    code = (case.code for case in cases if case.kind not in PROBLEM_KINDS)
    return [statement for text in code for statement in try_parse_statements(text) or []]


def tested_names(found: Sequence[Statement]) -> set[str]:
    """The names that the tests take from the code under test, and the built-ins that it might redefine."""
    names = used_by(found) - bound_by(found)
    modules: set[str] = set()
    for statement in found:
        if statement.imports_own_module:
            if isinstance(statement.node, ast.ImportFrom):
                names |= {alias.name for alias in statement.node.names} - {"*"}
            else:
                modules |= statement.binds
    for node in (node for statement in found for node in statement.nodes):
        if isinstance(node, ast.Attribute) and isinstance(node.value, ast.Name) and node.value.id in modules:
            names.add(node.attr)
    return names


def tested_callables(found: Sequence[Statement], defined: set[str]) -> set[str]:
    """The tested names that are functions or classes, as far as one can tell from their use."""
    called = set()
    for node in (node for statement in found for node in statement.nodes):
        if isinstance(node, ast.Call):
            owner = first_name(node.func)
            called |= {last_name(node.func), owner if owner[:1].isupper() else ""}
            if last_name(node.func) in ("check", "assertRaises", "raises"):
                called |= {last_name(argument) for argument in node.args}
    names = tested_names(found)
    return (names & called) - BUILTINS | (names & defined)


def _asserts(statement: Statement, defined: set[str | None]) -> bool:
    if any(name.startswith("assert") or name in ("raises", "fail") for name in statement.calls - defined):
        return True
    return any(
        isinstance(node, ast.Assert)
        or (isinstance(node, ast.Raise) and (not statement.defines or last_name(node.exc) == "AssertionError"))
        for node in statement.nodes
    )


def _starts_a_runner(statement: Statement) -> bool:
    return (
        not statement.defines
        and bool(statement.uses & {"unittest", "pytest", "doctest"})
        and bool(statement.calls & {"main", "testmod"})
    )
