"""The running sums and the list's indexes, held to plain readings of `requests` and `attempts`."""

import csv
import io
import random
import sqlite3
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from pathlib import Path

import pytest
from alembic import command
from alembic.config import Config
from sqlalchemy import NullPool, create_engine, delete, inspect, select, update

from passgate.analysis.cost import Selection, cost_report
from passgate.analysis.pages import overview, request_filters, request_list
from passgate.analysis.pages.page_types import QueryParams
from passgate.analysis.pages.site import Site
from passgate.ledger import migrations, rollups
from passgate.ledger.database import connect, file_of, parse
from passgate.ledger.inserts import store
from passgate.ledger.outcomes import set_correct
from passgate.ledger.tables import TABLES, attempts, requests
from passgate.ledger.writer import Writer
from tests.analysis.pages.seeding import FAIL, PASS, entry, save, week
from tests.support.postgres import ask
from tests.support.proxy import until

SEEDS = range(2)
NOON = 1_772_452_800
FILTERS = {
    "route": ["a", "b"],
    "model": ["small", "big"],
    "key": ["k"],
    "verdict": ["passed", "rescued", "failed", "none"],
    "failure": ["compile", "wrong_answer"],
    "session": ["s"],
    "tag": ["team=x", "team=y"],
    "experiment": ["e"],
    "since": ["2026-03-02T13:00:00+00:00"],
    "until": ["2026-03-05T00:00:00+00:00"],
}


def any_entry(rng, number):
    def attempt():
        verdict = rng.choice([FAIL, FAIL | {"failure": "compile"}, {"verdict": "unverified"}, {}])
        return verdict | {
            "model": rng.choice(["small", "big"]),
            "action": rng.choice(["first", "escalate"]),
            "usd": rng.choice([None, 0, rng.random()]) if number % 2 else rng.random(),
            "joules": rng.choice([None, 100 * rng.random()]),
            "tokens_source": rng.choice(["reported", "reported", "refused"]),
            "finish_reason": rng.choice(["stop", "tool_calls"]),
            "borrowed_from": rng.choice([None, None, f"r{rng.randrange(80)}"]),
            "price_source": "electricity",
        }

    made = [attempt() for _ in range(rng.randrange(4))]
    if made and rng.random() < 0.5:
        for passing in made[-rng.choice([1, 1, 2]) :]:  # in a race, several may
            passing |= PASS | {"failure": None}
    return entry(
        f"r{number}",
        NOON + 3600 * rng.choice([0, 0, 0.9999999, 1, 30, 300]),
        *made,
        route="ab"[number % 2],
        key=rng.choice([None, "k"]),
        experiment=rng.choice([None, "e"]),
        tags=rng.choice([None, {"team": "x"}, {"team": "y", "z": "1"}]),
        **rng.choice([{}, {"session": "s", "task": rng.choice("tuvwxyz"), "bounces": rng.choice([0, 0, 1])}]),
    )


def live_through(rng, engine):
    """Rows arrive out of order and more than once, and are revised, with the summing done at any point between."""
    entries = [any_entry(rng, number) for number in range(60)]
    for _ in range(25):
        id_ = f"r{rng.randrange(60)}"
        late = {"id": id_, "request": {"verdict": "failed"}, "attempt": FAIL}
        settled = {"request_id": id_, "number": 1, "joules": rng.random(), "usd": rng.random()}
        with engine.begin() as connection:
            store(connection, [*rng.sample(entries, 5), rng.choice([{"verdicts": [late]}, {"settlements": [settled]}])])
            other = f"r{rng.randrange(60)}"
            if rng.random() < 0.2:
                connection.execute(delete(attempts).where(attempts.c.request_id == other))
                connection.execute(delete(requests).where(requests.c.id == other))
            else:
                connection.execute(update(requests).where(requests.c.id == other).values(key="moved"))
            known = connection.scalars(select(requests.c.id).order_by(requests.c.id)).all()
        set_correct(engine, "id", rng.choice(known), rng.random() < 0.5)
        if rng.random() < 0.6:
            rollups.step(engine)


