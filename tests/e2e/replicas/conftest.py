"""A Postgres server that these tests may stop."""

import pytest

from tests.support.postgres import Postgres


@pytest.fixture(scope="package")
def own_server():
    with Postgres() as server:
        yield server


@pytest.fixture
def server(own_server):
    yield own_server
    own_server.start()
