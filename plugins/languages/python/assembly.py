"""Makes one program of a reply's blocks and what the prompt provides."""

import ast
from collections.abc import Sequence
from typing import Any

from passgate.checks import Block, Candidate, Unverifiable, VisibleTests
from passgate.plugins.languages.python import call_plans, multi_file, programs
from passgate.plugins.languages.python.cases import IMPLIED_IMPORTS, statements_of, tested_callables, tested_names
from passgate.plugins.languages.python.function_bodies import join_body
from passgate.plugins.languages.python.lenient_parse import TAGS, may_be_python, parse_leniently
from passgate.plugins.languages.python.problems import problems_in
from passgate.plugins.languages.python.statement_merge import Part, merge, render
from passgate.plugins.languages.python.syntax import (
    Function,
    Statement,
    bound_by,
    statements,
    try_parse_statements,
    used_by,
)
from passgate.plugins.languages.python.unverifiable import (
    NOT_PYTHON,
    is_brace_language,
    is_heredoc,
    reject_corrected_tests,
    reject_excerpt,
    reject_missing_code,
    reject_outside_dependencies,
)


def assemble(blocks: Sequence[Block], tests: VisibleTests) -> Candidate | None:
    """The reply's program, or None if it has none. Raises Unverifiable."""
    problems = problems_in(tests.cases)
    if programs.is_program(problems, [block.text for block in blocks if block.fenced] or [b.text for b in blocks]):
        return programs.assemble(blocks, tests)
    context = _parse_context(tests.context)
    checks = statements_of(tests.cases)
    files = multi_file.named_files(blocks)
    blocks = multi_file.without_tests(blocks)
    if problems:
        checks += _as_checks(blocks, tests, context)
    project = _assemble_project(blocks, files, tests, checks, context) if multi_file.is_project(files, checks) else None
    candidate = project or _assemble_module(blocks, tests, checks, context)
    if candidate and problems:
        plans_for(candidate, tests)  # it may find that the examples do not fit this code
    return candidate


def plans_for(candidate: Candidate, tests: VisibleTests) -> list[Any]:
    """How to call the code, for each of a problem's examples. Raises Unverifiable."""
    problems = problems_in(tests.cases)
    return (
        call_plans.plan_calls(parse_leniently(candidate.code), parse_leniently(tests.context), problems)
        if problems
        else []
    )


def _as_checks(blocks: Sequence[Block], tests: VisibleTests, context: Sequence[Statement]) -> list[Statement]:
    """What a problem's examples ask of the reply and give to it, said in Python."""
    code = [block for block in blocks if block.fenced and may_be_python(block)] or blocks
    reply = [s for part in _read_blocks(blocks, [], set()) for s in part.statements]
    if tests.source == "prompt" and any(
        is_brace_language(b.text) and try_parse_statements(b.text) is None for b in code
    ):
        raise Unverifiable(NOT_PYTHON, code="other_language")
    name = call_plans.tested_name(reply, context, problems_in(tests.cases))
    if name is None and any(statement.calls for statement in reply):
        raise Unverifiable("the reply has no function to give the examples to", code="ambiguous_reply")
    return try_parse_statements(f"TreeNode = ListNode = None\n{name or 'Solution'}()") or []


def _assemble_project(
    blocks: Sequence[Block],
    files: multi_file.Files,
    tests: VisibleTests,
    checks: Sequence[Statement],
    context: Sequence[Statement],
) -> Candidate | None:
    """The reply's files, unless they lack what is tested or depend on the prompt's code."""
    program = [s for s in multi_file.statements_in(files) if s.node or s.defines]
    wanted = tested_callables(checks, {s.defines for s in context if s.defines})
    if (wanted and not wanted & bound_by(program)) or (used_by(program) - bound_by(program)) & bound_by(context):
        return None
    candidate = multi_file.as_library(files, checks, wanted)
    reject_excerpt(blocks, program, context)
    if tests.source == "prompt":
        multi_file.reject_partial_package(files)
        modules = statements("".join(f"{name} = None\n" for name in multi_file.module_names(files)))
        reject_outside_dependencies([*program, *modules], tests, checks, context, has_files=True)
    return candidate