def plainly(engine):
    with engine.connect() as connection:
        rows = {row["id"]: {**row, "made": []} for row in connection.execute(select(requests)).mappings()}
        for attempt in connection.execute(select(attempts).order_by(attempts.c.number)).mappings():
            rows[attempt["request_id"]]["made"].append(attempt)
    return sorted(rows.values(), key=lambda row: (row["started_at"], row["id"]), reverse=True)


def is_rescued(row, rows):
    earlier = [r for r in rows if row["task"] and r["task"] == row["task"] and r["started_at"] <= row["started_at"]]
    has_failed = any(a["verdict"] == "failed" for a in row["made"]) or any(r["bounces"] for r in earlier)
    return row["verdict"] == "passed" and has_failed


def matches(row, rows, wanted):
    own = {name: [row[name]] for name in ("route", "key", "session", "experiment")}
    own["verdict"] = [row["verdict"] or "none", is_rescued(row, rows) and "rescued"]
    own["tag"] = [f"{k}={v}" for k, v in (row["tags"] or {}).items()]
    of_attempt = {name: wanted[name] for name in ("model", "failure") if name in wanted}
    return (
        all(wanted[name] in values for name, values in own.items() if name in wanted)
        and wanted.get("since", "0") <= row["started_at"].isoformat() < wanted.get("until", "9")
        and (not of_attempt or any(of_attempt.items() <= dict(a).items() for a in row["made"]))
    )


def sheet(engine, by, **query):
    return [row for row in overview.download(engine, QueryParams({"period": "all"} | query)).rows if row["by"] == by]


@pytest.mark.parametrize("seed", SEEDS)
@pytest.mark.slow
def test_whatever_befalls_the_rows_the_pages_agree_with_a_plain_reading(database, seed, monkeypatch):
    rng, engine = random.Random(seed), connect(database, create=True)
    for module, name, value in ((rollups, "BATCH", 30), (request_list, "BATCH", 3), (request_filters, "CHUNK", 2)):
        monkeypatch.setattr(module, name, value)
    live_through(rng, engine)
    rows = plainly(engine)

    costs = ["attempts", "usd", "known_usd", "joules", "known_joules"]
    for by in ("route", "key", "model"):
        names = costs if by == "model" else [*costs, "requests", "tested", "passed", "pass_rate"]
        report = cost_report(engine, [by], Selection(), None)
        expected = {row[by] or "": pytest.approx([row[n] for n in names], abs=1e-5) for row in report.groups}
        assert {row[by]: [row[name] for name in names] for row in sheet(engine, by)} == expected
    for query in ({}, {"since": "2026-03-02T13:00", "until": "2026-03-04"}, {"since": "2026-03-02T12:00"}):
        for step in sheet(engine, "time", **query):
            within = [row for row in rows if step["since"] <= row["started_at"] < step["until"]]
            untested = [row for row in within if row["verdict"] in (None, "unverified") and row["made"]]
            assert [step[name] for name in ("requests", "rescued", "escalations", "turns", "scored", "correct")] == [
                len(within),
                sum(is_rescued(row, rows) for row in within),
                sum(a["action"] == "escalate" for row in within for a in row["made"]),
                sum(row["made"][-1]["finish_reason"] == "tool_calls" for row in untested),
                sum(row["correct"] is not None for row in within),
                sum(row["correct"] is True for row in within),
            ]
    assert sum(step["requests"] for step in sheet(engine, "time")) == len(rows) > 30

    rescued = [row["id"] for row in request_list.download(engine, QueryParams({"verdict": "rescued"})).rows]
    assert rescued == [row["id"] for row in rows if is_rescued(row, rows)]
    for _ in range(30):
        monkeypatch.setattr(request_filters, "FEW_TAGGED", rng.choice([1, 1000]))
        wanted = {name: rng.choice(FILTERS[name]) for name in rng.sample(list(FILTERS), rng.randrange(4))}
        found = [row["id"] for row in request_list.download(engine, QueryParams(wanted)).rows]
        assert found == [row["id"] for row in rows if matches(row, rows, wanted)], wanted
    engine.dispose()


