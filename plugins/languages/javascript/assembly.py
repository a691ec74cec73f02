"""Makes a program of a reply's blocks and what the prompt provides."""

import re
from collections.abc import Sequence

from passgate.checks import Block, Candidate, Unverifiable, VisibleTests
from passgate.plugins.languages.javascript.lenient_parse import parse_statements
from passgate.plugins.languages.javascript.statement_merge import merge, render
from passgate.plugins.languages.javascript.syntax import PLAIN_TAGS, TAGS, Statement, bound_by, tested_names, used_by

Parts = dict[Block, list[Statement]]

_EXCERPT = "the reply changes part of the code, and does not give the whole of what is tested"
_TYPED_TAGS = frozenset({"typescript", "ts", "tsx", "jsx"})
_SCRIPT = re.compile(r"\.[cm]?js$")
_TEST_FILE = re.compile(r"(?:^|[/._-])(?:tests?|spec)[/._-]")
_FILE_NAME_COMMENT = re.compile(r"\s*+// *+(?:[Ff]ile(?:name)?: *+)?([\w./-]{1,200}+) *+\n")
_ELISION = re.compile(
    r"//[ \t(]*+\.\.\.|//.{0,80}?\b(?:rest of|unchanged|existing code|same as (?:before|above))", re.I
)
_EXPORTED_NAME = re.compile(r"(?:module\.)?exports\.([\w$]++)")
_EXPECTATION = re.compile(r"assert[\w.]*+\((.*?\))(?:,|===?)([^;]*+)")
_EXPORTS_WHOLE = re.compile(r"module\.exports\s*+=|export\s++default\b|\w++\.prototype\.")


def assemble(blocks: Sequence[Block], tests: VisibleTests) -> Candidate | None:
    """The reply's program, or None if it has none. Raises Unverifiable."""
    context = parse_statements(tests.context)[0]
    checks = [statement for case in tests.cases for statement in parse_statements(case.code)[0]]
    tested = tested_names(checks)
    stubs = [s for s in context if s.is_stub and s.binds & tested]
    pasted = bound_by(s for s in context if s.is_definition and not s.is_stub) & tested
    called = {name for s in checks for name in s.calls} & tested
    wanted = bound_by(stubs) or tested - pasted

    parts = _read_blocks(blocks, tested, stubs)
    reply = [statement for part in parts.values() for statement in part]
    if not _supplies(parts, tested) and not _supplies_a_module(reply, checks):
        _reject_missing_code(blocks, tests, tested, bool(pasted))
        if not any(s.is_definition and not s.is_test for s in reply):
            return None
    if bound_by(reply) & pasted:
        _reject_partial_rewrite(parts, context, checks if tests.source == "prompt" else [])

    # What the tests call must come from the reply, unless the reply fixes another part of what they call.
    withheld = set() if _supplies(parts, called or tested) else tested
    helpers = [s for s in context if not (s.is_stub or s.binds & (withheld | bound_by(reply)))]
    files = _group_by_file(parts)
    main = next((name for name in reversed(files) if bound_by(files[name]) & (wanted or tested)), list(files)[-1])
    needed = tested.union(*(s.uses | s.binds for s in reply if s.imports_own_module))
    programs = {name: merge(files[name], needed) for name in files}
    programs[main] = _with_helpers(programs[main], helpers, needed)
    if any(s.is_typescript for program in programs.values() for s in program):
        raise Unverifiable("the reply is TypeScript, which is not supported", code="other_language")
    if not programs[main]:
        return None
    code = render(programs.pop(main))
    return Candidate(code=code, files={name or "main.js": render(found) for name, found in programs.items() if found})


def _read_blocks(blocks: Sequence[Block], tested: set[str], stubs: list[Statement]) -> Parts:
    """The fenced code if that is enough; or else with the unfenced code; or else a bare body under its signature."""
    parts: Parts = {}
    earlier: set[str] = set()
    for block in blocks:
        if block.fenced and block.tag in TAGS | PLAIN_TAGS and not _is_quotation(block, earlier):
            parts[block] = parse_statements(block.text, among_prose=block.tag not in TAGS)[0]
            earlier |= _lines(block)
    if not _supplies(parts, tested):
        readable = (block for block in blocks if not block.fenced or block in parts or block.tag in _TYPED_TAGS)
        parts = {block: parts.get(block) or parse_statements(block.text, among_prose=True)[0] for block in readable}
    if stubs and not _supplies(parts, tested):
        for block in sorted(parts, key=lambda block: not block.fenced):
            if any(s.returns for s in parts[block]) and (whole := _join_body(stubs[-1], block)):
                return {block: whole}
    return parts


def _lines(block: Block) -> set[str]:
    return {line.strip() for line in block.text.split("\n")} - {""}


def _is_quotation(block: Block, earlier: set[str]) -> bool:
    """Whether it repeats a few lines, to explain them."""
    return _lines(block) <= earlier and all(s.unclosed or not s.is_definition for s in parse_statements(block.text)[0])


