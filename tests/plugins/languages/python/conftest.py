import asyncio

import pytest

from passgate.checks import Check, Unverifiable
from passgate.plugins.extractors.markdown import extract
from passgate.plugins.languages.python import Python
from passgate.verify.prompt.conversation_reader import ConversationReader
from tests.support.sandboxes import make_sandbox


@pytest.fixture(scope="module")
def gate():
    """`gate(prompt, reply, tests)` reads both texts and gives the Docker sandbox's verdict."""
    python, sandbox = Python(), make_sandbox(pool=1)
    reader = ConversationReader({"python": python}, [extract])

    def check(prompt, reply, given=None, language=None):
        try:
            tests = reader.tests([{"role": "user", "content": prompt}], given, language)
            if tests is None:
                return Check(verdict="unverified", reason_code="no_tests")
            candidate = reader.candidate(reply, tests)
        except Unverifiable as error:
            return Check.unverified(error.reason)
        if candidate is None:
            return Check(verdict="failed", failure="no_code")
        return runner.run(sandbox.run(python.job(candidate, tests)))

    with asyncio.Runner() as runner:
        try:
            yield check
        finally:
            runner.run(sandbox.close())
