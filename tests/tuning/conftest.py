import pytest

from tests.tuning.logs import ledger_in


@pytest.fixture
def ledger(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return ledger_in(tmp_path)
