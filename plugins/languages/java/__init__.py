"""The Java language."""

from collections.abc import Sequence

from passgate.checks import Block, Candidate, Unverifiable, VisibleTests
from passgate.jobs import Job
from passgate.plugins.languages.java import assembly, visible_tests
from passgate.plugins.languages.java.job import ENVIRONMENT, build_job
from passgate.plugins.languages.java.parser import recovery_budget

__all__ = ["Java"]


class Java:
    """Reads Java tests and replies, and describes how to run them."""

    environment = ENVIRONMENT

    @recovery_budget()
    def find_tests(self, blocks: Sequence[Block]) -> VisibleTests | None:
        try:
            return visible_tests.find_tests(blocks)
        except Unverifiable:  # another language may still read the message
            return None

    @recovery_budget()
    def read_tests(self, tests: str, prompt: Sequence[Block]) -> VisibleTests:
        return visible_tests.read_tests(tests, prompt)

    @recovery_budget()
    def assemble(self, blocks: Sequence[Block], tests: VisibleTests) -> Candidate | None:
        return assembly.assemble(blocks, tests)

    @recovery_budget()
    def job(self, candidate: Candidate, tests: VisibleTests) -> Job:
        return build_job(candidate, tests)
