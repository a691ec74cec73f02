import pytest

from tests.analysis.reports.ledgers import Ledger


@pytest.fixture
def ledger(tmp_path, database):
    return Ledger(tmp_path, database)
