"""`passgate log`: lists requests and tasks, or shows one request."""

from collections.abc import Iterable
from typing import Annotated

import typer

from passgate.cli import options, row_format
from passgate.config import load_for_analysis
from passgate.ledger import queries
from passgate.ledger.export import to_json


def log(
    request_id: Annotated[
        str | None, typer.Argument(metavar="[ID]", help="A request's id, or its first characters.")
    ] = None,
    follow: Annotated[bool, typer.Option("--follow", "-f", help="Keep printing new requests.")] = False,
    last: Annotated[int, typer.Option("--last", "-n", min=0, max=10**6, help="How many requests to list.")] = 20,
    tasks: Annotated[bool, typer.Option("--tasks", help="List agents' tasks, each with its total cost.")] = False,
    session: Annotated[str | None, typer.Option(metavar="ID", help="List this session's tasks.")] = None,
    as_json: options.AsJson = False,
    config: options.ConfigFile = None,
    database: options.Database = None,
) -> None:
    """List the latest requests, or show one request in full."""
    engine = queries.open_ledger(load_for_analysis(config, database).database)
    if request_id:
        request, attempts = queries.request_with_attempts(
            engine, row_format.sanitize(request_id).strip().removeprefix("chatcmpl-")
        )
        print(
            to_json({"request": request, "attempts": attempts})
            if as_json
            else row_format.request_detail(request, attempts)
        )
        return
    if follow and (tasks or session):
        raise typer.BadParameter("it follows requests, not tasks", param_hint="--follow")
    rows: Iterable[queries.Record]
    if tasks or session:
        rows, line = (
            queries.tasks(engine, session=session and row_format.sanitize(session), count=last),
            row_format.task_line,
        )
    else:
        rows, line = queries.follow(engine, last) if follow else queries.latest(engine, last), row_format.request_line
    if not (rows or as_json):
        print(f"The ledger has no {'tasks' if tasks or session else 'requests'} to list.")
    for row in rows:
        print(to_json(row) if as_json else line(row), flush=True)
