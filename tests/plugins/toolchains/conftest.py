import pytest

from tests.support.workspaces import Bench


@pytest.fixture(scope="module")
async def bench():
    async with Bench("docker") as made:
        yield made
