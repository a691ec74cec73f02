import pytest

from tests.plugins.languages.java.judging import judging


@pytest.fixture(scope="package")
def judge():
    with judging(pool=1) as running:
        yield running
