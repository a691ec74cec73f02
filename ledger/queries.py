"""Reading the ledger."""

import logging
import time
from collections.abc import Iterator, Mapping, Sequence
from datetime import UTC, datetime, timedelta
from typing import Any

from sqlalchemy import Engine, select
from sqlalchemy.exc import SQLAlchemyError

from passgate.ledger.database import LedgerError, connect
from passgate.ledger.spool import drain
from passgate.ledger.tables import TABLES

log = logging.getLogger("passgate")

POLL_SECONDS = 0.25
# A batch is stamped before it commits, so a row can turn up a little behind a later one.
COMMIT_LAG = timedelta(seconds=30)

Record = Mapping[Any, Any]
requests, attempts = TABLES["requests"], TABLES["attempts"]


def open_ledger(url: str) -> Engine:
    """The ledger, with whatever a running or a killed proxy has left in the spool."""
    engine = connect(url, create=False)
    try:
        drain(engine)
    except (OSError, SQLAlchemyError) as error:
        log.warning("the newest rows may be missing: %s", getattr(error, "orig", error))
    return engine


def latest(engine: Engine, count: int) -> Sequence[Record]:
    with engine.connect() as connection:
        newest = select(requests).order_by(requests.c.started_at.desc()).limit(count)
        return connection.execute(newest).mappings().all()[::-1]


def follow(engine: Engine, count: int) -> Iterator[Record]:
    """The latest requests, and then each new one as it is recorded."""
    seen: set[str] | None = None
    since = datetime.now(UTC) - COMMIT_LAG
    while True:
        polled = datetime.now(UTC)
        with engine.connect() as connection:
            recent = select(requests.c.id).where(requests.c.recorded_at >= since)
            ids = list(connection.scalars(recent.order_by(requests.c.recorded_at, requests.c.started_at)))
        if seen is None:
            shown = latest(engine, count)
            ids += [row["id"] for row in shown]
            yield from shown
        else:
            yield from (story(engine, id_)[0] for id_ in ids if id_ not in seen)
        seen, since = set(ids), polled - COMMIT_LAG
        time.sleep(POLL_SECONDS)


def lone_attempts(engine: Engine, meter: str, count: int) -> Sequence[Record]:
    """The latest attempts that had this meter's devices to themselves, the oldest first."""
    recent = select(requests.c.id).order_by(requests.c.started_at.desc()).limit(20 * count)
    wanted = ("model", "prompt_tokens", "cached_tokens", "completion_tokens", "joules")
    query = (
        select(*(attempts.c[name] for name in wanted))
        .where(attempts.c.request_id.in_(recent), attempts.c.meter == meter, attempts.c.energy_method == "measured")
        .where(attempts.c.tokens_source == "reported", attempts.c.completion_tokens >= 0, attempts.c.joules > 0)
        .order_by(attempts.c.started_at.desc())
    )
    with engine.connect() as connection:
        return connection.execute(query.limit(count)).mappings().all()[::-1]


def story(engine: Engine, id_prefix: str) -> tuple[Record, Sequence[Record]]:
    """One request and its attempts."""
    with engine.connect() as connection:
        nearest = select(requests).where(requests.c.id >= id_prefix).order_by(requests.c.id).limit(2)
        found = [row for row in connection.execute(nearest).mappings() if row["id"].startswith(id_prefix)]
        if len(found) != 1:
            raise LedgerError(f'{"several ids begin" if found else "no id begins"} with "{id_prefix}"')
        own = select(attempts).where(attempts.c.request_id == found[0]["id"]).order_by(attempts.c.number)
        return found[0], connection.execute(own).mappings().all()
