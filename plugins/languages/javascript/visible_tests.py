"""Finds the visible tests: in a request's `passgate.tests`, or in what the user wrote."""

import re
from collections.abc import Sequence

from passgate.checks import Block, Case, VisibleTests
from passgate.plugins.languages.javascript.scanning import split
from passgate.plugins.languages.javascript.syntax import PLAIN_TAGS, TAGS, Statement, bound_by, subjects, used_by

_MARK = re.compile(r"\bassert[.(]|\bexpect\(|['\"](?:node:)?assert\b|node:test")
_PLAINLY = re.compile(
    r"\bassert\.[a-z]\w*+\(|\bconsole\.assert\(|[\w)\]] ?=== ?[-\w'\"]|node:(?:test|assert)\b"
    r"|\b(?i:javascript|js|node\.?js)\b|^[ \t]*+(?:const [\w$]++ =|function [\w$]++\()",
    re.M,
)
# A diff, a stack trace, or the output of node or a test runner.
_RECORD = re.compile(r"^(?:diff --git |@@ .*@@|[ \t]++at \S.*:\d++:\d++\)?$|\w*Error(?: \[\w++\])?: |not ok \d)", re.M)
_INLINE = re.compile(r"`((?:console\.)?assert[.(][^`\n]*+)`")
_DRIVER = re.compile(r"test|check|verify|assert|run|main$", re.I)
_KEEPS = re.compile(r"\b(?:fix|bugs?|debug|repair|faster|speed|optimi[sz]e|refactor|simplify|complete|finish)\b", re.I)
_CHANGES = re.compile(
    r"\b(?:change|instead|rather than|no longer|now|should|so(?: that)? it|to (?:return|use))\b", re.I
)
_TO_PASS = re.compile(r"\b(?:pass(?:es)?(?! (?:it|in|an?) )|satisf\w+)\b", re.I)


def read_tests(tests: str, prompt: Sequence[Block]) -> VisibleTests:
    """Read a request's own tests. Raises ValueError."""
    found, _ = split(tests)
    if broken := next((statement for statement in found if statement.unclosed), None):
        raise ValueError(f"passgate.tests is not valid JavaScript: unmatched bracket in {broken.text.strip()[:60]!r}")
    if not any(s.is_test or "assert" in (s.module or "") for s in found):
        raise ValueError("passgate.tests asserts nothing: give calls of assert or console.assert, or node:test tests")
    cases = (Case(id="tests", kind="script", code=tests),)
    return VisibleTests(language="javascript", cases=cases, context=_join(_sort(prompt)[0]))


def find_tests(blocks: Sequence[Block]) -> VisibleTests | None:
    """The tests that a message sets for code that is still to be written or mended."""
    if not any(_MARK.search(block.text) for block in blocks):
        return None
    if not any(block.tag in TAGS or (block.tag in PLAIN_TAGS and _PLAINLY.search(block.text)) for block in blocks):
        return None
    if any(block.tag in ("diff", "patch", "ts", "typescript") or _RECORD.search(block.text) for block in blocks):
        return None
    code, tests, prose = _sort(blocks)
    if not any(s.is_test for s in tests) or any(s.unclosed or s.is_typescript for s in tests):
        return None
    if not _are_for_the_reply(tests, code, prose):
        return None
    cases = (Case(id=str(n), kind="assert" if s.is_test else "setup", code=s.text) for n, s in enumerate(tests, 1))
    return VisibleTests(language="javascript", cases=tuple(cases), source="prompt", context=_join(code))


def _are_for_the_reply(tests: list[Statement], code: list[Statement], prose: str) -> bool:
    tested = subjects(tests)
    if tested & {"True", "False", "None"}:  # another language
        return False
    if tested & bound_by(s for s in code if s.is_stub):
        return True
    if not prose.strip():
        return False
    if not tested & bound_by(s for s in code if s.is_definition):
        return bool(tested & {name for s in tests for name in s.calls})
    # Tests that come with working code say what it does now. They hold only if that is to stay the same.
    return bool(_TO_PASS.search(prose) or (_KEEPS.search(prose) and not _CHANGES.search(prose)))


def _sort(blocks: Sequence[Block]) -> tuple[list[Statement], list[Statement], str]:
    """A message's code, its tests and its prose."""
    code: list[Statement] = []
    tests: list[Statement] = []
    prose = ""
    for block in (block for block in blocks if block.tag in TAGS | PLAIN_TAGS):
        found, words = split(block.text, among_prose=block.tag not in TAGS)
        if not block.fenced:
            prose += words
            found += [statement for inline in _INLINE.findall(words) for statement in split(inline)[0]]
        own = _tests_among(found)
        tests += [s for s in found if s in own]
        code += [s for s in found if s not in own or not (s.is_test or s.is_definition or s.imports_own_module)]
    return code, tests, prose


def _tests_among(found: list[Statement]) -> set[Statement]:
    """The tests in one block, with all that leads up to them."""
    if any(s.imports_own_module for s in found) and not any(s.is_stub or "exports" in s.tokens for s in found):
        exports = any(s.tokens[0] == "export" for s in found)
        if not exports and any(s.is_test and not s.is_definition for s in found):  # a whole test file
            return set(found)
    # A function that asserts is a test only by its name. Otherwise it is code that checks its arguments.
    tests = {s for s in found if s.is_test and (not s.binds or any(map(_DRIVER.match, s.binds)))}
    drivers = bound_by(tests)
    tests |= {s for s in found if not s.binds and s.calls & drivers}
    needed, variables = used_by(tests), bound_by(s for s in found if not s.is_definition)
    for statement in reversed(found):
        touched = statement.binds or statement.uses & variables
        is_setup = not statement.is_definition and statement.tokens[0] not in ("console", "module", "export")
        if is_setup and (touched & needed or "assert" in (statement.module or "")):
            tests.add(statement)
            needed |= statement.uses
    return tests


def _join(statements: list[Statement]) -> str:
    """What is left open, such as a signature to complete, is closed so that it cannot take in what follows."""
    return "\n".join(s.text + "\n}" * s.unclosed for s in statements if s.is_stub or not s.unclosed)
