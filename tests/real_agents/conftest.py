from functools import partial

import pytest

from tests.real_agents import scripted
from tests.real_agents.laptop import Laptop
from tests.support.sandboxes import require_engine
from tests.support.upstream import Upstream


@pytest.fixture
def laptop(tmp_path, closed_url):
    require_engine()
    return Laptop(tmp_path, closed_url)


@pytest.fixture
def model(laptop):
    with Upstream(partial(scripted.answer, laptop.repo)) as upstream:
        yield upstream
