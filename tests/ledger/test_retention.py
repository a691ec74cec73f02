"""Erasing old text, on both databases."""

import asyncio
import json
import random
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import pytest
from sqlalchemy import select

from passgate.cli.options import load_config
from passgate.ledger import retention_schedule
from passgate.ledger.database import connect
from passgate.ledger.retention import BATCH, Eraser
from passgate.ledger.spool import store
from passgate.ledger.tables import TABLES
from passgate.services import Services
from tests.e2e.privacy.traces import around, on_disk

DAY = 86_400


def entry(id, days, text):
    when = time.time() - days * DAY
    common = {"started_at": when, "seconds": 1.5, "usd": 0.25, "verdict": "failed", "reason": f"got {text[:40]}"}
    common["reason_code"] = "compile"
    request = {"id": id, "route": "r", "attempts": 1, "served_attempt": 1, "recorded_at": when, "prompt": text}
    attempt = {"request_id": id, "number": 1, "model": "m", "action": "first", "failure": "compile", "tests_total": 2}
    request["stopped_because"] = text[:40]
    texts = {"reply": text, "code": text, "feedback": text, "results": [{"id": f"{text}\0"}]}
    return {"requests": [common | request], "attempts": [common | attempt | texts]}


def fill(engine, entries):
    with engine.begin() as connection:
        store(connection, entries)


def rows(engine, name):
    with engine.connect() as connection:
        return [
            dict(row) for row in connection.execute(select(TABLES[name]).order_by(*TABLES[name].primary_key)).mappings()
        ]


@pytest.fixture
def engine(database):
    yield (opened := connect(database, create=True))
    opened.dispose()


def test_replicas_erase_old_text_and_nothing_else(engine):
    old = [entry(f"old{n}", 31, "MARK") for n in range(2 * BATCH + 7)]
    for each in old:  # as one drain stores them
        each["requests"][0]["recorded_at"] = old[0]["requests"][0]["recorded_at"]
    fill(engine, [*old, entry("young", 29, "kept")])
    before = {name: rows(engine, name) for name in ("requests", "attempts")}
    with ThreadPoolExecutor(3) as replicas:
        steps = [n for each in replicas.map(lambda _: list(Eraser(engine, 30).sweep()), range(3)) for n in each]
    assert max(steps) <= 2 * BATCH
    gone = {
        "requests": ["prompt", "reason", "stopped_because", "set_aside", "fixed", "changed_tests"],
        "attempts": ["reply", "code", "feedback", "results", "reason"],
    }
    for name, (*aged, young) in before.items():
        erased = dict.fromkeys(gone[name]) | ({"stop_code": "other"} if name == "requests" else {})
        assert rows(engine, name) == [*(row | erased for row in aged), young]
    assert sum(Eraser(engine, 30).sweep()) == 0


def test_a_row_from_before_reason_codes_keeps_the_code_that_figures_depend_on(engine):
    old = entry("old", 31, "MARK")
    old["requests"][0] |= {"reason": "the reply holds no edit", "reason_code": None}
    fill(engine, [old])
    list(Eraser(engine, 30).sweep())
    assert [(row["reason_code"], row["reason"]) for row in rows(engine, "requests")] == [("no_edit", None)]


def test_a_journal_keeps_its_dollars_and_its_younger_calls(engine):
    arm = {"experiment": "e", "arm": "a", "started_at": time.time() - 9 * DAY, "most_attempts": 1}
    calls = [{"started_at": time.time() - days * DAY, "body": "a\0b"} for days in (9, 1)]
    journal = [{"experiment": "e", "key": f"k{n}", "usd": 0.5, "call": call} for n, call in enumerate(calls)]
    fill(engine, [{"arms": [arm], "journal": journal}])
    assert sum(Eraser(engine, 7).sweep()) == 1
    assert rows(engine, "journal") == [journal[0] | {"call": None}, journal[1]]


@pytest.mark.anyio
async def test_a_config_that_still_serves_a_request_no_longer_erases(tmp_path, monkeypatch):
    sweeps = []

    class Noting(Eraser):
        def sweep(self):
            sweeps.append(self._age.days)
            return super().sweep()

    async def until_swept(days, times):
        while sweeps.count(days) < times:  # noqa: ASYNC110
            await asyncio.sleep(0.01)

    def config(days):
        settings = {"models": {"m": {"base_url": "http://127.0.0.1:9/v1"}}, "privacy": {"retention_days": days}}
        (file := tmp_path / "passgate.yaml").write_text(json.dumps(settings))
        return load_config(file, None, f"sqlite:///{tmp_path}/passgate.db")

    monkeypatch.setattr(retention_schedule, "Eraser", Noting)
    monkeypatch.setattr(retention_schedule, "MAX_PAUSE_SECONDS", 0.01)
    async with (old := Services(config(1))).running(), asyncio.timeout(60):
        await until_swept(1, 2)
        async with old.successor(config(30)).running():
            sweeps.clear()
            await until_swept(30, 3)
            assert set(sweeps) == {30}


@pytest.mark.slow
def test_nothing_stays_in_sqlites_file(tmp_path):
    """Rows come of age a few at a time, so that those still to go are moved between pages meanwhile."""
    chance, engine = random.Random(1), connect(f"sqlite:///{tmp_path}/passgate.db", create=True)
    sizes = [chance.choice((1, 3, 10, 30, 100, 3000)) for _ in range(600)]
    fill(engine, [entry(f"{chance.random()}", 61 - n / 10, "MARK " * size) for n, size in enumerate(sizes)])
    fill(engine, [entry("young", 0, "kept text")])
    for days in (50, 40, 30, 20, 10, 0.5):
        assert "MARK" in on_disk(tmp_path)
        list(Eraser(engine, days).sweep())
    left = on_disk(tmp_path)
    engine.dispose()
    assert (around("MARK", left), "kept text" in left) == ([], True)


def test_a_long_reader_only_puts_off_emptying_the_wal(tmp_path):
    engine = connect(f"sqlite:///{tmp_path}/passgate.db", create=True)
    fill(engine, [entry("old", 2, "MARK")])
    eraser = Eraser(engine, 1)
    with closing(engine.raw_connection()) as reader:
        reader.execute("BEGIN")
        reader.execute("SELECT * FROM requests").fetchall()
        assert sum(eraser.sweep()) == 2
        assert "MARK" in on_disk(tmp_path)
    assert sum(eraser.sweep()) == 0
    assert "MARK" not in on_disk(tmp_path)
    engine.dispose()
