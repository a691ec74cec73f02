"""Finds the visible tests: in a request's `passgate.tests`, or in what the user wrote.

A case is a `suite` (a JUnit class), a `main` (a class whose main method checks), an `assert` (one bare
statement that checks) or `setup` (anything else that the tests need).
"""

import re
from collections import Counter
from collections.abc import Callable, Container, Iterable, Sequence
from dataclasses import dataclass, field

from passgate.checks import Block, Case, VisibleTests
from passgate.plugins.languages.java.required_symbols import (
    ASSERTION,
    RequiredSymbols,
    can_fail,
    is_junit,
    methods_in,
    reachable_from,
)
from passgate.plugins.languages.java.syntax import Item, identifiers_of, new_class, parse, parse_block

_TEST_HINT = re.compile(r"\bassert|\bthrow new|System\.exit|@\w*Test")
_NAMES_JAVA = re.compile(r"\b(?:java|junit\d?)\b", re.I)
_ONLY_JAVA = re.compile(
    r"\bvoid main ?\(\s*+(?:final )?String|@Test\s++(?:public )?void "
    r"|^import (?:static )?(?:java|org\.junit)\.",
    re.M,
)
# A diff, a stack trace, or a build tool's output.
_TOOL_OUTPUT = re.compile(
    r"^(?:diff --git |@@ .*@@|[ \t]++at [\w.$/]++\(\w++\.java:\d|\[ERROR\] |Exception in thread )", re.M
)
# Other languages' words, which Java's grammar takes for names.
_FOREIGN_DECLARATIONS = frozenset({"const", "let", "val", "using"})
_FOREIGN_CONSTANTS = frozenset({"True", "False", "None"})
_INLINE_ASSERTION = re.compile(r"`(assert[^`\n]*+)`")
_KEEPS_BEHAVIOUR = re.compile(
    r"\b(?:fix|bugs?|debug|correct|repair|faster|speed|optimi[sz]e|refactor|simplify|complete|finish)\b", re.I
)
_CHANGES_BEHAVIOUR = re.compile(
    r"\b(?:change|instead|rather than|no longer|now|should|so(?: that)? it|to (?:return|take|use))\b", re.I
)
_TO_PASS = re.compile(r"\b(?:pass(?:es)?(?! (?:it|in|an?) )|satisf\w+)\b", re.I)
_CHECK_METHOD = re.compile(r"(?:check|test|verify|assert|expect|run(?:All)?Test|fail|require|ensure)(?![a-z]{2})")


@dataclass
class _TestsAndCode:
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
    items = [item for item in parse(tests.replace("\r\n", "\n").replace("\r", "\n")) if item.first_word != ";"]
    if bad := next(filter(_is_not_java, items), None):
        raise ValueError(f"passgate.tests is not valid Java, at: {' '.join(bad.text.split())[:80]}")
    context = [item for block in prompt for item in _classify(_items(block)).code]
    parts = _classify(items, keep_helpers=True)
    if not parts.has_tests:
        raise ValueError(
            "passgate.tests checks nothing: give JUnit tests, assert statements, "
            "or a class whose main asserts, throws or exits with a status that is not 0"
        )
    return VisibleTests(language="java", cases=parts.cases(), context=_context([*context, *parts.code]))


def find_tests(blocks: Sequence[Block]) -> VisibleTests | None:
    """The tests that a message sets for code that is still to be written or fixed."""
    if not any(_TEST_HINT.search(block.text) for block in blocks) or not any(map(_is_clearly_java, blocks)):
        return None
    if any(block.tag in ("diff", "patch") or _TOOL_OUTPUT.search(block.text) for block in blocks):
        return None
    parts, prose = _TestsAndCode(), []
    for block in blocks:
        items = _items(block)
        found = _classify(items + _inline_assertions(block))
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


def _is_clearly_java(block: Block) -> bool:
    return block.tag == "java" or bool(
        _ONLY_JAVA.search(block.text) or (not block.fenced and _NAMES_JAVA.search(block.text))
    )


def _is_not_java(item: Item) -> bool:
    """An error inside a method's body is left for javac to describe."""
    if item.kind != "statement":
        return not item.is_closed or item.error == "header" or item.kind == "closing_brace"
    return (
        bool(item.error)
        or item.first_word in _FOREIGN_DECLARATIONS
        or not _FOREIGN_CONSTANTS.isdisjoint(item.identifiers)
        or any(re.fullmatch(r"'[^\\]{2,}'", item.text_of(node)) for node in item.find("character_literal"))
    )


def _items(block: Block) -> list[Item]:
    return [item for item in parse_block(block) if item.kind != "closing_brace"]


def _inline_assertions(block: Block) -> list[Item]:
    found = [] if block.fenced else _INLINE_ASSERTION.findall(block.text)
    return [parse(text)[0] for text in found if text.endswith(";") and "(" in text]


def _are_for_the_reply(parts: _TestsAndCode, prose: str) -> bool:
    called = RequiredSymbols([item for _, item in parts.tests]).tested_methods(parts.code)
    if any(method.is_stub for method in called):
        return True
    if not prose:
        return False
    return not called or bool(
        _TO_PASS.search(prose) or (_KEEPS_BEHAVIOUR.search(prose) and not _CHANGES_BEHAVIOUR.search(prose))
    )