def _assemble_module(
    blocks: Sequence[Block], tests: VisibleTests, checks: Sequence[Statement], context: Sequence[Statement]
) -> Candidate | None:
    tested = tested_names(checks)
    stubs = [s for s in context if s.is_stub]
    written = {s.defines for s in context if s.defines and not s.is_stub}
    under_test = tested_callables(checks, {s.defines for s in context if s.defines})
    wanted = (under_test - written) | (under_test & bound_by(stubs)) or under_test

    parts = _read_blocks(blocks, [stub for stub in stubs if stub.defines in wanted or not wanted], wanted)
    reply = [s for part in parts for s in part.statements if s.node or s.defines]
    complete = _supplies(parts, wanted)
    if not complete:
        reject_missing_code(blocks, reply, tests, wanted, written if wanted & written else set())
        if tests.source == "prompt" and reply and _is_from_a_project(checks, wanted):
            raise Unverifiable(
                "the tests import the tested code from a project that the reply adds to", code="partial_code"
            )
        if not any(s.defines and not s.is_test_definition for s in reply) and wanted:
            return _broken_block(blocks)

    # Of several pasted functions that are tested, a reply need only give the ones that it changes.
    withheld = set() if complete and wanted <= written else wanted
    helpers = [s for s in context if not s.binds & withheld and not (s.is_stub and isinstance(s.node, Function))]
    program = merge(parts, helpers, tested, wanted or tested)
    if not set(program) - set(helpers):
        return _broken_block(blocks)
    reject_excerpt(blocks, program, context)
    if tests.source == "prompt" and complete:
        reject_outside_dependencies(program, tests, checks, context)
        if wanted <= written:
            reject_corrected_tests(reply, checks)
    return Candidate(code=render(program))


def _parse_context(text: str) -> list[Statement]:
    found = parse_leniently(text)
    implied = (used_by(s for s in found if s.node) - bound_by(found)) & IMPLIED_IMPORTS.keys()
    imports = statements("\n".join(IMPLIED_IMPORTS[name] for name in sorted(implied)))
    return [*imports, *(s for s in found if s.node or s.defines)]


def _read_blocks(blocks: Sequence[Block], stubs: Sequence[Statement], wanted: set[str]) -> list[Part]:
    """The fenced code if that is enough; or else with the unfenced code; or else with a bare body."""
    parts = {block: _read_block(block) for block in blocks if block.fenced}
    if not _supplies(list(parts.values()), wanted):
        parts = {block: parts.get(block) or _read_block(block) for block in blocks}
    if stubs and not _supplies(list(parts.values()), wanted):
        for block in sorted(parts, key=lambda block: block.fenced)[::-1]:
            if may_be_python(block) and (joined := join_body(stubs[-1], block)):
                parts[block] = Part(joined, block.fenced)
                break
    return [parts[block] for block in blocks if block in parts]


def _read_block(block: Block) -> Part:
    if may_be_python(block):
        return Part(parse_leniently(block.text), block.fenced)
    found = try_parse_statements(block.text) or []  # under a wrong tag, only what is plainly Python
    return Part(found if any(statement.defines for statement in found) and not is_heredoc(block) else [])


def _supplies(parts: Sequence[Part], wanted: set[str]) -> bool:
    for part in parts:
        # In a bare body, a variable may have the function's own name.
        is_body = any(isinstance(n, ast.Return) for s in part.statements if not s.defines for n in s.nodes)
        own = [s for s in part.statements if s.defines or (s.node and not is_body and not s.imports_own_module)]
        if wanted & bound_by(own) if wanted else any(statement.defines for statement in own):
            return True
    return False


def _is_from_a_project(checks: Sequence[Statement], wanted: set[str]) -> bool:
    imports = [s for s in checks if s.imports_own_module and s.binds & wanted]
    return any(getattr(statement.node, "module", "") != "solution" for statement in imports)


def _broken_block(blocks: Sequence[Block]) -> Candidate | None:
    """A block that claims to be Python and is not, so that the compiler can say what is wrong with it."""
    for block in reversed(blocks):
        if block.tag in TAGS and ">>>" not in block.text and try_parse_statements(block.text.strip()) is None:
            return Candidate(code=block.text)
    return None
