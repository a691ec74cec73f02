"""Finds the visible tests: in a request's `passgate.tests`, or in what the user wrote."""

import re
from collections.abc import Sequence

from passgate.checks import Block, Case, Unverifiable, VisibleTests
from passgate.plugins.languages.javascript.lenient_parse import parse_statements
from passgate.plugins.languages.javascript.statement_merge import is_export
from passgate.plugins.languages.javascript.syntax import PLAIN_TAGS, TAGS, Statement, bound_by, tested_names, used_by

_MAY_HOLD_TESTS = re.compile(r"\bassert[.(]|\bexpect\(|['\"](?:node:)?assert\b|node:test")
_SHOWS_JAVASCRIPT = re.compile(
    r"\bassert\.[a-z]\w*+\(|\bconsole\.assert\(|[\w)\]] ?=== ?[-\w'\"]|node:(?:test|assert)\b"
    r"|\b(?i:javascript|js|node\.?js)\b|^[ \t]*+(?:const [\w$]++ =|function [\w$]++\()",
    re.M,
)
# A diff, a stack trace, or the output of node or a test runner.
_TOOL_OUTPUT = re.compile(
    r"^(?:diff --git |@@ .*@@|[ \t]++at \S.*:\d++:\d++\)?$|\w*Error(?: \[\w++\])?: |not ok \d)", re.M
)
_INLINE_ASSERT = re.compile(r"`((?:console\.)?assert[.(][^`\n]*+)`")
_TEST_DRIVER = re.compile(r"test|check|verify|assert|run|main$", re.I)
_ASKS_TO_FIX = re.compile(
    r"\b(?:fix|bugs?|debug|repair|faster|speed|optimi[sz]e|refactor|simplify|complete|finish)\b", re.I
)
_ASKS_TO_CHANGE = re.compile(
    r"\b(?:change|instead|rather than|no longer|now|should|so(?: that)? it|to (?:return|use))\b", re.I
)
_ASKS_TO_PASS = re.compile(r"\b(?:pass(?:es)?(?! (?:it|in|an?) )|satisf\w+)\b", re.I)


def read_tests(tests: str, prompt: Sequence[Block]) -> VisibleTests:
    """Read a request's own tests. Raises ValueError, or Unverifiable if they take too long to parse."""
    found, _ = parse_statements(tests)
    if broken := next((s for s in found if s.unclosed and not s.is_typescript), None):
        raise ValueError(f"passgate.tests is not valid JavaScript: unmatched bracket in {broken.text.strip()[:60]!r}")
    if not any(s.is_test or "assert" in (s.module or "") for s in found):
        raise ValueError("passgate.tests asserts nothing: give calls of assert or console.assert, or node:test tests")
    cases = (Case(id="tests", kind="script", code=tests),)
    return VisibleTests(language="javascript", cases=cases, context=_render_context(_partition(prompt)[0]))


def find_tests(blocks: Sequence[Block]) -> VisibleTests | None:
    """The tests that a message sets for code that is still to be written or fixed."""
    if not any(_MAY_HOLD_TESTS.search(block.text) for block in blocks):
        return None
    if not any(
        block.tag in TAGS or (block.tag in PLAIN_TAGS and _SHOWS_JAVASCRIPT.search(block.text)) for block in blocks
    ):
        return None
    if any(block.tag in ("diff", "patch", "ts", "typescript") or _TOOL_OUTPUT.search(block.text) for block in blocks):
        return None
    try:
        code, tests, prose = _partition(blocks)
    except Unverifiable:
        return None
    if not any(s.is_test for s in tests) or any(s.unclosed or s.is_typescript for s in tests):
        return None
    if not _are_for_the_reply(tests, code, prose):
        return None
    cases = (Case(id=str(n), kind="assert" if s.is_test else "setup", code=s.text) for n, s in enumerate(tests, 1))
    return VisibleTests(language="javascript", cases=tuple(cases), source="prompt", context=_render_context(code))


def _are_for_the_reply(tests: list[Statement], code: list[Statement], prose: str) -> bool:
    tested = tested_names(tests)
    if tested & {"True", "False", "None"}:  # another language
        return False
    if tested & bound_by(s for s in code if s.is_stub):
        return True
    if not prose.strip():
        return False
    if not tested & bound_by(s for s in code if s.is_definition):
        return bool(tested & {name for s in tests for name in s.calls})
    # Tests that come with working code say what it does now. They hold only if that is to stay the same.
    return bool(_ASKS_TO_PASS.search(prose) or (_ASKS_TO_FIX.search(prose) and not _ASKS_TO_CHANGE.search(prose)))


def _partition(blocks: Sequence[Block]) -> tuple[list[Statement], list[Statement], str]:
    """A message's code, its tests and its prose."""
    code: list[Statement] = []
    tests: list[Statement] = []
    prose = ""
    for block in (block for block in blocks if block.tag in TAGS | PLAIN_TAGS):
        found, words = parse_statements(block.text, among_prose=block.tag not in TAGS)
        if not block.fenced:
            prose += words
            found += [
                statement for inline in _INLINE_ASSERT.findall(words) for statement in parse_statements(inline)[0]
            ]
        own = _tests_among(found)
        tests += [s for s in found if s in own]
        code += [s for s in found if s not in own or not (s.is_test or s.is_definition or s.imports_own_module)]
    return code, tests, prose


def _tests_among(found: list[Statement]) -> set[Statement]:
    """The tests in one block, with all that leads up to them."""
    is_test_file = any(s.imports_own_module for s in found) and not any(s.is_stub or is_export(s) for s in found)
    if is_test_file and any(s.is_test and not s.is_definition for s in found):
        return set(found)
    # A function that asserts is a test only by its name. Otherwise it is code that checks its arguments.
    tests = {s for s in found if s.is_test and (not s.binds or any(map(_TEST_DRIVER.match, s.binds)))}
    drivers = bound_by(tests)
    tests |= {s for s in found if not s.binds and s.calls & drivers}
    needed, variables = used_by(tests), bound_by(s for s in found if not s.is_definition)
    for statement in reversed(found):
        touched = statement.binds or statement.uses & variables
        is_setup = not statement.is_definition and statement.first_token not in ("console", "module", "export")
        if is_setup and (touched & needed or "assert" in (statement.module or "")):
            tests.add(statement)
            needed |= statement.uses
    return tests


def _render_context(statements: list[Statement]) -> str:
    """What is left open, such as a signature to complete, is closed so that it cannot take in what follows."""
    return "\n".join(s.text + "\n}" * s.unclosed for s in statements if s.is_stub or not s.unclosed)
