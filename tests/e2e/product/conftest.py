"""Each of these tests starts a proxy, or a command, of its own."""

import pytest

from tests.support.sandboxes import require_engine
from tests.support.upstream import Upstream


@pytest.fixture
def upstream():
    require_engine()
    with Upstream() as server:
        yield server
