"""Connections to a Postgres server that replicas share, and that may go away."""

import logging
from typing import Any

import psycopg
from psycopg.abc import Buffer
from psycopg.adapt import Loader
from psycopg.conninfo import make_conninfo
from psycopg.pq import PGconn, Ping
from sqlalchemy import URL, Engine, NullPool, create_engine, event, inspect
from sqlalchemy.exc import DBAPIError

from passgate.ledger import database
from passgate.ledger.database import LedgerError

log = logging.getLogger("passgate")

POOL, POOL_SECONDS = 10, 5
# libpq's parameters, which the URL's query overrides. With them, a host that has vanished is given up in seconds.
DEFAULTS = {
    "application_name": "passgate",
    "client_encoding": "utf8",
    "connect_timeout": "3",
    "tcp_user_timeout": "10000",
    "keepalives_idle": "5",
    "keepalives_interval": "2",
    "keepalives_count": "3",
}
READING = {"timezone": "UTC", "datestyle": "ISO", "lock_timeout": "10s"}  # a report may take as long as it needs
# A replica that freezes in a transaction must not keep its locks from the others.
WRITING = READING | {"statement_timeout": "15s", "idle_in_transaction_session_timeout": "30s"}
MIGRATING = {"lock_timeout": "60s", "idle_in_transaction_session_timeout": "30s"}


class _PlainNumber(Loader):
    """Postgres sums integers to `numeric`, which would come as a Decimal. SQLite's sums are int or float."""

    def load(self, data: Buffer) -> int | float:
        digits = bytes(data)
        return int(digits) if digits.lstrip(b"-").isdigit() else float(digits)


def connect(url: URL, *, create: bool, may_be_away: bool) -> Engine:
    url = url.set(query={**DEFAULTS, **url.query})
    pool = {"pool_size": POOL, "max_overflow": 0, "pool_timeout": POOL_SECONDS, "pool_pre_ping": True}
    engine = _engine(url, WRITING if create else READING, **pool)
    if may_be_away and _is_away(engine):
        log.warning("the ledger at %s does not answer; rows will wait for it", database.name_of(url))
        _migrate_when_back(engine)
    else:
        _migrate(url, create=create)
    return engine


def _engine(url: URL, settings: dict[str, str], **pool: Any) -> Engine:
    engine = create_engine(url, hide_parameters=True, **pool)

    @event.listens_for(engine, "connect")
    def tune(connection: psycopg.Connection[Any], _record: object) -> None:
        connection.execute("; ".join(f"SET {name} = '{value}'" for name, value in settings.items()))
        connection.commit()
        connection.adapters.register_loader("numeric", _PlainNumber)

    return engine


def _is_away(engine: Engine) -> bool:
    """A server that refuses the password or lacks the database is not away: waiting would not mend that."""
    _, arguments = engine.dialect.create_connect_args(engine.url)
    arguments.pop("context", None)
    try:
        return PGconn.ping(make_conninfo(**arguments).encode()) in (Ping.REJECT, Ping.NO_RESPONSE)
    except psycopg.ProgrammingError:  # an unknown parameter, which connecting will name
        return False


def _migrate(url: URL, *, create: bool) -> None:
    with _engine(url, MIGRATING, poolclass=NullPool).begin() as connection:
        database.take_turn(connection, "migrations")  # replicas start at once
        if not create and not inspect(connection).has_table("alembic_version"):
            raise database.missing(url)
        database.migrate(connection)


def _migrate_when_back(engine: Engine) -> None:
    """The engine gives out no connection until then, so that nobody sees an old schema."""
    is_migrated = False

    @event.listens_for(engine, "do_connect")
    def migrate(*_: object) -> None:
        nonlocal is_migrated
        if not is_migrated:
            try:
                _migrate(engine.url, create=True)
            except (LedgerError, DBAPIError) as error:
                raise psycopg.OperationalError(database.cause(error)) from None
            is_migrated = True
