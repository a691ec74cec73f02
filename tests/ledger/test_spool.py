"""Draining the spool, whatever its entries hold."""

import json
import math

import pytest

from passgate.ledger import queries
from passgate.ledger.database import connect, spool_of
from passgate.ledger.outcomes import set_correct
from passgate.ledger.spool import Segment, drain
from passgate.ledger.writer import Writer
from tests.ledger.test_writer import entry, ids, spool
from tests.support.postgres import ask


def test_draining_twice_stores_once_and_spares_a_segment_in_use(database):
    engine, segment = connect(database, create=True), Segment(spool_of(database))
    segment.append(entry("a"))
    drain(engine)
    segment.append(entry("b"))
    segment.close()
    assert ids(database) == ["a", "b"]
    assert list(spool_of(database).glob("*.jsonl")) == []


def test_a_writer_stores_its_own_and_abandoned_segments_and_leaves_another_writers(database):
    engine, segments = connect(database, create=True), {name: Segment(spool_of(database)) for name in "abc"}
    for name, segment in segments.items():
        segment.append(entry(name))
    segments["b"].close()
    drain(engine, [segments["a"].path])
    with engine.connect() as connection:
        assert sorted(connection.exec_driver_sql("SELECT id FROM requests").scalars()) == ["a", "b"]
    for name in "ac":
        segments[name].close()


def test_half_a_line_from_a_killed_writer_does_not_lose_the_rest(database):
    connect(database, create=True)
    segment = Segment(spool_of(database))
    segment.append(entry("a"))
    segment.close()
    with next(spool_of(database).glob("*.jsonl")).open("a") as file:
        file.write('{"requests": [{"id": "b"')
    assert ids(database) == ["a"]


def test_text_that_a_database_cannot_hold_does_not_block_the_spool(database):
    writer = Writer(database)
    writer.start()
    writer.write(entry("a", prompt="half \ud83d and \0", tags={"\ud83d": "\0"}))
    writer.close()
    assert queries.request_with_attempts(queries.open_ledger(database), "a")[0]["prompt"] == "half ? and \ufffd"
    assert ask(database, "SELECT tags ->> '?' FROM requests") == [("\ufffd",)]
    assert set_correct(queries.open_ledger(database), "id", "\0\ud83d", True) == 0


def test_a_number_that_its_column_cannot_hold_is_null(database):
    odd = entry("a", run=2**31, prompt_tokens=10**30, usd=math.nan, joules=math.inf, tags={"n": math.nan})
    spool(database, odd, entry("b", prompt_tokens=2**40))
    row = queries.request_with_attempts(queries.open_ledger(database), "a")[0]
    assert [row[name] for name in ("run", "prompt_tokens", "usd", "joules", "tags")] == [None] * 4 + [{"n": None}]
    assert queries.request_with_attempts(queries.open_ledger(database), "b")[0]["prompt_tokens"] == 2**40


@pytest.mark.parametrize("fault", [{"route": None}, {"route": {"a": 1}}, {"started_at": 1e30}, {"correct": "maybe"}])
def test_a_bad_entry_is_set_aside_whole_and_blocks_no_other(database, fault):
    spool(database, entry("a"), entry("b"), entry("bad", **fault), entry("c"))
    assert ids(database) == ["a", "b", "c"]
    assert ask(database, "SELECT count(*) FROM attempts") == [(3,)]
    [kept] = spool_of(database).rglob("*.jsonl")
    assert (kept.parent.name, json.loads(kept.read_text())) == ("refused", entry("bad", **fault))


def test_a_fault_of_the_database_sets_nothing_aside(database):
    spool(database, entry("a"))
    engine = connect(database, create=True)
    for old, new, stored in (("settlements", "moved", []), ("moved", "settlements", ["a"])):
        with engine.begin() as connection:
            connection.exec_driver_sql(f"ALTER TABLE {old} RENAME TO {new}")
        assert ids(database) == stored


def test_two_hosts_meters_of_one_name_keep_their_rows(database):
    period = {"meter": "gpu0", "started_at": 1.7e9, "seconds": 60, "unread_seconds": 0, "joules": 5}
    spool(database, *({"energy": [period | {"host": host}]} for host in ("a", "b", "a")))
    queries.open_ledger(database)
    assert ask(database, "SELECT host, joules FROM energy ORDER BY host") == [("a", 5), ("b", 5)]