def test_replicas_that_store_and_sum_the_same_rows_at_once_count_each_once(database):
    entries, engines = week(100), [connect(database, create=True) for _ in range(3)]

    def replica(engine):
        for start in range(0, len(entries), 13):
            with engine.begin() as connection:
                store(connection, entries[start : start + 13])
            rollups.step(engine)
        engine.dispose()

    with ThreadPoolExecutor() as threads:
        list(threads.map(replica, engines))
    assert ask(database, "SELECT sum(requests) FROM sums GROUP BY grain") == [(len(entries),)] * 3


def test_an_older_ledger_is_summed_by_the_writer_and_new_requests_do_not_wait_behind_it(database, monkeypatch):
    monkeypatch.setattr(rollups, "BATCH", 2)
    config = Config()
    config.set_main_option("script_location", str(Path(migrations.__file__).parent))
    with create_engine(parse(database)).begin() as connection:
        config.attributes["connection"] = connection
        command.upgrade(config, "4")
        later = [
            (table, column)
            for table in ("requests", "attempts")
            for column in TABLES[table].c
            if column.name not in {each["name"] for each in inspect(connection).get_columns(table)}
        ]
        for table, column in later:  # only meanwhile, since `store` writes every present column
            kind = column.type.compile(connection.dialect)
            connection.exec_driver_sql(f"ALTER TABLE {table} ADD COLUMN {column.name} {kind}")
        store(connection, [entry(f"old{number}", NOON + number, FAIL, PASS) for number in range(7)])
        for table, column in later:
            connection.exec_driver_sql(f"ALTER TABLE {table} DROP COLUMN {column.name}")
    engine = connect(save(database, [entry("new", time.time())]), create=False)
    rollups.step(engine)
    engine.dispose()
    assert set(ask(database, "SELECT request_id FROM summands")) == {("new",), ("old6",)}
    writer = Writer(database)
    writer.start()
    until(lambda: ask(database, "SELECT sum(rescued) FROM sums WHERE grain = 24") == [(7,)])
    writer.close()


def test_a_ledger_that_is_emptied_at_one_stroke_shows_as_empty(database):
    site = Site(save(database, week(3)))
    assert "Pass rate" in site.answer("", {}).body
    emptying = ["DELETE FROM attempts", "DELETE FROM requests"] if file_of(database) else ["TRUNCATE requests CASCADE"]
    with create_engine(parse(database), poolclass=NullPool).begin() as connection:
        for statement in emptying:
            connection.exec_driver_sql(statement)
    assert "No requests yet" in site.answer("", {}).body
    site.close()


def test_a_page_of_a_locked_ledger_says_that_it_is_not_whole(tmp_path, monkeypatch):
    monkeypatch.setattr("passgate.ledger.database.BUSY_SECONDS", 0)
    site = Site(save(f"sqlite:///{tmp_path}/passgate.db", week(3)))
    with closing(sqlite3.connect(tmp_path / "passgate.db")) as other:
        other.execute("BEGIN IMMEDIATE")
        assert "7 requests are still being counted" in site.answer("", {}).body
        assert site.answer("", {"format": "csv"}).status == 503
        assert site.answer("requests", {"format": "csv"}).body.count("\n") == 8  # it reads no sums
    assert "still being counted" not in site.answer("", {}).body


def test_a_download_longer_than_a_batch_has_one_heading_and_every_row(tmp_path):
    url = f"sqlite:///{tmp_path}/passgate.db"
    with connect(url, create=True).begin() as connection:
        store(connection, [entry(f"r{number}", time.time(), route="=cmd()") for number in range(2100)])
    answer = Site(url).answer("requests", {"format": "csv"})
    parts = [answer.body, *answer.rest]
    rows = list(csv.DictReader(io.StringIO("".join(parts))))
    assert (len(parts), len({row["id"] for row in rows}), len(rows)) == (2, 2100, 2100)
    assert {row["route"] for row in rows} == {"'=cmd()"}
