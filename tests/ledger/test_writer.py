import json
import math
from pathlib import Path

import pytest
from alembic import command
from alembic.autogenerate import compare_metadata
from alembic.config import Config
from alembic.migration import MigrationContext
from sqlalchemy import create_engine, inspect

from passgate.ledger import key_tables, migrations, postgres, queries
from passgate.ledger.database import LedgerError, claim, connect, file_of, parse, spool_of
from passgate.ledger.outcomes import set_correct
from passgate.ledger.spool import Segment, drain
from passgate.ledger.tables import Row
from passgate.ledger.writer import Writer
from tests.support.postgres import ask
from tests.support.proxy import until


@pytest.fixture
def url(database):
    return database


def entry(request_id, **fields):
    common = {"started_at": 1.7e9, "seconds": 1.0}
    return {
        "requests": [{"id": request_id, "route": "r", "attempts": 1, **common, **fields}],
        "attempts": [{"request_id": request_id, "number": 1, "model": "m", "action": "first", **common}],
    }


def ids(url):
    return sorted(row["id"] for row in queries.latest(queries.open_ledger(url), 100))


def test_the_migrations_make_the_tables_that_the_code_declares(url):
    with connect(url, create=True).connect() as connection:
        assert compare_metadata(MigrationContext.configure(connection), Row.metadata) == []
    assert key_tables.KeyRow.metadata is Row.metadata


def test_a_ledger_of_the_first_release_opens_whole(url):
    config = Config()
    config.set_main_option("script_location", str(Path(migrations.__file__).parent))
    with create_engine(parse(url)).begin() as connection:
        config.attributes["connection"] = connection
        command.upgrade(config, "1")
        connection.exec_driver_sql(
            "INSERT INTO requests (id, started_at, recorded_at, route, attempts, seconds, usd, prompt)"
            " VALUES ('old', '2026-01-01 00:00:00', '2026-01-01 00:00:00', 'r', 1, 2.5, 0.25, 'add')"
        )
        connection.exec_driver_sql(
            "INSERT INTO energy (meter, started_at, seconds, unread_seconds, idle_watts)"
            " VALUES ('g', '2026-01-01 00:00:00', 60, 1, 16)"
        )
    segment = Segment(spool_of(url))
    segment.append(entry("spooled"))
    segment.close()
    assert ids(url) == ["old", "spooled"]
    old = queries.story(queries.open_ledger(url), "old")[0]
    assert (old["usd"], old["prompt"], old["bounces"]) == (0.25, "add", None)
    assert ask(url, "SELECT meter, host, seconds, unread_seconds, idle_watts FROM energy") == [("g", "", 60, 1, 16)]


def test_a_late_verdict_replaces_the_reason_code(url):
    writer = Writer(url)
    writer.start()
    writer.write(entry("a", verdict="unverified", reason_code="pending"))
    late = {"verdict": "failed", "reason_code": "wrong_answer"}
    writer.write({"verdicts": [{"id": "a", "request": late, "attempt": late}]})
    writer.close()
    for table in ("requests", "attempts"):
        assert ask(url, f"SELECT reason_code FROM {table}") == [("wrong_answer",)]


def test_draining_twice_stores_once_and_spares_a_segment_in_use(url):
    engine, segment = connect(url, create=True), Segment(spool_of(url))
    segment.append(entry("a"))
    drain(engine)
    segment.append(entry("b"))
    segment.close()
    assert ids(url) == ["a", "b"]
    assert list(spool_of(url).glob("*.jsonl")) == []


def test_half_a_line_from_a_killed_writer_does_not_lose_the_rest(url):
    connect(url, create=True)
    segment = Segment(spool_of(url))
    segment.append(entry("a"))
    segment.close()
    with next(spool_of(url).glob("*.jsonl")).open("a") as file:
        file.write('{"requests": [{"id": "b"')
    assert ids(url) == ["a"]


