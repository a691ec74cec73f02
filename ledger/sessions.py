"""Agents' sessions, where replicas share them."""

from collections.abc import Mapping
from datetime import UTC, datetime, timedelta

from sqlalchemy import Engine, delete, select
from sqlalchemy.dialects.postgresql import insert

from passgate.ledger.tables import TABLES

LIFETIME = timedelta(days=1)

sessions = TABLES["sessions"]


def read(engine: Engine, key: str) -> bytes | None:
    with engine.connect() as connection:
        state: bytes | None = connection.scalar(select(sessions.c.state).where(sessions.c.key == key))
    return state


def write(engine: Engine, states: Mapping[str, bytes]) -> None:
    now = datetime.now(UTC)
    rows = [{"key": key, "state": states[key], "used_at": now} for key in sorted(states)]  # one order, so no deadlock
    upsert = insert(sessions)
    expired = select(sessions.c.key).where(sessions.c.used_at < now - LIFETIME).with_for_update(skip_locked=True)
    with engine.begin() as connection:
        changes = {"state": upsert.excluded.state, "used_at": upsert.excluded.used_at}
        connection.execute(upsert.on_conflict_do_update(index_elements=["key"], set_=changes), rows)
        connection.execute(delete(sessions).where(sessions.c.key.in_(expired.limit(100))))
