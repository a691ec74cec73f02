"""Picks a whole program out of a reply, for examples that give its standard input and output."""

import ast
import re
from collections.abc import Sequence

from passgate.checks import Block, Candidate, Unverifiable, VisibleTests
from passgate.plugins.languages.python import multi_file
from passgate.plugins.languages.python.lenient_parse import TAGS, may_be_python, parse_leniently
from passgate.plugins.languages.python.problems import Problem, problems_in
from passgate.plugins.languages.python.syntax import bound_by, try_parse_statements, used_by
from passgate.plugins.languages.python.unverifiable import is_heredoc, reject_other_language

_READS = re.compile(r"\binput\(|\bstdin\b|\b(?:open|read)\(0\b|\bfileinput\b")
_WRITES = re.compile(r"\bprint\b|\bstdout\b|\bwrite\(")


def is_program(problems: Sequence[Problem], texts: Sequence[str]) -> bool:
    """Whether the examples are to be run as a program. If the statement does not say, the code does."""
    if not problems or problems[0].stdin is None:
        return False
    return problems[0].kind == "stdio" or any(map(_READS.search, texts))


def assemble(blocks: Sequence[Block], tests: VisibleTests) -> Candidate | None:
    """The program as the model wrote it, with its reading, printing and `__main__` block."""
    files = multi_file.named_files(blocks)
    sources = {path: text for path, text in files.items() if path.endswith(".py")}
    if multi_file.is_project(files, []):
        candidate = multi_file.as_program(files)
    else:
        candidate = Candidate(
            code=_choose_program(_code_texts(multi_file.without_tests(blocks) if sources else blocks))
        )
    if tests.source == "prompt":
        reject_other_language(blocks, candidate.code)
    if not candidate.code.strip():
        if any(map(is_heredoc, blocks)):
            raise Unverifiable("the reply writes its code with a shell command", code="unsupported_edit")
        return None
    text = "\n".join([candidate.code, *candidate.files.values()])
    loose = problems_in(tests.cases)[0].loose
    if (loose or tests.tentative) and not (_READS.search(text) and _WRITES.search(text)):
        raise Unverifiable(
            "the reply is not a program that reads and prints, and the request may not ask for one",
            code="ambiguous_reply",
        )
    if loose and _prompts_the_user(candidate.code):
        raise Unverifiable(
            "the program talks to a person, in words that the examples leave open", code="ambiguous_tests"
        )
    if "OUTPUT_PATH" in text:
        raise Unverifiable("the program writes to a file that a contest site provides", code="needs_outside_access")
    return candidate


def _code_texts(blocks: Sequence[Block]) -> list[str]:
    """The blocks that hold code, less those that only quote an earlier one."""
    fenced = [b.text for b in blocks if b.fenced and (b.tag in TAGS or (may_be_python(b) and _is_code(b.text)))]
    unfenced = (_without_prose(block.text) for block in blocks if not block.fenced)
    texts = []
    earlier: set[str] = set()
    for text in fenced or [text for text in unfenced if _is_code(text)]:
        lines = {line.strip() for line in text.split("\n")} - {""}
        whole = _READS.search(text) and _WRITES.search(text) and not text.startswith((" ", "\t"))
        if ">>> " not in text[:5] and (not lines <= earlier or (whole and try_parse_statements(text))):
            texts.append(text)
        earlier |= lines
    return texts


def _is_code(text: str) -> bool:
    return bool(re.search(r"^[ \t]*+(?:def |class |import |from \w++ import )|\b(?:print|input)\(", text, re.M))


def _without_prose(text: str) -> str:
    if try_parse_statements(text):
        return text
    found = [s for s in parse_leniently(text) if s.defines or s.calls or s.binds or s.changes]
    return "\n".join(s.text for s in found if not (isinstance(s.node, ast.AnnAssign) and not s.node.value))


def _choose_program(texts: Sequence[str]) -> str:
    """The last block that is a program by itself, or else all of them in order."""
    carved = [parse_leniently(text) for text in texts]
    anywhere = {name for found in carved for name in bound_by(found)}
    for text, found in zip(texts[::-1], carved[::-1], strict=True):
        runs = any(not s.defines and (s.calls or not s.node) for s in found) or any(not s.node for s in found)
        needs_other_blocks = (used_by(s for s in found if s.node) - bound_by(found)) & anywhere
        if _READS.search(text) and _WRITES.search(text) and runs and not needs_other_blocks:
            return text + "\n"
    return "".join(f"{text}\n" for text in texts)


def _prompts_the_user(code: str) -> bool:
    calls = (node for statement in parse_leniently(code) for node in statement.nodes if isinstance(node, ast.Call))
    return any(isinstance(call.func, ast.Name) and call.func.id == "input" and call.args for call in calls)
