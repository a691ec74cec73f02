"""Brings later truth into the ledger."""

import time
from typing import Literal

from sqlalchemy import ColumnElement, Engine, select, tuple_, update

from passgate.ledger.database import advisory_lock
from passgate.ledger.inserts import clean_text
from passgate.ledger.spool import drain
from passgate.ledger.tables import attempts, requests

REPLICA_LAG_SECONDS = 0.3


def set_correct(engine: Engine, by: Literal["id", "session"], value: str, correct: bool, key: str | None = None) -> int:
    """Mark the requests and their served attempts, and return how many requests there were."""
    drain(engine)  # the client may have had its reply only a moment ago
    chosen = requests.c[by] == clean_text(value)
    if key is not None:
        chosen &= requests.c.key == key
    if engine.dialect.name != "sqlite" and (by == "session" or not _exists(engine, chosen)):
        time.sleep(REPLICA_LAG_SECONDS)  # and from another replica, whose spool is its own
    served = select(requests.c.id, requests.c.served_attempt).where(chosen)
    with engine.begin() as connection:
        advisory_lock(connection, "rows")
        is_served = tuple_(attempts.c.request_id, attempts.c.number).in_(served)
        connection.execute(update(attempts).where(is_served).values(correct=correct))
        return connection.execute(update(requests).where(chosen).values(correct=correct)).rowcount


def _exists(engine: Engine, chosen: ColumnElement[bool]) -> bool:
    with engine.connect() as connection:
        return connection.scalar(select(requests.c.id).where(chosen)) is not None
