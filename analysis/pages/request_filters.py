"""The newest requests that match some filters, found without reading those that do not.

A kind is one combination of route, model, key, experiment, verdict and failure, and has its own range of an index.
Any mix of those filters is some set of kinds, whose ranges are merged.
"""

import heapq
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from datetime import datetime
from itertools import groupby, islice
from typing import Any

from sqlalchemy import ColumnElement, Connection, FromClause, Select, bindparam, func, select, tuple_

from passgate.ledger.rollup_tables import KIND, kinds, summands, tagged
from passgate.ledger.tables import requests

FEW_TAGGED, CHUNK = 2000, 20


@dataclass(frozen=True, kw_only=True)
class Filters:
    kind: Mapping[str, Sequence[str]]
    """By column of `kinds`, the values that it may have."""
    session: str | None
    tag: str | None
    since: datetime | None
    until: datetime | None

    @property
    def needs_rollups(self) -> bool:
        return bool(self.kind or self.tag)


def newest(connection: Connection, filters: Filters, before: str | None, count: int) -> Sequence[str]:
    """Their ids. `before` is the id that the last page ended with."""
    source: FromClause = requests
    if filters.session is None:
        if filters.tag and (not filters.kind or _is_rare(connection, filters.tag)):
            source = tagged
        elif filters.kind:
            merged = heapq.merge(*_index_ranges(connection, filters, before), reverse=True)
            return [id_ for (_, id_), _ in islice(groupby(merged), count)]
    query = _ordered(source, filters, before)
    if filters.session is not None:
        query = query.where(requests.c.session == filters.session)
    if filters.kind:
        # `|| ''` keeps the planner on the request's own rows, and off the index of kinds.
        matches = ((summands.c[name] + "").in_(values) for name, values in filters.kind.items())
        query = query.where(select(summands).where(summands.c.request_id == _id_of(source), *matches).exists())
    return connection.scalars(query.limit(count)).all()


def _id_of(source: FromClause) -> ColumnElement[Any]:
    return source.c["id" if source is requests else "request_id"]


def _ordered(source: FromClause, filters: Filters, before: ColumnElement[str] | str | None) -> Select[Any]:
    id_, started_at = _id_of(source), source.c.started_at
    query = select(id_).order_by(started_at.desc(), id_.desc())
    if before is not None:
        last = requests.alias()
        then = select(last.c.started_at).where(last.c.id == before).scalar_subquery()
        query = query.where(started_at <= then, tuple_(started_at, id_) < tuple_(then, before))
    elif filters.until:  # a second upper bound might be the one that the index is given
        query = query.where(started_at < filters.until)
    if filters.since:
        query = query.where(started_at >= filters.since)
    if filters.tag:
        is_tag = tagged.c.tag == filters.tag
        has_tag = select(tagged).where(is_tag, tagged.c.request_id == id_).exists()
        query = query.where(is_tag if source is tagged else has_tag)
    return query


def _is_rare(connection: Connection, tag: str) -> bool:
    some = select(tagged.c.tag).where(tagged.c.tag == tag).limit(FEW_TAGGED).subquery()
    return connection.scalar(select(func.count()).select_from(some)) != FEW_TAGGED


def _index_ranges(connection: Connection, filters: Filters, before: str | None) -> list[Iterator[tuple[datetime, str]]]:
    head = _ordered(summands, filters, before).where(*(summands.c[name] == kinds.c[name] for name in KIND))
    heads = select(requests.c.started_at, requests.c.id, kinds).select_from(kinds)
    heads = heads.outerjoin(requests, requests.c.id == head.limit(1).correlate(kinds).scalar_subquery())
    heads = heads.where(*(kinds.c[name].in_(values) for name, values in filters.kind.items()))
    more = _ordered(summands, filters, bindparam("last")).where(*(summands.c[name] == bindparam(name) for name in KIND))
    chunk = more.with_only_columns(summands.c.request_id, summands.c.started_at).limit(CHUNK)

    def scan(started_at: datetime, id_: str, *kind: str) -> Iterator[tuple[datetime, str]]:
        yield started_at, id_
        while rows := connection.execute(chunk, dict(zip(KIND, kind, strict=True), last=id_)).all():
            for id_, started_at in rows:
                yield started_at, id_

    return [scan(*row) for row in connection.execute(heads).all() if row.id is not None]
