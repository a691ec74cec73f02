"""Sessions in a SQLite ledger."""

import pytest
from sqlalchemy.exc import OperationalError

from passgate.ledger import sessions
from passgate.ledger.database import connect
from passgate.ledger.retention import Eraser
from passgate.verify.task import session_stores
from passgate.verify.task.session_stores import for_ledger, for_this_process
from tests.sandbox.jobs import until

pytestmark = pytest.mark.anyio


@pytest.fixture
def engine(tmp_path):
    engine = connect(f"sqlite:///{tmp_path}/passgate.db", create=True)
    yield engine
    engine.dispose()


@pytest.fixture
async def store(engine, monkeypatch):
    monkeypatch.setattr(session_stores, "CACHE_BYTES", 10)
    monkeypatch.setattr(session_stores, "PAUSE_SECONDS", 0.01)
    store = for_ledger(engine)
    yield store
    await store.close()


async def test_what_memory_has_no_room_for_is_read_back_and_closing_saves_the_rest(store, engine):
    for number in range(20):
        await store.put({str(number): b"x" * (number + 1)})
    await until(lambda: sessions.read(engine, "19"))
    assert [len(await store.get(str(number))) for number in range(20)] == list(range(1, 21))
    await store.put({"0": b"last"})
    await store.close()
    assert sessions.read(engine, "0") == b"last"


async def test_a_state_that_cannot_be_written_is_served_and_is_written_later(store, engine, monkeypatch, caplog):
    def full(*_, **__):
        raise OperationalError("", None, Exception("database or disk is full"))

    with monkeypatch.context() as patch:
        patch.setattr(sessions, "write", full)
        await store.put({"task": b"more than the cache holds"})
        await until(lambda: "disk is full" in caplog.text)
        assert await store.get("task") == b"more than the cache holds"
    await until(lambda: sessions.read(engine, "task"))


async def test_processes_with_secrets_of_their_own_neither_read_nor_overwrite_each_other(store):
    first, second = for_this_process(store), for_this_process(store)
    await first.put({"task": b"1"})
    assert await second.get("task") is None
    await second.put({"task": b"2"})
    assert [await each.get("task") for each in (first, second, store)] == [b"1", b"2", None]


async def test_retention_erases_sessions(store, engine, tmp_path):
    await store.put({"task": b"zqmark"})
    await store.close()
    assert sum(Eraser(engine, 1e-12).sweep()) == 1
    assert not any(b"zqmark" in path.read_bytes() for path in tmp_path.glob("passgate.db*") if path.is_file())
