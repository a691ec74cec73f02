"""Agents' sessions, which outlive a restart here, and which replicas share."""

from collections.abc import Mapping
from datetime import UTC, datetime, timedelta

from sqlalchemy import Engine, delete, select

from passgate.ledger.database import insert
from passgate.ledger.tables import sessions

LIFETIME = timedelta(days=1)


def read(engine: Engine, key: str) -> bytes | None:
    with engine.connect() as connection:
        state: bytes | None = connection.scalar(select(sessions.c.state).where(sessions.c.key == key))
    return state


def write(engine: Engine, states: Mapping[str, tuple[bytes, float]], *, only_if_newer: bool = False) -> None:
    """Each state comes with its time. One that is late does not replace what another replica has written since."""
    rows = [
        {"key": key, "state": state, "used_at": datetime.fromtimestamp(at, UTC)}
        for key, (state, at) in sorted(states.items())  # one order, so no deadlock
    ]
    upsert = insert(engine, sessions)
    changes = {"state": upsert.excluded.state, "used_at": upsert.excluded.used_at}
    is_newer = sessions.c.used_at < upsert.excluded.used_at if only_if_newer else None
    expired = select(sessions.c.key).where(sessions.c.used_at < datetime.now(UTC) - LIFETIME).limit(100)
    with engine.begin() as connection:
        connection.execute(upsert.on_conflict_do_update(index_elements=["key"], set_=changes, where=is_newer), rows)
        connection.execute(delete(sessions).where(sessions.c.key.in_(expired.with_for_update(skip_locked=True))))
