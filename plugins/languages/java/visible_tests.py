"""Finds the visible tests: in a request's `passgate.tests`, or in what the user wrote.

A case is a `suite` (a JUnit class), a `main` (a class whose main method checks), an `assert` (one bare
statement that checks) or `setup` (anything else that the tests need).
"""

import re
from collections import Counter
from collections.abc import Callable, Container, Iterable, Sequence
from dataclasses import dataclass, field

from passgate.checks import Block, Case, VisibleTests
from passgate.plugins.languages.java.required_symbols import ASSERTION, Needs, can_fail, is_junit, methods, named
from passgate.plugins.languages.java.syntax import Item, items_of, one, split, words_of

_SIGN = re.compile(r"\bassert|\bthrow new|System\.exit|@\w*Test")
_NAMES_JAVA = re.compile(r"\b(?:java|junit\d?)\b", re.I)
_ONLY_JAVA = re.compile(
    r"\bvoid main ?\(\s*+(?:final )?String|@Test\s++(?:public )?void "
    r"|^import (?:static )?(?:java|org\.junit)\.",
    re.M,
)
# A diff, a stack trace, or a build tool's output.
_RECORD = re.compile(
    r"^(?:diff --git |@@ .*@@|[ \t]++at [\w.$/]++\(\w++\.java:\d|\[ERROR\] |Exception in thread )", re.M
)
_FOREIGN = re.compile(
    r"===|=>|#include|\bassert\.|^(?:const|let|function|def|fn|func|fun|val|using) "
    r"|\b(?:True|False|None)\b|'[^'\\]{2,}'"
)
_INLINE = re.compile(r"`(assert[^`\n]*+)`")
_KEEPS = re.compile(
    r"\b(?:fix|bugs?|debug|correct|repair|faster|speed|optimi[sz]e|refactor|simplify|complete|finish)\b", re.I
)
_CHANGES = re.compile(
    r"\b(?:change|instead|rather than|no longer|now|should|so(?: that)? it|to (?:return|take|use))\b", re.I
)
_TO_PASS = re.compile(r"\b(?:pass(?:es)?(?! (?:it|in|an?) )|satisf\w+)\b", re.I)
_CHECKER = re.compile(r"(?:check|test|verify|assert|expect|run(?:All)?Test|fail|require|ensure)(?![a-z]{2})")


@dataclass
class _Parts:
    """Some Java text, sorted into tests and the rest."""

    tests: list[tuple[str, Item]] = field(default_factory=list)
    """Each with the kind of its case."""
    code: list[Item] = field(default_factory=list)

    @property
    def has_tests(self) -> bool:
        return any(kind != "setup" for kind, _ in self.tests)

    def cases(self) -> tuple[Case, ...]:
        numbers: Counter[str] = Counter()
        cases = []
        for kind, item in self.tests:
            numbers[kind] += 1
            id = item.name if kind in ("suite", "main") else f"{kind}-{numbers[kind]}"
            cases.append(Case(id=id, kind=kind, code=item.text.strip()))
        return tuple(cases)


def read_tests(tests: str, prompt: Sequence[Block]) -> VisibleTests:
    """Read a request's own tests. Raises ValueError."""
    items = [item for item in split(tests.replace("\r\n", "\n").replace("\r", "\n")) if item.words != (";",)]
    if bad := next(filter(_is_not_java, items), None):
        raise ValueError(f"passgate.tests is not valid Java, at: {' '.join(bad.text.split())[:80]}")
    context = [item for block in prompt for item in _sort(_items(block)).code]
    parts = _sort(items, keep_helpers=True)
    if not parts.has_tests:
        raise ValueError(
            "passgate.tests checks nothing: give JUnit tests, assert statements, "
            "or a class whose main asserts, throws or exits with a status that is not 0"
        )
    return VisibleTests(language="java", cases=parts.cases(), context=_context([*context, *parts.code]))


def find_tests(blocks: Sequence[Block]) -> VisibleTests | None:
    """The tests that a message sets for code that is still to be written or mended."""
    if not any(_SIGN.search(block.text) for block in blocks) or not any(map(_is_plainly_java, blocks)):
        return None
    if any(block.tag in ("diff", "patch") or _RECORD.search(block.text) for block in blocks):
        return None
    parts, prose = _Parts(), []
    for block in blocks:
        items = _items(block)
        found = _sort(items + _inline(block))
        parts.tests += found.tests
        parts.code += found.code
        if not block.fenced:
            lines = {line for item in items for line in item.text.split("\n")}
            prose += [line for line in block.text.split("\n") if line not in lines]
    if not parts.has_tests or any(_is_not_java(item) for _, item in parts.tests):
        return None
    if not _are_for_the_reply(parts, "\n".join(prose).strip()):
        return None
    return VisibleTests(language="java", cases=parts.cases(), source="prompt", context=_context(parts.code))


def _is_plainly_java(block: Block) -> bool:
    return block.tag == "java" or bool(
        _ONLY_JAVA.search(block.text) or (not block.fenced and _NAMES_JAVA.search(block.text))
    )


def _is_not_java(item: Item) -> bool:
    outline = "".join('""' if word[0] == '"' else f"{word} " if word.isalnum() else word for word in item.words)
    outline = re.sub(r"'(?:\\[^']*+|\\'|[^'\\])'", "0", outline).replace("assert .", "assert.")
    return not item.closed or item.kind == "closer" or (item.kind == "statement" and bool(_FOREIGN.search(outline)))


def _items(block: Block) -> list[Item]:
    return [item for item in items_of(block) if item.kind != "closer"]


