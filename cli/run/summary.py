"""Prints the verdicts and the cost of a run when the agent has ended."""

import shlex
import sys
from collections.abc import Collection, Mapping, Sequence
from datetime import datetime
from typing import Any

from sqlalchemy import select

from passgate.analysis.number_format import partial_total, plural
from passgate.cli import row_format
from passgate.ledger import queries
from passgate.ledger.database import without_password
from passgate.ledger.export import to_json
from passgate.ledger.tables import attempts, requests

_FIGURES = ("prompt_tokens", "completion_tokens", "usd", "joules")


def print_status(line: str) -> None:
    """On stderr, so that the agent's output can be piped on."""
    print(f"passgate: {row_format.sanitize(line)}", file=sys.stderr, flush=True)


def show(
    database: str, sessions: Sequence[str], since: datetime, warnings: Sequence[str], status: int, *, as_json: bool
) -> None:
    engine = queries.open_ledger(database)
    rows = [row for session in sessions for row in queries.tasks(engine, since=since, session=session)]
    tasks = sorted((row for row in rows if row["task"] is not None), key=lambda task: task["started_at"])
    in_this_run = requests.c.session.in_(sessions) & (requests.c.started_at >= since)
    methods = select(attempts.c.tokens_source, attempts.c.energy_method).join(requests).where(in_this_run)
    with engine.connect() as connection:
        calls = connection.execute(methods).mappings().all()
    estimated = {column for call in calls for column, method in call.items() if method == "estimated"}
    total = {"attempts": len(calls), **total_of(rows)}
    database = without_password(database)
    for line in warnings:
        print_status(line)
    if not rows:
        print_status("no request reached a model through the proxy, so nothing was tested or metered")
    elif not tasks:
        print_status("no request was part of a task, so the repository was not tested")
    if as_json:
        print(to_json({"exit_status": status, "tasks": tasks, **total, "database": database}))
    elif rows:
        for task in tasks:
            print_status(row_format.task_line(task))
        print_status(total_line(total, estimated))
        print_status(f"for each request: passgate log --database {shlex.quote(database)}")


def total_of(rows: Sequence[Mapping[Any, Any]]) -> dict[str, Any]:
    """Side requests included. A sum with an unknown part is null, and so is one of nothing: we may have been missed."""
    total: dict[str, Any] = {"requests": sum(row["requests"] for row in rows)}
    for name in _FIGURES:
        figures = [row[name] for row in rows]
        total[name] = sum(figures) if figures and None not in figures else None
    for name in ("usd", "joules"):
        known = [row[f"known_{name}"] if row[name] is None else row[name] for row in rows]
        total[f"known_{name}"] = sum(filter(None, known)) or total[name]
    return total


def total_line(total: Mapping[str, Any], estimated: Collection[str] = ()) -> str:
    """`estimated` names the columns of `attempts` that say so."""
    parts = [plural(total["requests"], "request")]
    if total["prompt_tokens"] is not None and total["completion_tokens"] is not None:
        about = "about " if "tokens_source" in estimated else ""
        parts.append(f"{about}{total['prompt_tokens']}+{total['completion_tokens']} tokens")
    joules = "about {:,.0f} J" if "energy_method" in estimated else "{:,.0f} J"
    parts.append(partial_total(total, "usd", "${:.6f}".format, "cost unknown"))
    parts.append(partial_total(total, "joules", joules.format, "energy unknown"))
    return f"in all: {', '.join(parts)}"