def test_text_that_a_database_cannot_hold_does_not_block_the_spool(url):
    writer = Writer(url)
    writer.start()
    writer.write(entry("a", prompt="half \ud83d and \0", tags={"\ud83d": "\0"}))
    writer.close()
    assert queries.story(queries.open_ledger(url), "a")[0]["prompt"] == "half ? and \ufffd"
    assert ask(url, "SELECT tags ->> '?' FROM requests") == [("\ufffd",)]
    assert set_correct(queries.open_ledger(url), "id", "\0\ud83d", True) == 0


def spool(url, *entries):
    connect(url, create=True).dispose()
    segment = Segment(spool_of(url))
    for each in entries:
        segment.append(each)
    segment.close()


def test_a_number_that_its_column_cannot_hold_is_null(url):
    odd = entry("a", run=2**31, prompt_tokens=10**30, usd=math.nan, joules=math.inf, tags={"n": math.nan})
    spool(url, odd, entry("b", prompt_tokens=2**40))
    row = queries.story(queries.open_ledger(url), "a")[0]
    assert [row[name] for name in ("run", "prompt_tokens", "usd", "joules", "tags")] == [None] * 4 + [{"n": None}]
    assert queries.story(queries.open_ledger(url), "b")[0]["prompt_tokens"] == 2**40


@pytest.mark.parametrize("fault", [{"route": None}, {"route": {"a": 1}}, {"started_at": 1e30}, {"correct": "maybe"}])
def test_a_bad_entry_is_set_aside_whole_and_blocks_no_other(url, fault):
    spool(url, entry("a"), entry("b"), entry("bad", **fault), entry("c"))
    assert ids(url) == ["a", "b", "c"]
    assert ask(url, "SELECT count(*) FROM attempts") == [(3,)]
    [kept] = spool_of(url).rglob("*.jsonl")
    assert (kept.parent.name, json.loads(kept.read_text())) == ("refused", entry("bad", **fault))


def test_a_fault_of_the_database_sets_nothing_aside(url):
    spool(url, entry("a"))
    engine = connect(url, create=True)
    for old, new, stored in (("settlements", "moved", []), ("moved", "settlements", ["a"])):
        with engine.begin() as connection:
            connection.exec_driver_sql(f"ALTER TABLE {old} RENAME TO {new}")
        assert ids(url) == stored


def test_a_prefix_finds_its_id_whatever_the_databases_order_of_text(url):
    spool(url, *map(entry, ("a-z", "A-y", "a-Y1", "ab")))
    engine = queries.open_ledger(url)
    assert [queries.story(engine, prefix)[0]["id"] for prefix in ("A", "a-Y", "ab")] == ["A-y", "a-Y1", "ab"]
    with pytest.raises(LedgerError, match="several ids"):
        queries.story(engine, "a-")


def test_a_tasks_sums_are_plain_numbers(url):
    spool(url, *(entry(name, session="s", task="t", prompt_tokens=2**31, bounces=1) for name in "ab"))
    [task] = queries.tasks(queries.open_ledger(url))
    assert json.dumps([task[name] for name in ("prompt_tokens", "bounces", "escalations")]) == "[4294967296, 2, 0]"


def test_two_hosts_meters_of_one_name_keep_their_rows(url):
    period = {"meter": "gpu0", "started_at": 1.7e9, "seconds": 60, "unread_seconds": 0, "joules": 5}
    spool(url, *({"energy": [period | {"host": host}]} for host in ("a", "b", "a")))
    queries.open_ledger(url)
    assert ask(url, "SELECT host, joules FROM energy ORDER BY host") == [("a", 5), ("b", 5)]


def test_a_name_is_claimed_by_one_at_a_time(url):
    one, other = connect(url, create=True), connect(url, create=True)
    with claim(one, "x") as first, claim(other, "x") as second, claim(other, "y") as third:
        assert (first, second, third) == (True, False, True)
    with claim(other, "x") as again:
        assert again


