import pytest

from tests.reporting.ledgers import Ledger


@pytest.fixture
def ledger(tmp_path):
    return Ledger(tmp_path)
