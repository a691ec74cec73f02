"""Opens the database and brings its schema up to date."""

import fcntl
from pathlib import Path
from typing import Any

from alembic import command
from alembic.config import Config
from alembic.util import CommandError
from sqlalchemy import URL, Engine, create_engine, event, inspect, make_url
from sqlalchemy.exc import ArgumentError, DBAPIError

BUSY_SECONDS = 10


class LedgerError(Exception):
    """The ledger cannot be opened, or lacks what was asked for."""


def file_of(url: str | URL) -> Path:
    try:
        url = make_url(url)
    except (ArgumentError, ValueError):
        raise LedgerError("the database should be a URL such as sqlite:///passgate.db") from None
    if url.get_backend_name() != "sqlite" or url.database in (None, "", ":memory:"):
        raise LedgerError("this version keeps its ledger in a SQLite file, such as sqlite:///passgate.db")
    return Path(str(url.database)).absolute()


def own_files(url: str | URL) -> list[Path]:
    """They may lie in a repository, and are no part of it."""
    return [file_of(url)]


def spool_of(url: str | URL) -> Path:
    file = file_of(url)
    return file.with_name(f"{file.name}-spool")


def connect(url: str, *, create: bool) -> Engine:
    file = file_of(url)
    if not create and not file.exists():
        raise LedgerError(f"there is no ledger at {file}; name the right one with --config or --database")
    engine = create_engine(URL.create("sqlite", database=str(file)), connect_args={"timeout": BUSY_SECONDS})
    event.listen(engine, "connect", _tune)
    try:
        spool_of(url).mkdir(parents=True, exist_ok=True, mode=0o700)
        if not file.exists():
            file.touch(mode=0o600)  # it holds prompts
        with (spool_of(url) / "migration.lock").open("a") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)  # two processes may start at once
            _migrate(engine)
    except (OSError, DBAPIError) as error:
        raise LedgerError(f"cannot open the ledger at {file}: {getattr(error, 'orig', error)}") from error
    except CommandError as error:
        raise LedgerError(f"the ledger at {file} was written by a newer passgate ({error})") from error
    return engine


def _tune(connection: Any, _record: object) -> None:
    connection.execute("PRAGMA journal_mode=WAL")  # an analyst's long query must not block the writer


def _migrate(engine: Engine) -> None:
    config = Config()
    config.set_main_option("script_location", str(Path(__file__).with_name("migrations")).replace("%", "%%"))
    with engine.begin() as connection:
        names = inspect(connection).get_table_names()
        if "requests" in names and "alembic_version" not in names:
            raise LedgerError(f"{engine.url.database} has a table `requests` that is not passgate's")
        # The sqlite3 module opens no transaction for DDL, and half a migration must never be kept.
        connection.exec_driver_sql("BEGIN")
        config.attributes["connection"] = connection
        command.upgrade(config, "head")
