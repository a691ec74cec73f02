"""Raises Unverifiable where a good reply would fail the tests, so that nothing is retried."""

import ast
import re
from collections.abc import Sequence

from passgate.checks import Block, Unverifiable, VisibleTests
from passgate.plugins.languages.python.cases import tested_names
from passgate.plugins.languages.python.lenient_parse import TAGS, may_be_python
from passgate.plugins.languages.python.syntax import (
    BUILTINS,
    Function,
    Statement,
    bound_by,
    methods,
    try_parse_statements,
    used_by,
)

EXCERPT = "the reply changes part of the code, and does not give the whole of what is tested"
NOT_PYTHON = "the reply's code is not Python, and the tests are"

_BRACES = re.compile(
    r"^[ \t]*+(?:#include\b|(?:public|private)[ :]|(?:class|impl) \w++\s*+\{"
    r"|(?:func|fn|function) \w++\(|(?:var|const|let) \w++ = )",
    re.M,
)
_ELISION = re.compile(
    r"^[ \t]*+(?:\.\.\.[ \t]*+(?:#|$)|#[ \t(]*+\.\.\."
    r"|#.{0,80}?\b(?:rest of|unchanged|existing code|same as (?:before|above)))",
    re.M | re.I,
)
_HEREDOC = re.compile(r"^(?:cat|tee|python3?) .{0,200}<<", re.M)
_FIXTURES = frozenset({"self", "tmp_path", "tmpdir", "capsys", "capfd", "caplog", "monkeypatch", "request", "recwarn"})
_EXTERNAL_ACCESS = frozenset(
    {"requests", "httpx", "aiohttp", "urlopen", "socket", "subprocess", "smtplib", "environ", "getenv"}
)
_FILE_ACCESS = frozenset({"open", "read_text", "read_bytes", "read_csv", "listdir", "iterdir", "glob", "getsize"})
_SETS_UP_RESOURCES = re.compile(r"tmp_?(?:path|dir)|tempfile|mock|patch|\bopen\(|write_text", re.I)
_NONDETERMINISTIC = frozenset({"random", "secrets", "uuid4", "now", "today", "utcnow", "urandom"})


def is_brace_language(text: str) -> bool:
    """Whether it is in a language of braces, whose `class Solution {` could be taken for broken Python."""
    return bool(_BRACES.search(text))


def reject_other_language(blocks: Sequence[Block], code: str) -> None:
    """A problem statement names no language, so a reply may well choose another."""
    other = any((block.fenced and block.tag not in TAGS) or is_brace_language(block.text) for block in blocks)
    if (other and not code.strip()) or (is_brace_language(code) and try_parse_statements(code) is None):
        raise Unverifiable(NOT_PYTHON, code="other_language")


def is_heredoc(block: Block) -> bool:
    return not may_be_python(block) and bool(_HEREDOC.search(block.text))


def reject_missing_code(
    blocks: Sequence[Block],
    reply: Sequence[Statement],
    tests: VisibleTests,
    wanted: set[str],
    pasted: set[str],
) -> None:
    """For a reply that defines none of `wanted`. `pasted` is the code that it was asked to change."""
    if any(is_heredoc(block) for block in blocks):
        raise Unverifiable("the reply writes its code with a shell command", code="unsupported_edit")
    if any(wanted.intersection(re.findall(r"def (\w++)\([^()]*+\)[^:\n]{0,80}:", b.text)) for b in blocks):
        raise Unverifiable(
            "the reply's code is inside something else, such as JSON, a class or a sentence", code="ambiguous_reply"
        )
    loose = any(isinstance(node, ast.Return) for s in reply if not s.defines for node in s.nodes)
    if pasted and (loose or pasted & bound_by(reply)):
        raise Unverifiable(EXCERPT, code="partial_code")
    if tests.source == "request":
        return
    if pasted and reply:
        raise Unverifiable(EXCERPT, code="partial_code")
    if pasted:
        raise Unverifiable("the reply leaves the code as it was, or changes it in words", code="no_change")
    if not any(statement.defines for statement in reply) and any(
        block.fenced and block.tag not in TAGS for block in blocks
    ):
        raise Unverifiable(NOT_PYTHON, code="other_language")
    if wanted & used_by(s for s in reply if s.defines):
        raise Unverifiable("the reply takes the tested code to exist already", code="partial_code")


