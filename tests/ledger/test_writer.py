"""The writer loses no entry, whatever the disk and the database do."""

import pytest

from passgate.ledger import postgres, queries
from passgate.ledger.database import connect, file_of, spool_of
from passgate.ledger.spool import Segment, drain
from passgate.ledger.writer import Writer
from tests.support.postgres import ask
from tests.support.proxy import until


def entry(request_id, **fields):
    common = {"started_at": 1.7e9, "seconds": 1.0}
    return {
        "requests": [{"id": request_id, "route": "r", "attempts": 1, **common, **fields}],
        "attempts": [{"request_id": request_id, "number": 1, "model": "m", "action": "first", **common}],
    }


def ids(database):
    return sorted(row["id"] for row in queries.latest(queries.open_ledger(database), 100))


def test_a_late_verdict_replaces_the_reason_code(database):
    writer = Writer(database)
    writer.start()
    writer.write(entry("a", verdict="unverified", reason_code="pending"))
    late = {"verdict": "failed", "reason_code": "wrong_answer"}
    writer.write({"verdicts": [{"id": "a", "request": late, "attempt": late}]})
    writer.close()
    for table in ("requests", "attempts"):
        assert ask(database, f"SELECT reason_code FROM {table}") == [("wrong_answer",)]


def spool(database, *entries):
    connect(database, create=True).dispose()
    segment = Segment(spool_of(database))
    for each in entries:
        segment.append(each)
    segment.close()


def test_rows_wait_while_the_database_is_locked(database, monkeypatch):
    monkeypatch.setattr("passgate.ledger.database.BUSY_SECONDS", 0.01)
    monkeypatch.setitem(postgres.WRITING, "lock_timeout", "10ms")
    writer = Writer(database)
    writer.start()
    with connect(database, create=False).connect() as blocker:
        blocker.exec_driver_sql("BEGIN EXCLUSIVE" if file_of(database) else "LOCK requests IN EXCLUSIVE MODE")
        writer.write(entry("a"))
        writer.close()
        assert ask(database, "SELECT count(*) FROM requests") == [(0,)]
    assert ids(database) == ["a"]


@pytest.mark.parametrize("settled_first", [False, True])
def test_a_settlement_applies_whether_it_comes_before_or_after_its_request(database, settled_first):
    request = entry("a", joules=1, usd=5)
    request["attempts"][0] |= {"joules": 1, "usd": 5, "price_source": "config", "tokens_source": "reported"}
    settlement = {"settlements": [{"request_id": "a", "number": 1, "joules": 7, "usd": 0.1, "energy_method": "shared"}]}
    engine, segment = connect(database, create=True), Segment(spool_of(database))
    for each in (settlement, request) if settled_first else (request, settlement):
        segment.append(each)
        drain(engine)
    drain(engine)
    row, (attempt,) = queries.request_with_attempts(engine, "a")
    assert (row["joules"], row["usd"], attempt["joules"], attempt["energy_method"]) == (7, 5, 7, "shared")


def full(*_):
    raise OSError("No space left on device")


def test_rows_wait_in_memory_while_the_disk_is_full(database, monkeypatch):
    writer = Writer(database)
    writer.start()
    with monkeypatch.context() as patch:
        patch.setattr(Segment, "append", full)
        writer.write(entry("a"))
    writer.close()
    assert ids(database) == ["a"]


def test_rows_reach_the_database_while_the_disk_stays_full_and_a_loss_is_told(database, monkeypatch, caplog):
    monkeypatch.setattr(Segment, "append", full)
    monkeypatch.setattr("passgate.ledger.writer.MAX_UNWRITTEN", 2)
    writer = Writer(database)
    for name in "abc":
        writer.write(entry(name))
    writer.start()
    writer.close()
    assert (sorted(ids(database)), writer.is_spooling) == (["b", "c"], False)
    assert (caplog.text.count("wait in memory"), caplog.text.count("1 entries of the ledger are lost")) == (1, 1)


def test_neither_an_odd_value_nor_an_unforeseen_error_stops_the_writer(database, monkeypatch):
    failures = [MemoryError()]

    def failing_once(*given):
        if failures:
            raise failures.pop()
        drain(*given)

    monkeypatch.setattr("passgate.ledger.writer.drain", failing_once)
    (writer := Writer(database)).start()
    writer.write(entry("a", tags={"odd": {1}}))
    until(lambda: not failures)
    writer.write(entry("b"))
    writer.close()
    assert not list(spool_of(database).glob("*.jsonl")) and sorted(ids(database)) == ["a", "b"]
