import pytest

from tests.analysis.tuning.logs import ledger_in


@pytest.fixture
def ledger(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return ledger_in(tmp_path)
