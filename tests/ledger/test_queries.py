"""Reading the ledger."""

import json

import pytest

from passgate.ledger import queries
from passgate.ledger.database import LedgerError
from tests.ledger.test_writer import entry, spool


def test_a_prefix_finds_its_id_whatever_the_databases_order_of_text(database):
    spool(database, *map(entry, ("a-z", "A-y", "a-Y1", "ab")))
    engine = queries.open_ledger(database)
    assert [queries.request_with_attempts(engine, prefix)[0]["id"] for prefix in ("A", "a-Y", "ab")] == [
        "A-y",
        "a-Y1",
        "ab",
    ]
    with pytest.raises(LedgerError, match="several ids"):
        queries.request_with_attempts(engine, "a-")


def test_a_tasks_sums_are_plain_numbers(database):
    spool(database, *(entry(name, session="s", task="t", prompt_tokens=2**31, bounces=1) for name in "ab"))
    [task] = queries.tasks(queries.open_ledger(database))
    assert json.dumps([task[name] for name in ("prompt_tokens", "bounces", "escalations")]) == "[4294967296, 2, 0]"
