import pytest

from tests.support.upstream import Raw, Say, Upstream


@pytest.fixture(scope="session")
def _upstream():
    with Upstream() as upstream:
        yield upstream


@pytest.fixture
def upstream(_upstream):
    """It says "hi" unless a test gives it another `answer`."""
    _upstream.received.clear()
    _upstream.answer = lambda body: Say("hi") if "model" in body else Raw({})
    _upstream._answer = lambda body: _upstream.answer(body)
    return _upstream
