"""/ui/request?id=…: one request, attempt by attempt."""

from collections.abc import Iterator, Sequence
from itertools import groupby

from sqlalchemy import Connection, Engine, select

from passgate.analysis.pages import attempt_diff, explanations, request_list
from passgate.analysis.pages.page_types import Page, Problem, Query, Sheet
from passgate.ledger import queries
from passgate.ledger.database import LedgerError
from passgate.ledger.queries import Record
from passgate.ledger.tables import attempts, requests

PARAMETERS = ("id",)
NEIGHBOURS, MOST_CASES = 2, 50


def page(engine: Engine, query: Query) -> Page:
    request, made = _find(engine, query)
    with engine.connect() as connection:
        task = _task(connection, request)
        place = next((place for place, row in enumerate(task) if row["id"] == request["id"]), 0)
        outline = list(_outline(task, place))
        trails = request_list.trails(connection, [row["id"] for row in outline if not isinstance(row, int)])
        last = _last_tested(connection, request) if place else None
    changes = {}
    for attempt in made:
        if attempt["code"] is not None:
            if last:
                changes[attempt["number"]] = last, attempt_diff.lines(last["code"], attempt["code"])
            last = attempt
    context = {
        "request": request,
        "attempts": made,
        "account": list(explanations.account(request, made, sum(row["bounces"] or 0 for row in task[:place]))),
        "changes": changes,
        "has_text": request["prompt"] or any(attempt["code"] or attempt["reply"] for attempt in made),
        "task": task,
        "outline": outline,
        "trails": trails,
        "actions": explanations.ACTIONS,
        "flags": explanations.FLAGS,
        "most_cases": MOST_CASES,
    }
    return Page("story.html", f"Request {request['id']}", context)


def sheet(engine: Engine, query: Query) -> Sheet:
    return Sheet("attempts", attempts.columns.keys(), _find(engine, query)[1])


def _find(engine: Engine, query: Query) -> tuple[Record, Sequence[Record]]:
    if "id" not in query:
        raise Problem('This page needs the "id" of a request.')
    try:
        return queries.story(engine, query["id"])
    except LedgerError as error:
        raise Problem(f"There is no such request: {error}.", 404) from None


def _task(connection: Connection, request: Record) -> Sequence[Record]:
    if request["task"] is None or request["session"] is None:
        return []
    own = select(*request_list.COLUMNS).where(
        requests.c.session == request["session"], requests.c.task == request["task"]
    )
    return connection.execute(own.order_by(requests.c.started_at, requests.c.id)).mappings().all()


def _outline(task: Sequence[Record], here: int) -> Iterator[Record | int]:
    """An agent may take a hundred turns between two claims. A run of those is given as its length."""

    def is_telling(place: int) -> bool:
        is_tested = task[place]["bounces"] or task[place]["verdict"] in ("passed", "failed")
        return is_tested or abs(place - here) <= NEIGHBOURS or place in (0, len(task) - 1)

    for are_telling, places in groupby(range(len(task)), is_telling):
        run = [task[place] for place in places]
        yield from run if are_telling or len(run) == 1 else [len(run)]


def _last_tested(connection: Connection, request: Record) -> Record | None:
    """A claim is mended over the requests that follow it, so the one before lies in an earlier request."""
    r, a = requests.c, attempts.c
    earlier = r.session == request["session"], r.task == request["task"], r.started_at < request["started_at"]
    tested = select(a.request_id, a.number, a.code).join(requests).where(*earlier, a.code.is_not(None))
    return connection.execute(tested.order_by(r.started_at.desc(), a.number.desc()).limit(1)).mappings().first()