def test_rows_wait_while_the_database_is_locked(url, monkeypatch):
    monkeypatch.setattr("passgate.ledger.database.BUSY_SECONDS", 0.01)
    monkeypatch.setitem(postgres.WRITING, "lock_timeout", "10ms")
    writer = Writer(url)
    writer.start()
    with connect(url, create=False).connect() as blocker:
        blocker.exec_driver_sql("BEGIN EXCLUSIVE" if file_of(url) else "LOCK requests IN EXCLUSIVE MODE")
        writer.write(entry("a"))
        writer.close()
        assert ask(url, "SELECT count(*) FROM requests") == [(0,)]
    assert ids(url) == ["a"]


def test_reading_does_not_create_a_ledger(url):
    with pytest.raises(LedgerError, match="there is no ledger"):
        queries.open_ledger(url)
    assert not spool_of(url).exists()
    assert not (file.exists() if (file := file_of(url)) else inspect(create_engine(parse(url))).get_table_names())


def test_a_missing_ledger_points_to_the_one_that_run_keeps(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path))
    url = f"sqlite:///{tmp_path}/shop.db"
    with pytest.raises(LedgerError, match=r"or --database$"):
        queries.open_ledger(url)
    (tmp_path / "passgate").mkdir()
    (tmp_path / "passgate" / "passgate.db").touch()
    with pytest.raises(LedgerError) as raised:
        queries.open_ledger(url)
    assert str(raised.value).endswith(f"--database sqlite:///{tmp_path}/passgate/passgate.db")


def test_a_newer_ledger_is_left_alone(url):
    with connect(url, create=True).begin() as connection:
        connection.exec_driver_sql("UPDATE alembic_version SET version_num = 'future'")
    with pytest.raises(LedgerError, match="newer passgate"):
        connect(url, create=True)


@pytest.mark.parametrize("settled_first", [False, True])
def test_a_settlement_applies_whether_it_comes_before_or_after_its_request(url, settled_first):
    request = entry("a", joules=1, usd=5)
    request["attempts"][0] |= {"joules": 1, "usd": 5, "price_source": "config", "tokens_source": "reported"}
    settlement = {"settlements": [{"request_id": "a", "number": 1, "joules": 7, "usd": 0.1, "energy_method": "shared"}]}
    engine, segment = connect(url, create=True), Segment(spool_of(url))
    for each in (settlement, request) if settled_first else (request, settlement):
        segment.append(each)
        drain(engine)
    drain(engine)
    row, (attempt,) = queries.story(engine, "a")
    assert (row["joules"], row["usd"], attempt["joules"], attempt["energy_method"]) == (7, 5, 7, "shared")


def full(*_):
    raise OSError("No space left on device")


def test_rows_wait_in_memory_while_the_disk_is_full(url, monkeypatch):
    writer = Writer(url)
    writer.start()
    with monkeypatch.context() as patch:
        patch.setattr(Segment, "append", full)
        writer.write(entry("a"))
    writer.close()
    assert ids(url) == ["a"]


def test_rows_reach_the_database_while_the_disk_stays_full_and_a_loss_is_told(url, monkeypatch, caplog):
    monkeypatch.setattr(Segment, "append", full)
    monkeypatch.setattr("passgate.ledger.writer.MAX_UNWRITTEN", 2)
    writer = Writer(url)
    for name in "abc":
        writer.write(entry(name))
    writer.start()
    writer.close()
    assert (sorted(ids(url)), writer.is_spooling) == (["b", "c"], False)
    assert (caplog.text.count("wait in memory"), caplog.text.count("1 entries of the ledger are lost")) == (1, 1)


def test_neither_an_odd_value_nor_an_unforeseen_error_stops_the_writer(url, monkeypatch):
    failures = [MemoryError()]

    def failing_once(engine):
        if failures:
            raise failures.pop()
        drain(engine)

    monkeypatch.setattr("passgate.ledger.writer.drain", failing_once)
    (writer := Writer(url)).start()
    writer.write(entry("a", tags={"odd": {1}}))
    until(lambda: not failures)
    writer.write(entry("b"))
    writer.close()
    assert not list(spool_of(url).glob("*.jsonl")) and sorted(ids(url)) == ["a", "b"]