def _join_body(stub: Statement, block: Block) -> list[Statement]:
    found = parse_statements(block.text, among_prose=not block.fenced)[0]
    if not any(s.returns for s in found):
        return []
    body = block.text if block.fenced else block.text[block.text.find(found[0].text) :]
    whole = parse_statements(f"{stub.signature}\n{body}", among_prose=True)[0]
    if whole and whole[0].unclosed == 1:
        whole = parse_statements(f"{stub.signature}\n{render(found)}}}")[0]
    return whole


def _supplies(parts: Parts, names: set[str]) -> bool:
    for part in parts.values():
        is_body = any(statement.first_token == "return" for statement in part)  # its variables may have any name
        own = [s for s in part if not s.module and (s.is_definition or not is_body)]
        if names & _provided_by(own):
            return True
    return False


def _supplies_a_module(reply: list[Statement], checks: list[Statement]) -> bool:
    """Tests that import a whole module, or call methods, need not name anything that the reply declares."""
    members = {name for s in checks for name in s.texts("member_expression", "property")}
    return bool(members & _provided_by(reply)) or any(_EXPORTS_WHOLE.match(s.code) for s in reply)


def _provided_by(statements: list[Statement]) -> set[str]:
    """The names that they declare, export, or assign a function to."""
    names = bound_by(statements)
    for target, is_function in (statement.assignment for statement in statements):
        if exported := _EXPORTED_NAME.fullmatch(target):
            names.add(exported[1])
        elif is_function:
            names.add(target.removeprefix("globalThis."))
    return names


def _reject_missing_code(blocks: Sequence[Block], tests: VisibleTests, tested: set[str], is_pasted: bool) -> None:
    """For a reply that defines nothing that is tested."""
    if any(tested.intersection(re.findall(r"\bfunction ([\w$]++) ?\([^()]*+\) ?\{", block.text)) for block in blocks):
        raise Unverifiable(
            "the reply's code is inside a page, a command, a sentence or the like", code="ambiguous_reply"
        )
    if tests.source == "prompt" and is_pasted:
        raise Unverifiable(_EXCERPT, code="partial_code")
    if tests.source == "prompt" and any(block.tag not in TAGS | PLAIN_TAGS for block in blocks):
        raise Unverifiable("the reply's code is not JavaScript, and the tests are", code="other_language")


def _reject_partial_rewrite(parts: Parts, context: list[Statement], checks: list[Statement]) -> None:
    """For a reply that redefines pasted code. It may leave out what stays the same, or hold a test to be wrong."""
    reply = [statement for part in parts.values() for statement in part]
    pasted = {s.binds: _public_methods(s) for s in context if not s.is_stub}
    drops_a_method = any(pasted.get(s.binds, set()) - _public_methods(s) for s in reply if not s.unclosed)
    if drops_a_method or any(_ELISION.search(block.text) for block in parts if block.fenced):
        raise Unverifiable(_EXCERPT, code="partial_code")
    theirs, ours = _expectations(reply), _expectations(checks)
    if any(theirs[call] != ours[call] for call in theirs.keys() & ours.keys()):
        raise Unverifiable("the reply corrects one of the tests", code="tests_changed")


def _public_methods(statement: Statement) -> set[str]:
    names = statement.texts("method_definition", "name") if statement.find("class_body") else ()
    return {name for name in names if name[:1].islower()}


def _expectations(found: list[Statement]) -> dict[str, str]:
    calls = ("".join(call.replace('"', "'").split()) for s in found for call in sorted(s.texts("call_expression")))
    return {match[1]: match[2] for call in calls if (match := _EXPECTATION.search(call))}


def _group_by_file(parts: Parts) -> dict[str, list[Statement]]:
    """Named files stay apart only if one imports another. Otherwise a name may be that of a draft or an example."""
    files: dict[str, list[Statement]] = {}
    name = ""
    for block, found in parts.items():
        comment = _FILE_NAME_COMMENT.match(block.text)
        path = block.path or (comment[1] if comment else "")
        name = path if _SCRIPT.search(path) else name
        if not _TEST_FILE.search(path):
            files.setdefault(name, []).extend(found)
    together = [statement for found in files.values() for statement in found]
    if len(files) > 1 and any(s.imports_own_module for s in together):
        return files
    return {"": together or [statement for found in parts.values() for statement in found]}


def _with_helpers(program: list[Statement], helpers: list[Statement], needed: set[str]) -> list[Statement]:
    """Put first what the program and the tests use, and only the prompt defines."""
    providers = {name: statement for statement in helpers for name in statement.binds}
    pending = list(needed | used_by(program))
    used = set()
    while pending:
        if (helper := providers.get(pending.pop())) and helper not in used:
            used.add(helper)
            pending += helper.uses
    return program and [*(s for s in helpers if s in used and providers.get(min(s.binds)) is s), *program]
