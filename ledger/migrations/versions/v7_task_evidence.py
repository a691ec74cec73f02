"""The tests behind a task's verdict, and the attempts that were skipped."""

import sqlalchemy as sa
from alembic import op

revision = "7"
down_revision = "6"


def upgrade() -> None:
    for name in ("set_aside", "fixed", "changed_tests", "skipped"):
        op.add_column("requests", sa.Column(name, sa.JSON(none_as_null=True)))
    op.add_column("requests", sa.Column("fixed_count", sa.Integer()))