def reject_corrected_tests(reply: Sequence[Statement], checks: Sequence[Statement]) -> None:
    """When pasted code fails a pasted test, the test may be what is wrong."""
    theirs, ours = _expectations(reply), _expectations(checks)
    if any(theirs[call] != ours[call] for call in theirs.keys() & ours.keys()):
        raise Unverifiable("the reply corrects one of the tests", code="tests_changed")


def _expectations(found: Sequence[Statement]) -> dict[str, str]:
    lines = (line.partition("#")[0] for statement in found for line in statement.text.split("\n"))
    tight = ("".join(line.replace('"', "'").split()) for line in lines)
    return dict(line.split("==", 1) for line in tight if line.startswith("assert") and "==" in line)


def reject_excerpt(blocks: Sequence[Block], program: Sequence[Statement], context: Sequence[Statement]) -> None:
    """For a reply that redefines pasted code, but may have left out the parts that stay the same."""
    pasted = {s.defines: s for s in context if s.defines and not s.is_stub}
    rewritten = [s for s in program if s.defines in pasted and s is not pasted[s.defines]]
    if rewritten and any(_ELISION.search(block.text) for block in blocks if block.fenced):
        raise Unverifiable(EXCERPT, code="partial_code")
    for statement in rewritten:
        before = {method.name for method in methods(pasted[statement.defines or ""].node)}
        dropped = before - {method.name for method in methods(statement.node)}
        if statement.node and any(name == "__init__" or not name.startswith("_") for name in dropped):
            raise Unverifiable(EXCERPT, code="partial_code")


def reject_outside_dependencies(
    program: Sequence[Statement],
    tests: VisibleTests,
    checks: Sequence[Statement],
    context: Sequence[Statement],
    has_files: bool = False,
) -> None:
    """For tests from a prompt, which were written for the user's project and not for a sandbox."""
    if any(statement.node is None for statement in program):
        return
    known = bound_by(program) | BUILTINS | {s.defines for s in context if s.is_stub}
    shared_names = used_by(program) & used_by(s for s in context if s.node) - bound_by(checks)
    missing = (tested_names(checks) | shared_names) - known | _fixtures(checks) - bound_by(checks)
    if missing and "*" not in known:
        raise Unverifiable(
            f"`{min(missing)}` is defined neither in the prompt nor in the reply", code="missing_dependency"
        )
    if not has_files and any(isinstance(s.node, ast.ImportFrom) and s.node.level for s in program):
        raise Unverifiable("the code imports from the rest of its project", code="partial_code")
    names = used_by(program) | {n.attr for s in program for n in s.nodes if isinstance(n, ast.Attribute)}
    outside = names & (_EXTERNAL_ACCESS if has_files else _EXTERNAL_ACCESS | _FILE_ACCESS) - bound_by(
        s for s in program if not s.is_import
    )
    if outside and not any(_SETS_UP_RESOURCES.search(case.code) for case in tests.cases):
        raise Unverifiable(
            f"the code uses `{min(outside)}`, and the sandbox has no files or network", code="needs_outside_access"
        )
    if names & _NONDETERMINISTIC and any(case.kind == "example" for case in tests.cases):
        raise Unverifiable(
            "the code depends on chance or the clock, so its examples may be only illustrations",
            code="nondeterministic",
        )


def _fixtures(checks: Sequence[Statement]) -> set[str]:
    """The parameters of test functions that no decorator fills."""
    called = used_by(checks)
    return {
        parameter.arg
        for statement in checks
        if isinstance(statement.node, Function) and statement.is_test_definition
        if not statement.node.decorator_list and statement.defines not in called
        for parameter in statement.node.args.args
    } - _FIXTURES
