"""The cases in which a good reply would fail the tests. Each is `unverified`, so that nothing is retried."""

import ast
import re
from collections.abc import Sequence

from passgate.checks import Block, Unverifiable, VisibleTests
from passgate.plugins.languages.python.carving import may_be_python
from passgate.plugins.languages.python.syntax import BUILTINS, Statement, bound_by, methods, used_by

EXCERPT = "the reply changes part of the code, and does not give the whole of what is tested"

_ELISION = re.compile(
    r"^[ \t]*+(?:\.\.\.[ \t]*+(?:#|$)|#[ \t(]*+\.\.\.|#.{0,80}?\b(?:rest of|unchanged|existing code|same as (?:before|above)))",
    re.M | re.I,
)
_HEREDOC = re.compile(r"<<-? ?['\"]?[A-Z]{2}")
_OUTSIDE = frozenset(
    {"requests", "httpx", "aiohttp", "urlopen", "socket", "subprocess", "smtplib", "environ", "getenv"}
)
_FILES = frozenset({"open", "read_text", "read_bytes", "read_csv", "listdir", "iterdir", "glob", "getsize"})
_STAGED = re.compile(r"tmp_?(?:path|dir)|tempfile|mock|patch|\bopen\(|write_text", re.I)
_CHANCE = frozenset({"random", "secrets", "uuid4", "now", "today", "utcnow", "urandom"})


def doubt_reply(
    blocks: Sequence[Block], tests: VisibleTests, reply: Sequence[Statement], pasted: set[str]
) -> None:
    """For a reply that defines none of what is tested. `pasted` is what the conversation already defines."""
    fenced = [block for block in blocks if block.fenced]
    if any(not may_be_python(block) and _HEREDOC.search(block.text) for block in fenced):
        raise Unverifiable("the reply writes its code with a shell command")
    if pasted & bound_by(reply) or (
        pasted and any(isinstance(n, ast.Return) for s in reply if not s.defines for n in s.nodes)
    ):
        raise Unverifiable(EXCERPT)
    if tests.source == "request":
        return
    if pasted and (fenced or reply or any("`" in block.text for block in blocks)):
        raise Unverifiable(EXCERPT)
    foreign = [block.tag for block in fenced if not may_be_python(block)]
    if foreign and not any(statement.defines for statement in reply):
        raise Unverifiable(f"the reply is in {foreign[0][:20]}, and the tests are in Python")


def doubt_excerpt(
    blocks: Sequence[Block], program: Sequence[Statement], context: Sequence[Statement]
) -> None:
    """For a reply that redefines pasted code, but may have left out the parts that stay the same."""
    pasted = {s.defines: s for s in context if s.defines and not s.is_stub}
    rewritten = [s for s in program if s.defines in pasted and s is not pasted[s.defines]]
    if rewritten and any(_ELISION.search(block.text) for block in blocks if block.fenced):
        raise Unverifiable(EXCERPT)
    for statement in rewritten:
        before = {method.name for method in methods(pasted[statement.defines or ""].node)}
        dropped = before - {method.name for method in methods(statement.node)}
        if statement.node and any(name == "__init__" or not name.startswith("_") for name in dropped):
            raise Unverifiable(EXCERPT)


def doubt_surroundings(
    program: Sequence[Statement], tests: VisibleTests, tested: set[str], context: Sequence[Statement]
) -> None:
    """For tests from a prompt, which were written for the user's project and machine and not for a sandbox."""
    if any(statement.node is None for statement in program):
        return
    known = bound_by(program) | BUILTINS | {s.defines for s in context if s.is_stub}
    missing = (tested | (used_by(program) & used_by(s for s in context if s.node))) - known
    if missing and "*" not in known:
        raise Unverifiable(f"`{min(missing)}` is defined neither in the prompt nor in the reply")
    if any(isinstance(s.node, ast.ImportFrom) and s.node.level for s in program):
        raise Unverifiable("the code imports from the rest of its project")
    names = used_by(program) | {n.attr for s in program for n in s.nodes if isinstance(n, ast.Attribute)}
    outside = names & (_OUTSIDE | _FILES) - bound_by(s for s in program if not s.is_import)
    if outside and not any(_STAGED.search(case.code) for case in tests.cases):
        raise Unverifiable(
            f"the code uses `{min(outside)}`, and the sandbox has none of the user's files or network"
        )
    if names & _CHANCE and any(case.kind == "example" for case in tests.cases):
        raise Unverifiable(
            "the code depends on chance or the clock, so its examples may be only illustrations"
        )
