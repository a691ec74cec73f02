"""A route's own test command. It also stands in as the language of tests that no plugin reads."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import replace
from importlib.resources import files
from pathlib import PurePosixPath

from passgate.checks import Block, Candidate, Case, Unverifiable, VisibleTests
from passgate.jobs import Environment, Job, Language
from passgate.plugins.languages.command import python_tests

NAME = "command"

_BOX = "passgate.plugins.languages.command.box"
_NON_CODE_TAGS = frozenset({"bash", "console", "json", "output", "plaintext", "sh", "shell", "text", "txt", "yaml"})
# Files that test runners load by themselves, and files that would add or replace tests.
_RUNNER_FILES = re.compile(
    r"conftest\.py|(site|user)customize\.py|pytest\.py|unittest\.py|Makefile|\..*"
    r"|test_.*|.*[._](test|spec)\.\w+|.*\.(ini|cfg|toml|xml|pth|mod|config\.\w+)|package\.json"
)


class Command:
    environment = Environment(
        name=NAME,
        apt=(),
        modules=tuple(
            (f"{package}.{name}", files(package).joinpath(f"{name}.py").read_text(encoding="utf-8"))
            for package, name in (("passgate.toolchains", "reports"), (_BOX, "runner"))
        ),
        entry=f"{_BOX}.runner",
    )

    def __init__(self, command: str, code_file: str, tests_file: str) -> None:
        self._command = command
        self._code_file = code_file
        self._tests_file = tests_file

    def find_tests(self, blocks: Sequence[Block]) -> VisibleTests | None:
        return None

    def read_tests(self, tests: str, prompt: Sequence[Block]) -> VisibleTests:
        return VisibleTests(language=NAME, cases=(Case(id=self._tests_file, kind="file", code=tests),))

    def assemble(self, blocks: Sequence[Block], tests: VisibleTests) -> Candidate | None:
        """With no parser for the language, the program is the block named so, or else the longest."""
        fenced = [block for block in blocks if block.fenced and block.text.strip()]
        named = {block.path: block.text for block in fenced if block.path}
        unnamed = [block for block in fenced if not block.path]
        likely = [block for block in unnamed if block.tag not in _NON_CODE_TAGS] or unnamed
        named.pop(self._tests_file, None)
        code = named.pop(self._code_file, None) or max((block.text for block in likely), key=len, default=None)
        if code is None and len(named) == 1:
            code = named.popitem()[1]
        if code is None and (named or any(block.text.strip() for block in blocks)):
            raise Unverifiable(
                f"the reply has no fenced block that is clearly {self._code_file}", code="ambiguous_reply"
            )
        return None if code is None else Candidate(code=code, files=named)

    def job(self, candidate: Candidate, tests: VisibleTests) -> Job:
        return Job(
            environment=self.environment, payload=self._payload(candidate, tests.cases[0].code, needs_report=True)
        )

    def additional_job(self, language: Language, candidate: Candidate, tests: VisibleTests) -> Job:
        """A further check, in the image of a language whose own judge has run the tests."""
        if tests.language == "python":
            text = python_tests.as_file(tests, self._code_file)
        else:
            text = "\n".join(case.code for case in tests.cases)
        environment = replace(self.environment, apt=language.environment.apt)
        return Job(environment=environment, payload=self._payload(candidate, text, needs_report=False))

    def _payload(self, candidate: Candidate, tests: str, *, needs_report: bool) -> Mapping[str, object]:
        others = {path: text for path, text in candidate.files.items() if _is_ordinary_source(PurePosixPath(path))}
        written = {**others, self._code_file: candidate.code, self._tests_file: tests}
        return {
            "command": self._command,
            "files": written,
            "tests_file": self._tests_file,
            "needs_report": needs_report,
        }


def _is_ordinary_source(path: PurePosixPath) -> bool:
    return not path.is_absolute() and not any(_RUNNER_FILES.fullmatch(part) for part in path.parts)
