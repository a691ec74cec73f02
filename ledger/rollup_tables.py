"""Internal tables, all derived from `requests` and `attempts` by rollups.py, that keep the pages quick."""

from typing import Any

from sqlalchemy import BigInteger, Column, Float, Index, Integer, String, Table, text

from passgate.ledger.tables import Row, UtcTime, attempts

GRAINS = (1, 6, 24)
"""The hours that a row of `sums` may cover."""
GROUPS = ("route", "model", "key")
KIND = (*GROUPS, "experiment", "verdict", "failure")
"""Each is "" where the ledger has null. A pass that came after a failure has the verdict "rescued"."""
MAX_NAME_LENGTH, MAX_TAG_LENGTH = 120, 500  # Postgres cannot index a long row
_OF_REQUESTS = ("requests", "turns", "tested", "passed", "rescued", "scored", "correct")
COUNTS = (*_OF_REQUESTS, "attempts", "checked", "accepted", "escalations", "costly", "known_usd", "known_joules")
MEASURES = (*COUNTS, "usd", "joules")


def _measures() -> list[Column[Any]]:
    return [Column(name, BigInteger() if name in COUNTS else Float()) for name in MEASURES]


# Triggers put a request here whenever its figures may have changed.
unsummed = Table(
    "unsummed",
    Row.metadata,
    Column("number", BigInteger().with_variant(Integer, "sqlite"), primary_key=True),
    Column("request_id", String, nullable=False, unique=True),
)
# What each attempt has added to `sums`. A request's own counts go with its served attempt, or else its first.
summands = Table(
    "summands",
    Row.metadata,
    Column("request_id", String, primary_key=True),
    Column("number", Integer, primary_key=True),
    Column("started_at", UtcTime),
    Column("hour", Integer),
    *(Column(name, String) for name in KIND),
    *_measures(),
    Index("ix_summands_kind", *KIND, "started_at", "request_id"),
)
sums = Table(
    "sums",
    Row.metadata,
    Column("grain", Integer, primary_key=True),
    Column("hour", Integer, primary_key=True),  # since the epoch
    *(Column(name, String, primary_key=True) for name in GROUPS),
    *_measures(),
)
kinds = Table("kinds", Row.metadata, *(Column(name, String, primary_key=True) for name in KIND))
tagged = Table(
    "tagged",
    Row.metadata,
    Column("request_id", String, primary_key=True),
    Column("tag", String, primary_key=True),  # NAME=VALUE
    Column("started_at", UtcTime),
    Index("ix_tagged_tag", "tag", "started_at", "request_id"),
)
_IS_COPY = text("borrowed_from IS NOT NULL")
Index("ix_attempts_copies", attempts.c.borrowed_from, sqlite_where=_IS_COPY, postgresql_where=_IS_COPY)
