"""Brings later truth into the ledger."""

from typing import Literal

from sqlalchemy import Engine, select, tuple_, update

from passgate.ledger.spool import drain
from passgate.ledger.tables import TABLES

requests, attempts = TABLES["requests"], TABLES["attempts"]


def set_correct(engine: Engine, by: Literal["id", "session"], value: str, correct: bool) -> int:
    """Mark the requests and their served attempts, and return how many requests there were."""
    drain(engine)  # the client may have had its reply only a moment ago
    chosen = requests.c[by] == value
    served = select(requests.c.id, requests.c.served_attempt).where(chosen)
    with engine.begin() as connection:
        is_served = tuple_(attempts.c.request_id, attempts.c.number).in_(served)
        connection.execute(update(attempts).where(is_served).values(correct=correct))
        return connection.execute(update(requests).where(chosen).values(correct=correct)).rowcount