def _classify(items: Sequence[Item], keep_helpers: bool = False) -> _TestsAndCode:
    """`keep_helpers` is for text that is known to be tests: there, any class that is whole belongs to them."""
    parts = _TestsAndCode()
    bare = [item for item in items if item.kind in ("method", "statement")]
    if any(item.is_main or is_junit(item) for item in bare):
        name = "Main" if any(item.is_main for item in bare) else "SolutionTest"
        items = [*(item for item in items if item.kind not in ("method", "statement")), new_class(name, bare)]
        bare = []
    helpers = {item.name for item in methods_in(items) if _is_check_method(item)}
    # A bare `throw` or `return` is a piece of the code, quoted.
    is_script = not any(item.kind == "statement" and item.first_word == "return" for item in bare)
    for item in items:
        if item.kind == "type":
            _classify_type(item, parts, helpers, keep_helpers)
        elif item.kind == "method" and not (keep_helpers and not item.is_stub) and item.name not in helpers:
            parts.code.append(item)
        elif item.kind != "statement" or is_script:
            checks = item.kind == "statement" and not item.name and _is_check(item, helpers, keep_helpers)
            parts.tests.append(("assert" if checks else "setup", item))
    parts.code[:0] = [item for item in items if item.kind in ("package", "import")]
    return parts if parts.has_tests else _TestsAndCode(code=[item for item in items if item.kind != "statement"])


def _is_check_method(method: Item) -> bool:
    return method.is_void and bool(_CHECK_METHOD.match(method.name)) and can_fail(method)


def _is_check(item: Item, helpers: Container[str], lenient: bool) -> bool:
    """In a prompt, `throw` alone is too common in ordinary code to make a test."""
    if any(name in helpers for name in item.identifiers):
        return True
    asserts = (
        item.find("assert") or "AssertionError" in item.identifiers or any(map(ASSERTION.fullmatch, item.identifiers))
    )
    return can_fail(item) and (lenient or bool(asserts))


def _classify_type(type: Item, parts: _TestsAndCode, helpers: Container[str], keep_helpers: bool) -> None:
    stubs = [member for member in type.members if member.is_stub and not is_junit(member) and not member.is_main]
    main = next((member for member in type.members if member.is_main), None)
    if not type.is_closed:
        parts.code.append(type)
    elif is_junit(type):
        parts.tests.append(("suite" if can_fail(type) or "expected" in type.identifiers else "setup", type))
    elif main and _main_is_test(type, main, helpers, keep_helpers):
        _separate_main(type, main, stubs, parts, keep_helpers)
    elif keep_helpers or any(member.name in helpers for member in type.members):
        parts.tests.append(("setup", type))
    else:
        parts.code.append(type)


def _main_is_test(type: Item, main: Item, helpers: Container[str], lenient: bool) -> bool:
    if lenient:
        return any(_is_check(member, helpers, lenient) for member in _used_by_main(type, main, lambda _: True))
    reads_input = "in" in main.identifiers or main.identifiers["".join(main.parameters)] > 1
    is_named_test = "Test" in type.name and not reads_input
    reached = _used_by_main(type, main, lambda member: bool(_CHECK_METHOD.match(member.name)))
    return any(_is_check(member, helpers, is_named_test or member is not main) for member in reached)


def _used_by_main(type: Item, main: Item, follow: Callable[[Item], bool]) -> list[Item]:
    return [main, *reachable_from(main.identifiers, (m for m in type.members if m is not main and follow(m)))]


def _separate_main(type: Item, main: Item, stubs: list[Item], parts: _TestsAndCode, keep_helpers: bool) -> None:
    """One class may hold both the code and the main that checks it. Then the checks get a class of their own."""
    is_test_class = keep_helpers or "Test" in type.name
    checks = set(
        _used_by_main(
            type, main, lambda m: m.kind == "statement" or bool(_CHECK_METHOD.match(m.name) and not m.is_stub)
        )
    )
    rest = [member for member in type.members if member not in checks]
    tested = stubs if is_test_class else [member for member in rest if member.kind == "method"]
    if not identifiers_of(checks) & {member.name for member in tested}:
        parts.tests.append(("main", type))
        return
    shared = identifiers_of(rest)
    checks -= {
        member
        for member in checks
        if member.kind == "statement" and (member.name in shared or "static" not in member.modifiers)
    }
    parts.code.append(type.with_members(member for member in type.members if member not in checks))
    checker = new_class(f"{type.name}Checks", (member for member in type.members if member in checks))
    parts.tests.append(("main", checker))


def _context(items: Iterable[Item]) -> str:
    return "\n".join(whole.text.strip() for item in items if (whole := _close(item)))


def _close(item: Item) -> Item | None:
    """What the prompt leaves open becomes a stub."""
    if item.is_closed:
        return item
    if item.kind == "type" and item.has_body:
        return item.with_members(filter(None, (m if m.is_closed else _as_stub(m) for m in item.members)))
    return _as_stub(item)


def _as_stub(item: Item) -> Item | None:
    if item.kind != "method" or not (item.has_body or item.text.rstrip().endswith(")")):
        return None
    return parse(item.header + "}" if item.has_body else item.text.rstrip() + " {}")[0]
