"""/ui/requests: the newest requests that match the filters, a page at a time."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import get_args

from sqlalchemy import Connection, Engine, select

from passgate.analysis.pages import finding, freshness, periods
from passgate.analysis.pages.finding import Filters
from passgate.analysis.pages.frame import Page, Problem, Query, Sheet
from passgate.checks import Failure
from passgate.ledger.queries import Record, attempts, requests
from passgate.ledger.sum_tables import GROUPS, KIND, LONGEST_NAME, LONGEST_TAG, kinds

PAGE, BATCH, MOST_SUGGESTIONS = 50, 1000, 200
CHOICES = {"verdict": ("passed", "failed", "unverified", "none"), "failure": get_args(Failure)}
_COLUMNS = [column for column in requests.columns if column.name != "prompt"]  # it is long, and is not shown


def page(engine: Engine, query: Query) -> Page:
    filters, behind = _filters(query), freshness.catch_up(engine)
    with engine.connect() as connection:
        ids = finding.newest(connection, filters, _cursor(connection, query), PAGE + 1)
        outline = select(*(attempts.c[name] for name in ("request_id", "number", "verdict", "failure")))
        made = defaultdict(list)
        for row in connection.execute(outline.where(attempts.c.request_id.in_(ids)).order_by(attempts.c.number)):
            made[row.request_id].append(row)
        names = {name: select(kinds.c[name]).distinct().order_by(kinds.c[name]) for name in (*GROUPS, "experiment")}
        context = {
            "rows": _rows(connection, ids[:PAGE]),
            "made": made,
            "older": ids[PAGE - 1] if len(ids) > PAGE else None,
            "suggested": {name: connection.scalars(each.limit(MOST_SUGGESTIONS)).all() for name, each in names.items()},
        }
    times = {"since": filters.since, "until": filters.until}
    return Page("listing.html", "Requests", context | {"behind": behind, "choices": CHOICES, "times": times})


def sheet(engine: Engine, query: Query) -> Sheet:
    """Every request that matches, on whichever page."""
    filters = _filters(query)
    freshness.require_whole(engine)
    return Sheet("requests", [column.name for column in _COLUMNS], _every(engine, filters))


def _filters(query: Query) -> Filters:
    for name, choices in CHOICES.items():
        query.choice(name, choices)
    kind = {name: query[name][:LONGEST_NAME] for name in KIND if name in query}
    if kind.get("verdict") == "none":
        kind["verdict"] = ""
    if "=" not in query.get("tag", "="):
        raise Problem(f'"tag" should be a name and a value, such as team=search, not "{query["tag"]}".')
    since, until = periods.moment(query, "since"), periods.moment(query, "until")
    tag = query.get("tag", "")[:LONGEST_TAG] or None
    return Filters(kind=kind, session=query.get("session"), tag=tag, since=since, until=until)


def _cursor(connection: Connection, query: Query) -> str | None:
    if "before" not in query:
        return None
    started_at = connection.scalar(select(requests.c.started_at).where(requests.c.id == query["before"]))
    if started_at is None:
        raise Problem(f'"before" should be the id of a request, and none has the id "{query["before"]}".')
    until = periods.moment(query, "until")
    return None if until and started_at >= until else query["before"]


def _rows(connection: Connection, ids: Sequence[str]) -> list[Record]:
    found = {row["id"]: row for row in connection.execute(select(*_COLUMNS).where(requests.c.id.in_(ids))).mappings()}
    return [found[id_] for id_ in ids if id_ in found]


def _every(engine: Engine, filters: Filters) -> Iterator[Record]:
    before = None
    while True:
        with engine.connect() as connection:
            ids = finding.newest(connection, filters, before, BATCH)
            rows = _rows(connection, ids)
        yield from rows
        if len(ids) < BATCH:
            return
        before = ids[-1]
