"""Brings the sums up to the moment before a page reads them."""

import time
from contextlib import suppress

from sqlalchemy import Engine, func, select
from sqlalchemy.exc import OperationalError

from passgate.analysis.pages.page_types import Problem
from passgate.ledger import rollups
from passgate.ledger.rollup_tables import unsummed

PATIENCE_SECONDS = 3
PAUSE_SECONDS = 0.05  # in which other writers get their turn


def catch_up(engine: Engine) -> int:
    """Returns how many requests are still left out, as after the upgrade of a large ledger."""
    deadline = time.monotonic() + PATIENCE_SECONDS
    with suppress(OperationalError):  # a ledger that another program has locked can still be read
        while time.monotonic() < deadline:
            if not rollups.step(engine):
                return 0
            time.sleep(PAUSE_SECONDS)
    with engine.connect() as connection:
        return connection.scalar(select(func.count()).select_from(unsummed)) or 0


def require_whole(engine: Engine) -> None:
    """A download has no place for a note."""
    if behind := catch_up(engine):
        raise Problem(f"{behind:,} requests are still being counted. Try again in a minute.", 503)
