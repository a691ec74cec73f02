"""Which requests an analysis is of: one experiment, or live traffic."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Literal

from sqlalchemy import ColumnElement, Connection, func, select

from passgate.config.validation import suggestion
from passgate.ledger.database import LedgerError
from passgate.ledger.tables import arms, requests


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
    def condition(self) -> ColumnElement[bool]:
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


def choose_scope(connection: Connection, experiment: str | None, live: bool) -> Scope:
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
