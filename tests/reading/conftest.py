import pytest

from passgate.plugins.extractors.markdown import extract
from passgate.plugins.languages.python import Python
from passgate.reading import Reader


@pytest.fixture(scope="session")
def reader():
    return Reader({"python": Python()}, [extract])
