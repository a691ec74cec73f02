"""Makes one file of statements: the latest of each definition, and only the top-level code that they need."""

import re
from collections import Counter
from collections.abc import Sequence

from passgate.plugins.languages.javascript.syntax import Statement, bound_by

_EXPORTS = re.compile(r"^export |(?<!\. )\b(?:module \. exports|exports \. [\w$]++)(?: \. [\w$]++)? = ")
_ASSIGNS = re.compile(r"(?:[\w$]++(?: \. [\w$]++)* = |Object \. (?:assign|freeze|define\w++|setPrototypeOf) )")
_RUNS_AS_MAIN = re.compile(r"^if \([^{]{0,200}?(?:require \. main|import \. meta|module \. parent|process \. argv)")
_TALKS = re.compile(r"\bconsole \. |\bprocess \. (?:std|exit|argv)|\breadline\b")


def merge(found: Sequence[Statement], wanted: set[str]) -> list[Statement]:
    """`wanted` is what the tests, or the reply's other files, may use."""
    latest, redefined = _latest(found)
    place = {statement: index for index, statement in enumerate(found)}
    kept: set[Statement] = set()

    def keep(roots: list[Statement]) -> None:
        while roots:
            if (statement := roots.pop()) not in kept:
                kept.add(statement)
                # A variable further down that has the name of a local one belongs to an example.
                needs = ((name, latest[name]) for name in statement.uses if name in latest)
                roots += [s for name, s in needs if name not in statement.locals or place[s] < place[statement]]

    effects = [s for s in found if not s.binds and not _RUNS_AS_MAIN.match(s.bare)]
    keep([s for name, s in latest.items() if name in wanted or _is_part_of_the_program(s)])
    keep([s for s in effects if _EXPORTS.search(s.bare)])
    # Only what the program had before any effect is its state: the rest is an example's.
    state = bound_by(s for s in kept if not s.is_definition and not s.module)
    changers = {name for name, s in latest.items() if s.is_definition and name not in wanted and s.uses & state}
    talkers = {name for name, s in latest.items() if s.is_definition and _is_noise(s)}
    examples = latest.keys() - bound_by(kept)
    for statement in effects:
        changes = _ASSIGNS.match(statement.bare) or statement.uses & state or statement.calls & changers
        is_example = statement.tokens[0] in examples or (
            statement.tokens[0] in wanted and statement.tokens[1:2] == ("(",)
        )
        if changes and not (is_example or _is_noise(statement) or statement.calls & talkers or _is_fragment(statement)):
            keep([statement])

    ordered: dict[Statement, None] = {}
    for statement in sorted(kept, key=place.__getitem__):
        if not statement.is_definition or "extends" in statement.tokens:  # it runs at once, and cannot wait for them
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
        text = statement.text.strip()
        if statement.tokens[0] in ("const", "let") and any(times[name] > 1 for name in statement.binds):
            text = re.sub(r"^[ \t]*+(?:const|let)\b", "var", text, count=1, flags=re.M)
        lines.append(f";{text}" if statement.tokens[0] in ("(", "[") else text)
    return "\n".join(lines) + "\n"


def _latest(found: Sequence[Statement]) -> tuple[dict[str, Statement], set[str]]:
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
    quotes = later.unclosed > 0 and earlier.spaced.startswith(later.spaced)
    is_example = earlier.is_definition and not later.is_definition and later.calls & earlier.binds
    return bool(later.is_stub or quotes or is_example or (later.module and not earlier.module))


def _is_part_of_the_program(statement: Statement) -> bool:
    return statement.tokens[0] == "export" or (statement.is_definition and not _is_noise(statement))


def _is_noise(statement: Statement) -> bool:
    return statement.is_test or bool(_TALKS.search(statement.bare))


def _is_fragment(statement: Statement) -> bool:
    """A few lines from inside a function, quoted to explain them."""
    returns = (
        "return" in statement.tokens and not {"function", "=>"} & {*statement.tokens} and ") {" not in statement.bare
    )
    return statement.unclosed != 0 or returns or statement.tokens[0] == "this"
