"""Policy versions, deployments, and the sessions that replicas share."""

import sqlalchemy as sa
from alembic import op

revision = "3"
down_revision = "2"


def upgrade() -> None:
    op.add_column("requests", sa.Column("policy_version", sa.String()))
    op.add_column("attempts", sa.Column("deployment", sa.String()))
    op.create_table(
        "sessions",
        sa.Column("key", sa.String(), primary_key=True),
        sa.Column("state", sa.LargeBinary(), nullable=False),
        sa.Column("used_at", sa.DateTime(timezone=True), nullable=False, index=True),
    )