def _inline(block: Block) -> list[Item]:
    found = [] if block.fenced else _INLINE.findall(block.text)
    return [one(text) for text in found if text.endswith(";") and "(" in text]


def _are_for_the_reply(parts: _Parts, prose: str) -> bool:
    needs = Needs([item for _, item in parts.tests])
    called = [method for method in methods(parts.code) if method.name in needs.calls]
    if any(method.is_stub for method in called):
        return True
    if not prose:
        return False
    return not called or bool(_TO_PASS.search(prose) or (_KEEPS.search(prose) and not _CHANGES.search(prose)))


def _sort(items: Sequence[Item], keep_helpers: bool = False) -> _Parts:
    """`keep_helpers` is for text that is known to be tests: there, any class that is whole belongs to them."""
    parts = _Parts()
    loose = [item for item in items if item.kind in ("method", "statement")]
    if any(item.is_main or is_junit(item) for item in loose):
        name = "Main" if any(item.is_main for item in loose) else "SolutionTest"
        items = [
            *(item for item in items if item.kind not in ("method", "statement")),
            one(f"class {name} {{}}").holding(loose),
        ]
        loose = []
    helpers = {item.name for item in methods(items) if _is_checker(item)}
    # A bare `throw` or `return` is a piece of the code, quoted.
    is_script = not any(item.kind == "statement" and item.words[0] == "return" for item in loose)
    for item in items:
        if item.kind == "type":
            _sort_type(item, parts, helpers, keep_helpers)
        elif item.kind == "method" and not (keep_helpers and not item.is_stub) and item.name not in helpers:
            parts.code.append(item)
        elif item.kind != "statement" or is_script:
            checks = item.kind == "statement" and not item.name and _checks(item, helpers, keep_helpers)
            parts.tests.append(("assert" if checks else "setup", item))
    parts.code[:0] = [item for item in items if item.kind in ("package", "import")]
    return parts if parts.has_tests else _Parts(code=[item for item in items if item.kind != "statement"])


def _is_checker(method: Item) -> bool:
    return "void" in method.words[: method.turn] and bool(_CHECKER.match(method.name)) and can_fail(method)


def _checks(item: Item, helpers: Container[str], lenient: bool) -> bool:
    """In a prompt, `throw` alone is too common in ordinary code to make a test."""
    if any(word in helpers for word in item.words):
        return True
    return can_fail(item) and (lenient or any(map(_is_assertion, item.words)))


def _is_assertion(word: str) -> bool:
    return word in ("assert", "AssertionError") or bool(ASSERTION.fullmatch(word))


def _sort_type(type: Item, parts: _Parts, helpers: Container[str], keep_helpers: bool) -> None:
    stubs = [member for member in type.members if member.is_stub and not is_junit(member) and not member.is_main]
    main = next((member for member in type.members if member.is_main), None)
    if not type.closed:
        parts.code.append(type)
    elif is_junit(type):
        parts.tests.append(("suite" if can_fail(type) or "expected" in type.words else "setup", type))
    elif main and _main_checks(type, main, helpers, keep_helpers):
        _part(type, main, stubs, parts, keep_helpers)
    elif keep_helpers or any(member.name in helpers for member in type.members):
        parts.tests.append(("setup", type))
    else:
        parts.code.append(type)


def _main_checks(type: Item, main: Item, helpers: Container[str], lenient: bool) -> bool:
    if lenient:
        return any(_checks(member, helpers, lenient) for member in _reached(type, main, lambda _: True))
    reads_input = "in" in main.words or main.words.count("".join(main.parameters)) > 1
    is_named_test = "Test" in type.name and not reads_input
    reached = _reached(type, main, lambda member: bool(_CHECKER.match(member.name)))
    return any(_checks(member, helpers, is_named_test or member is not main) for member in reached)


def _reached(type: Item, main: Item, follow: Callable[[Item], bool]) -> list[Item]:
    return [main, *named((member for member in type.members if member is not main and follow(member)), main.words)]


def _part(type: Item, main: Item, stubs: list[Item], parts: _Parts, keep_helpers: bool) -> None:
    """One class may hold both the code and the main that checks it. Then the checks get a class of their own."""
    is_test_class = keep_helpers or "Test" in type.name
    checks = set(
        _reached(type, main, lambda m: m.kind == "statement" or bool(_CHECKER.match(m.name) and not m.is_stub))
    )
    rest = [member for member in type.members if member not in checks]
    tested = stubs if is_test_class else [member for member in rest if member.kind == "method"]
    if not words_of(checks) & {member.name for member in tested}:
        parts.tests.append(("main", type))
        return
    shared = words_of(rest)
    checks -= {
        member
        for member in checks
        if member.kind == "statement" and (member.name in shared or "static" not in member.modifiers)
    }
    parts.code.append(type.holding(member for member in type.members if member not in checks))
    checker = one(f"class {type.name}Checks {{}}").holding(member for member in type.members if member in checks)
    parts.tests.append(("main", checker))


def _context(items: Iterable[Item]) -> str:
    return "\n".join(whole.text.strip() for item in items if (whole := _closed(item)))


def _closed(item: Item) -> Item | None:
    """What the prompt leaves open becomes a stub."""
    if item.closed:
        return item
    if item.kind == "type" and item.brace is not None:
        return item.holding(filter(None, (m if m.closed else _stub(m) for m in item.members)))
    return _stub(item)


def _stub(item: Item) -> Item | None:
    if item.kind != "method" or (item.brace is None and item.words[-1] != ")"):
        return None
    return one(item.head + ("}" if item.brace is not None else " {}"))
