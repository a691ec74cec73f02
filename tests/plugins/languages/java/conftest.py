import pytest

from tests.plugins.languages.java.support import java_judge


@pytest.fixture(scope="package")
def judge():
    with java_judge(pool=1) as running:
        yield running
