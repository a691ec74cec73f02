"""Policy versions, deployments, and the sessions that replicas share."""

import sqlalchemy as sa
from alembic import op

revision = "3"
down_revision = "2"

ORDERED_BY_BYTES = {
    "requests": ("id", "experiment", "arm"),
    "attempts": ("request_id", "borrowed_from"),
    "settlements": ("request_id",),
    "journal": ("key",),
    "arms": ("arm",),
    "energy": ("meter",),
}


def upgrade() -> None:
    op.add_column("requests", sa.Column("policy_version", sa.String()))
    op.add_column("attempts", sa.Column("deployment", sa.String()))
    op.create_table(
        "sessions",
        sa.Column("key", sa.String(), primary_key=True),
        sa.Column("state", sa.LargeBinary(), nullable=False),
        sa.Column("used_at", sa.DateTime(timezone=True), nullable=False, index=True),
    )
    _add_host_to_energy()
    if op.get_bind().dialect.name == "postgresql":  # as in SQLite, so that a prefix is a range of the index
        for table, columns in ORDERED_BY_BYTES.items():
            for column in columns:
                op.alter_column(table, column, type_=sa.String(collation="C"))


def _add_host_to_energy() -> None:
    """It joins the primary key, which SQLite cannot alter."""
    figures = ("joules", "attempt_joules", "idle_joules", "unexplained_joules", "idle_watts")
    op.rename_table("energy", "energy_without_host")
    op.create_table(
        "energy",
        sa.Column("meter", sa.String()),
        sa.Column("started_at", sa.DateTime(timezone=True)),
        sa.Column("source", sa.String()),
        sa.Column("seconds", sa.Float(), nullable=False),
        sa.Column("unread_seconds", sa.Float(), nullable=False),
        *(sa.Column(name, sa.Float()) for name in figures),
        sa.Column("host", sa.String(), server_default=""),
        sa.PrimaryKeyConstraint("meter", "started_at", "host", name="energy_key"),
    )
    op.execute("INSERT INTO energy SELECT *, '' FROM energy_without_host")
    op.drop_table("energy_without_host")
