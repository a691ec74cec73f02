"""/ui/request?id=…: one request, attempt by attempt."""

from collections.abc import Sequence

from sqlalchemy import Engine, select

from passgate.analysis.pages import differences
from passgate.analysis.pages.frame import Page, Problem, Query, Sheet
from passgate.ledger import queries
from passgate.ledger.database import LedgerError
from passgate.ledger.queries import Record, attempts, requests

NEIGHBOURS = 10


def page(engine: Engine, query: Query) -> Page:
    request, made = _find(engine, query)
    changes, last = {}, None
    for attempt in made:
        if attempt["code"] is not None:
            if last:
                changes[attempt["number"]] = last["number"], differences.lines(last["code"], attempt["code"])
            last = attempt
    has_text = request["prompt"] or any(attempt["code"] or attempt["reply"] for attempt in made)
    context = {"request": request, "attempts": made, "changes": changes, "has_text": has_text}
    return Page("story.html", f"Request {request['id']}", context | {"task": _task(engine, request)})


def sheet(engine: Engine, query: Query) -> Sheet:
    return Sheet("attempts", attempts.columns.keys(), _find(engine, query)[1])


def _find(engine: Engine, query: Query) -> tuple[Record, Sequence[Record]]:
    if "id" not in query:
        raise Problem('This page needs the "id" of a request.')
    with engine.connect() as connection:
        if request := connection.execute(select(requests).where(requests.c.id == query["id"])).mappings().first():
            own = select(attempts).where(attempts.c.request_id == request["id"]).order_by(attempts.c.number)
            return request, connection.execute(own).mappings().all()
    try:
        return queries.story(engine, query["id"])  # by its first letters, as `passgate log` prints it
    except LedgerError as error:
        raise Problem(f"There is no such request: {error}.", 404) from None


def _task(engine: Engine, request: Record) -> Sequence[Record]:
    """The requests of its task that are nearest to it, itself among them."""
    if request["task"] is None or request["session"] is None:
        return []
    r = requests.c
    own = select(r.id, r.started_at, r.verdict, r.model, r.bounces, r.usd, r.known_usd).limit(NEIGHBOURS)
    own = own.where(r.session == request["session"], r.task == request["task"], r.id != request["id"])
    earlier = own.where(r.started_at <= request["started_at"]).order_by(r.started_at.desc())
    later = own.where(r.started_at > request["started_at"]).order_by(r.started_at)
    with engine.connect() as connection:
        before, after = (connection.execute(side).mappings().all() for side in (earlier, later))
    return [*before[::-1], request, *after]
