"""Agents' tasks."""

import sqlalchemy as sa
from alembic import op

revision = "2"
down_revision = "1"


def upgrade() -> None:
    for name in ("agent", "task", "reported", "mode"):
        op.add_column("requests", sa.Column(name, sa.String()))
    op.add_column("requests", sa.Column("bounces", sa.Integer()))
