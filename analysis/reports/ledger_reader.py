"""Chooses what a report is of, and streams its requests with their attempts."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import groupby
from operator import itemgetter
from typing import Any, Literal, NamedTuple

from sqlalchemy import ColumnElement, Connection, case, func, select

from passgate.config.validation import suggestion
from passgate.ledger.database import LedgerError
from passgate.ledger.tables import TABLES

requests, attempts, arms = (TABLES[name] for name in ("requests", "attempts", "arms"))

BATCH = 500


@dataclass(frozen=True)
class Scope:
    kind: Literal["offline", "bakeoff", "live"]
    experiment: str | None = None
    budgets: Mapping[str, int] = field(default_factory=dict)
    """The most attempts that each offline arm may make."""
    source: tuple[str, str] | None = None
    """The experiment and arm whose failures a bake-off was given."""

    @property
    def offline(self) -> bool:
        return self.kind != "live"

    @property
    def holds(self) -> ColumnElement[bool]:
        """Whether a request is in it."""
        if self.experiment is None:
            return requests.c.policy.is_not(None) & requests.c.run.is_(None)
        return requests.c.experiment == self.experiment

    @property
    def arm(self) -> ColumnElement[str]:
        return requests.c.route if self.experiment is None else func.coalesce(requests.c.arm, requests.c.route)

    @property
    def cluster(self) -> ColumnElement[str]:
        column = requests.c
        return func.coalesce(*(() if self.offline else (column.unit, column.session)), column.task_id, column.id)


class Request(NamedTuple):
    id: str
    arm: str
    cluster: str
    """Requests that share this are not independent: a task's runs, or a session's requests."""
    language: str | None
    verdict: str | None
    correct: bool | None


class Attempt(NamedTuple):
    request_id: str
    model: str
    action: str
    verdict: str | None
    failure: str | None
    correct: bool | None
    tests_passed: int | None
    temperature: float | None
    borrowed_from: str | None
    tokens: int | None
    usd: float | None
    joules: float | None
    seconds: float
    tokens_source: str | None
    price_source: str | None
    energy_method: str | None
    timed_out: int
    code: str | None


def choose(connection: Connection, experiment: str | None, live: bool) -> Scope:
    if live:
        return Scope("live")
    found = select(requests.c.experiment, func.count(requests.c.run)).where(requests.c.experiment.is_not(None))
    found = found.group_by(requests.c.experiment).order_by(func.max(requests.c.started_at), requests.c.experiment)
    runs = {name: count for name, count in connection.execute(found)}  # noqa: C416
    if experiment is None and not runs:
        return Scope("live")
    if experiment is None:
        experiment = list(runs)[-1]
    if experiment not in runs:
        hint = f": {suggestion(experiment, runs)}" if runs else ""
        raise LedgerError(f'the ledger has no requests of an experiment "{experiment}"{hint}')
    if not runs[experiment]:
        return Scope("live", experiment)
    rows = connection.execute(select(arms).where(arms.c.experiment == experiment)).all()
    source = next(((row.source_experiment, row.source_arm) for row in rows if row.source_arm is not None), None)
    return Scope("bakeoff" if source else "offline", experiment, {row.arm: row.most_attempts for row in rows}, source)


def stories(connection: Connection, scope: Scope) -> Iterator[tuple[Request, Sequence[Attempt]]]:
    """Each request, with its attempts up to the first visible pass.

    An ordered join would have the database sort every program's text. Batches by primary key need no sorting.
    """
    column = requests.c
    chosen = select(column.id, scope.arm, scope.cluster, column.language, column.verdict, column.correct)
    chosen = chosen.where(scope.holds)
    if connection.dialect.name != "sqlite":  # Postgres keeps no order of its own, and a seeded bootstrap needs one
        chosen = chosen.order_by(column.started_at, column.id)
    for batch in connection.execute(chosen.execution_options(yield_per=BATCH)).partitions():
        waiting = {row[0]: Request._make(row) for row in batch}
        own = _ATTEMPTS.where(attempts.c.request_id.in_(waiting)).execution_options(yield_per=100)
        for request_id, rows in groupby(connection.execute(own), itemgetter(0)):
            made = [Attempt._make(row) for row in rows]
            passed = next((number for number, attempt in enumerate(made, 1) if attempt.verdict == "passed"), None)
            yield waiting.pop(request_id), made[:passed]
        for request in waiting.values():
            yield request, ()


_COMPUTED: dict[str, Any] = {
    "tokens": attempts.c.prompt_tokens + attempts.c.completion_tokens,
    "timed_out": case((attempts.c.status.in_((408, 504)) | attempts.c.reason.startswith("timed out"), 1), else_=0),
}
_ATTEMPTS = select(*(_COMPUTED[name] if name in _COMPUTED else attempts.c[name] for name in Attempt._fields)).order_by(
    attempts.c.request_id, attempts.c.number
)
