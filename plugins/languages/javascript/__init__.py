"""The JavaScript language."""

from collections.abc import Sequence

from passgate.checks import Block, Candidate, VisibleTests
from passgate.jobs import Job
from passgate.plugins.languages.javascript import assembly, visible_tests
from passgate.plugins.languages.javascript.job import ENVIRONMENT
from passgate.plugins.languages.javascript.job import job as _job

__all__ = ["JavaScript"]


class JavaScript:
    """Reads JavaScript tests and replies, and describes how to run them."""

    environment = ENVIRONMENT

    def find_tests(self, blocks: Sequence[Block]) -> VisibleTests | None:
        return visible_tests.find_tests(blocks)

    def read_tests(self, tests: str, prompt: Sequence[Block]) -> VisibleTests:
        return visible_tests.read_tests(tests, prompt)

    def assemble(self, blocks: Sequence[Block], tests: VisibleTests) -> Candidate | None:
        return assembly.assemble(blocks, tests)

    def job(self, candidate: Candidate, tests: VisibleTests) -> Job:
        return _job(candidate, tests)
