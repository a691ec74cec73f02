"""The sums and indexes behind the pages, and the triggers that say which requests to sum again."""

from typing import Any

import sqlalchemy as sa
from alembic import op

revision = "5"
down_revision = "4"

KIND = ("route", "model", "key", "experiment", "verdict", "failure")
COUNTS = (
    "requests turns tested passed rescued scored correct "
    "attempts checked accepted escalations costly known_usd known_joules"
)
WATCHED = {
    "requests": "id, started_at, route, key, session, task, tags, experiment, verdict, reason, served_attempt, "
    "bounces, correct",
    "attempts": "request_id, number, model, action, verdict, failure, finish_reason, tokens_source, usd, joules, "
    "borrowed_from",
}
# A request's figures also depend on whether its lender is in the ledger, and on its task's earlier bounces.
TOUCHED = {
    "requests": (
        "VALUES ({row}.id)",
        "SELECT DISTINCT request_id FROM attempts WHERE borrowed_from = {row}.id",
        "SELECT id FROM requests WHERE {row}.bounces > 0 AND session = {row}.session AND task = {row}.task"
        " AND verdict = 'passed'",
    ),
    "attempts": ("VALUES ({row}.request_id)",),
}
ROWS = {"INSERT": ("NEW",), "UPDATE": ("OLD", "NEW"), "DELETE": ("OLD",)}


def upgrade() -> None:
    is_sqlite = op.get_bind().dialect.name == "sqlite"
    _create_tables(sa.String() if is_sqlite else sa.String(collation="C"))
    is_copy = sa.text("borrowed_from IS NOT NULL")
    op.create_index("ix_attempts_copies", "attempts", ["borrowed_from"], sqlite_where=is_copy, postgresql_where=is_copy)
    for table in WATCHED:
        for event in ROWS:
            _create_trigger(table, event, is_sqlite)
    if not is_sqlite:  # TRUNCATE fires no row's trigger, and always takes the attempts
        body = "INSERT INTO unsummed (request_id) SELECT DISTINCT request_id FROM summands ON CONFLICT DO NOTHING;"
        _create_with_function("unsum_attempts_on_truncate", "AFTER TRUNCATE ON attempts", body)
    # They are summed in small steps afterwards, the newest first, so that a large ledger does not delay the start.
    op.execute("INSERT INTO unsummed (request_id) SELECT id FROM requests ORDER BY started_at")


def _create_tables(id_type: sa.String) -> None:
    op.create_table(
        "unsummed",
        sa.Column("number", sa.BigInteger().with_variant(sa.Integer, "sqlite"), primary_key=True),
        sa.Column("request_id", id_type, nullable=False, unique=True),
    )
    op.create_table(
        "summands",
        sa.Column("request_id", id_type, primary_key=True),
        sa.Column("number", sa.Integer(), primary_key=True),
        sa.Column("started_at", sa.DateTime(timezone=True)),
        sa.Column("hour", sa.Integer()),
        *(sa.Column(name, sa.String()) for name in KIND),
        *_measures(),
        sqlite_with_rowid=False,
    )
    op.create_index("ix_summands_kind", "summands", [*KIND, "started_at", "request_id"])
    op.create_table(
        "sums",
        *(sa.Column(name, sa.Integer(), primary_key=True) for name in ("grain", "hour")),
        *(sa.Column(name, sa.String(), primary_key=True) for name in KIND[:3]),
        *_measures(),
        sqlite_with_rowid=False,
    )
    op.create_table("kinds", *(sa.Column(name, sa.String(), primary_key=True) for name in KIND))
    op.create_table(
        "tagged",
        sa.Column("request_id", id_type, primary_key=True),
        sa.Column("tag", sa.String(), primary_key=True),
        sa.Column("started_at", sa.DateTime(timezone=True)),
        sqlite_with_rowid=False,
    )
    op.create_index("ix_tagged_tag", "tagged", ["tag", "started_at", "request_id"])


def _measures() -> list[sa.Column[Any]]:
    counts: list[sa.Column[Any]] = [sa.Column(name, sa.BigInteger()) for name in COUNTS.split()]
    return [*counts, sa.Column("usd", sa.Float()), sa.Column("joules", sa.Float())]


def _create_trigger(table: str, event: str, is_sqlite: bool) -> None:
    # In Postgres the update locks the mark, so that nobody can take it before this change can be seen.
    again = "NOTHING" if is_sqlite else "UPDATE SET request_id = excluded.request_id"
    body = "".join(
        f"INSERT INTO unsummed (request_id) {source.format(row=row)} ON CONFLICT (request_id) DO {again}; "
        for row in ROWS[event]
        for source in TOUCHED[table]
    )
    name, columns = f"unsum_{table}_on_{event.lower()}", f" OF {WATCHED[table]}" if event == "UPDATE" else ""
    when = f"AFTER {event}{columns} ON {table} FOR EACH ROW"
    if is_sqlite:
        op.execute(f"CREATE TRIGGER {name} {when} BEGIN {body} END")
    else:
        _create_with_function(name, when, body)


def _create_with_function(name: str, when: str, body: str) -> None:
    header = f"CREATE FUNCTION {name}() RETURNS trigger LANGUAGE plpgsql SET search_path FROM CURRENT"
    op.execute(f"{header} AS $$ BEGIN {body} RETURN NULL; END $$")
    op.execute(f"CREATE TRIGGER {name} {when} EXECUTE FUNCTION {name}()")
