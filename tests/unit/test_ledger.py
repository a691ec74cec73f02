import sqlite3
from pathlib import Path

import pytest
from alembic import command
from alembic.autogenerate import compare_metadata
from alembic.config import Config
from alembic.migration import MigrationContext
from sqlalchemy import create_engine

from passgate.ledger import migrations, queries
from passgate.ledger.database import LedgerError, connect, spool_of
from passgate.ledger.spool import Segment, drain
from passgate.ledger.tables import Row
from passgate.ledger.writer import Writer


@pytest.fixture
def url(tmp_path):
    return f"sqlite:///{tmp_path}/ledger.db"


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


def test_a_ledger_of_the_first_release_opens_whole(url):
    config = Config()
    config.set_main_option("script_location", str(Path(migrations.__file__).parent))
    with create_engine(url).begin() as connection:
        config.attributes["connection"] = connection
        command.upgrade(config, "1")
        connection.exec_driver_sql(
            "INSERT INTO requests (id, started_at, recorded_at, route, attempts, seconds, usd, prompt)"
            " VALUES ('old', '2026-01-01 00:00:00', '2026-01-01 00:00:00', 'r', 1, 2.5, 0.25, 'add')"
        )
    segment = Segment(spool_of(url))
    segment.append(entry("spooled"))
    segment.close()
    assert ids(url) == ["old", "spooled"]
    old = queries.story(queries.open_ledger(url), "old")[0]
    assert (old["usd"], old["prompt"], old["bounces"]) == (0.25, "add", None)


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


def test_rows_wait_while_the_database_is_locked(url, tmp_path, monkeypatch):
    monkeypatch.setattr("passgate.ledger.database.BUSY_SECONDS", 0.01)
    writer = Writer(url)
    writer.start()
    blocker = sqlite3.connect(tmp_path / "ledger.db")
    blocker.execute("BEGIN EXCLUSIVE")
    writer.write(entry("a"))
    writer.close()
    assert blocker.execute("SELECT count(*) FROM requests").fetchone() == (0,)
    blocker.close()
    assert ids(url) == ["a"]


def test_reading_does_not_create_a_ledger(url, tmp_path):
    with pytest.raises(LedgerError, match="there is no ledger"):
        queries.open_ledger(url)
    assert list(tmp_path.iterdir()) == []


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


def test_rows_wait_in_memory_while_the_disk_is_full(url, monkeypatch):
    def full(*_):
        raise OSError("No space left on device")

    writer = Writer(url)
    writer.start()
    with monkeypatch.context() as patch:
        patch.setattr(Segment, "append", full)
        writer.write(entry("a"))
    writer.close()
    assert ids(url) == ["a"]
