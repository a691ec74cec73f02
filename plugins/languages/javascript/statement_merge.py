"""Makes one file of statements: the latest of each definition, and only the top-level code that they need."""

import re
from collections import Counter
from collections.abc import Sequence

from passgate.plugins.languages.javascript.syntax import Statement, bound_by

_EXPORTS = re.compile(r"module\.exports\b|exports\.")
_MUTATES = re.compile(r"Object\.(?:assign|freeze|define\w++|setPrototypeOf)\(")
_MAIN_GUARD = re.compile(r"if\s*+\([^{]{0,200}?(?:require\.main|import\.meta|module\.parent|process\.argv)")
_CONSOLE_IO = re.compile(r"console\.|process\.(?:std|exit|argv)|readline\.")


def merge(found: Sequence[Statement], wanted: set[str]) -> list[Statement]:
    """`wanted` is what the tests, or the reply's other files, may use."""
    latest, redefined = _latest_bindings(found)
    position = {statement: index for index, statement in enumerate(found)}
    kept: set[Statement] = set()

    def keep(roots: list[Statement]) -> None:
        while roots:
            if (statement := roots.pop()) not in kept:
                kept.add(statement)
                roots += [latest[name] for name in statement.uses if name in latest]

    effects = [s for s in found if not s.binds and not _MAIN_GUARD.match(s.code)]
    keep([s for name, s in latest.items() if name in wanted or _is_part_of_the_program(s)])
    keep([s for s in effects if is_export(s)])
    # Only what the program had before any effect is its state: the rest is an example's.
    state = bound_by(s for s in kept if not s.is_definition and not s.module)
    mutators = {name for name, s in latest.items() if s.is_definition and name not in wanted and s.uses & state}
    demos = {name for name, s in latest.items() if s.is_definition and _is_demo(s)}
    examples = latest.keys() - bound_by(kept)
    for statement in effects:
        target = statement.assignment[0]
        assigns = (target and "[" not in target) or _MUTATES.match(statement.code)
        changes = assigns or statement.uses & state or statement.calls & mutators
        first = statement.first_token
        is_example = first in examples or (first in wanted and statement.compact.startswith(f"{first}("))
        if changes and not (is_example or _is_demo(statement) or statement.calls & demos or _is_fragment(statement)):
            keep([statement])

    ordered: dict[Statement, None] = {}
    for statement in sorted(kept, key=position.__getitem__):
        if not statement.is_definition or statement.find("class_heritage"):  # it runs at once
            ordered |= dict.fromkeys(
                latest[name] for name in sorted(statement.uses & redefined) if latest[name] in kept
            )
        ordered[statement] = None
    return list(ordered)


def render(statements: Sequence[Statement]) -> str:
    """Of `const { a, b } = x` and `const { b, c } = y`, both are needed, and only `var` allows that."""
    times = Counter(name for statement in statements for name in statement.binds)
    lines = []
    for statement in statements:
        code, first = statement.code, statement.first_token
        if first in ("const", "let") and any(times[name] > 1 for name in statement.binds):
            code = "var" + code.removeprefix(first)
        lines.append(f"{statement.comments}{';' * (first in ('(', '[', '`'))}{code}".strip())
    return "\n".join(lines) + "\n"


def _latest_bindings(found: Sequence[Statement]) -> tuple[dict[str, Statement], set[str]]:
    latest: dict[str, Statement] = {}
    redefined = set()
    for statement in found:
        for name in statement.binds:
            earlier = latest.get(name)
            if earlier and not earlier.is_stub and _only_mentions(statement, earlier):
                continue
            redefined |= {name} if earlier else set()
            latest[name] = statement
    return latest, redefined


def _only_mentions(later: Statement, earlier: Statement) -> bool:
    quotes = later.unclosed > 0 and earlier.compact.startswith(later.compact)
    is_example = earlier.is_definition and not later.is_definition and later.calls & earlier.binds
    return bool(later.is_stub or quotes or is_example or (later.module and not earlier.module))


def _is_part_of_the_program(statement: Statement) -> bool:
    return statement.first_token == "export" or (statement.is_definition and not _is_demo(statement))


def is_export(statement: Statement) -> bool:
    targets = statement.texts("assignment_expression", "left")
    return statement.first_token == "export" or any(map(_EXPORTS.match, targets))


def _is_demo(statement: Statement) -> bool:
    members = statement.texts("member_expression")
    return statement.is_test or any(map(_CONSOLE_IO.match, members)) or "'readline'" in statement.code.replace('"', "'")


def _is_fragment(statement: Statement) -> bool:
    """A few lines from inside a function, quoted to explain them."""
    return statement.unclosed != 0 or statement.returns or statement.first_token == "this"
