"""The first tables."""

import sqlalchemy as sa
from alembic import op

revision = "1"
down_revision = None


def upgrade() -> None:
    op.create_table(
        "requests",
        sa.Column("id", sa.String(), nullable=False),
        sa.Column("started_at", sa.DateTime(timezone=True), nullable=False),
        sa.Column("route", sa.String(), nullable=False),
        sa.Column("policy", sa.String()),
        sa.Column("key", sa.String()),
        sa.Column("session", sa.String()),
        sa.Column("tags", sa.JSON()),
        sa.Column("experiment", sa.String()),
        sa.Column("arm", sa.String()),
        sa.Column("run", sa.Integer()),
        sa.Column("task_id", sa.String()),
        sa.Column("test_source", sa.String()),
        sa.Column("verdict", sa.String()),
        sa.Column("reason", sa.String()),
        sa.Column("model", sa.String()),
        sa.Column("attempts", sa.Integer(), nullable=False),
        sa.Column("prompt_tokens", sa.BigInteger()),
        sa.Column("cached_tokens", sa.BigInteger()),
        sa.Column("completion_tokens", sa.BigInteger()),
        sa.Column("usd", sa.Float()),
        sa.Column("joules", sa.Float()),
        sa.Column("seconds", sa.Float(), nullable=False),
        sa.Column("correct", sa.Boolean()),
        sa.Column("known_usd", sa.Float()),
        sa.Column("known_joules", sa.Float()),
        sa.Column("path", sa.String()),
        sa.Column("language", sa.String()),
        sa.Column("tests_left_out", sa.Integer()),
        sa.Column("served_attempt", sa.Integer()),
        sa.Column("stopped_because", sa.String()),
        sa.Column("recorded_at", sa.DateTime(timezone=True), nullable=False),
        sa.Column("prompt", sa.String()),
        sa.PrimaryKeyConstraint("id"),
    )
    op.create_index("ix_requests_recorded_at", "requests", ["recorded_at"])
    op.create_index("ix_requests_started_at", "requests", ["started_at"])
    op.create_table(
        "attempts",
        sa.Column("request_id", sa.String(), nullable=False),
        sa.Column("number", sa.Integer(), nullable=False),
        sa.Column("model", sa.String(), nullable=False),
        sa.Column("action", sa.String(), nullable=False),
        sa.Column("verdict", sa.String()),
        sa.Column("failure", sa.String()),
        sa.Column("prompt_tokens", sa.BigInteger()),
        sa.Column("cached_tokens", sa.BigInteger()),
        sa.Column("completion_tokens", sa.BigInteger()),
        sa.Column("usd", sa.Float()),
        sa.Column("joules", sa.Float()),
        sa.Column("seconds", sa.Float(), nullable=False),
        sa.Column("correct", sa.Boolean()),
        sa.Column("started_at", sa.DateTime(timezone=True), nullable=False),
        sa.Column("reason", sa.String()),
        sa.Column("flags", sa.JSON()),
        sa.Column("status", sa.Integer()),
        sa.Column("finish_reason", sa.String()),
        sa.Column("temperature", sa.Float()),
        sa.Column("max_tokens", sa.Integer()),
        sa.Column("tokens_source", sa.String()),
        sa.Column("gross_joules", sa.Float()),
        sa.Column("energy_method", sa.String()),
        sa.Column("energy_source", sa.String()),
        sa.Column("tests_passed", sa.Integer()),
        sa.Column("tests_total", sa.Integer()),
        sa.Column("results", sa.JSON()),
        sa.Column("feedback", sa.String()),
        sa.Column("reply", sa.String()),
        sa.Column("code", sa.String()),
        sa.ForeignKeyConstraint(
            ["request_id"],
            ["requests.id"],
        ),
        sa.PrimaryKeyConstraint("request_id", "number"),
    )
