"""A code beside each reason. Rows that are already stored get none, so a large ledger does not delay the start."""

import sqlalchemy as sa
from alembic import op

revision = "6"
down_revision = "5"

TRIGGER = "unsum_requests_on_update"


def upgrade() -> None:
    for table in ("requests", "attempts"):
        op.add_column(table, sa.Column("reason_code", sa.String()))
    op.add_column("requests", sa.Column("stop_code", sa.String()))
    _watch_the_code()


def _watch_the_code() -> None:
    """The rollups depend on the new column, so a change to it must mark its request too."""
    connection = op.get_bind()
    if connection.dialect.name == "sqlite":
        source, drop = f"SELECT sql FROM sqlite_master WHERE name = '{TRIGGER}'", f"DROP TRIGGER {TRIGGER}"
    else:
        source = f"SELECT pg_get_triggerdef(oid) FROM pg_trigger WHERE tgname = '{TRIGGER}'"
        source, drop = f"{source} AND tgrelid = 'requests'::regclass", f"DROP TRIGGER {TRIGGER} ON requests"
    definition: str = connection.exec_driver_sql(source).scalar_one()
    op.execute(drop)
    op.execute(definition.replace(" reason,", " reason, reason_code,", 1))
