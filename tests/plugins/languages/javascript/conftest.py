import asyncio
import os
from contextlib import contextmanager
from textwrap import dedent

import pytest

from passgate.checks import Candidate
from passgate.plugins.languages.javascript import JavaScript
from passgate.registry import Registry
from passgate.verify.prompt.conversation_reader import ConversationReader
from tests.support.sandboxes import make_sandbox

LANGUAGE = JavaScript()


@contextmanager
def running(kind, **settings):
    sandbox = make_sandbox(kind, pool=1, **settings)
    with asyncio.Runner() as runner:
        try:
            runner.run(sandbox.prepare(LANGUAGE.environment, print))
            yield lambda candidate, tests: runner.run(sandbox.run(LANGUAGE.job(candidate, tests)))
        finally:
            runner.run(sandbox.close())


def judging(run):
    def judge(code, tests, files=None):
        """The code runs as it is given, with nothing left out."""
        return run(Candidate(code=dedent(code), files=files or {}), LANGUAGE.read_tests(dedent(tests), []))

    return judge


@pytest.fixture(scope="session")
def run():
    """Debian's node in Docker. With PASSGATE_TEST_SANDBOX=bubblewrap, this machine's."""
    with running(os.environ.get("PASSGATE_TEST_SANDBOX", "docker")) as run:
        yield run


@pytest.fixture(scope="session")
def judge(run):
    return judging(run)


@pytest.fixture(scope="module")
def judge_tightly():
    with running(os.environ.get("PASSGATE_TEST_SANDBOX", "docker"), timeout=3, memory="192m") as run:
        yield judging(run)


@pytest.fixture(scope="session")
def reader():
    registry = Registry()
    return ConversationReader(registry.languages, list(registry.extractors.values()))
