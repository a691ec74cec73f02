"""Requests, pass rate, tokens, dollars and joules, by group. The database does the summing."""

import json
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from datetime import datetime
from itertools import product
from typing import Any

from sqlalchemy import ColumnElement, Engine, Select, String, and_, case, cast, distinct, func, select

from passgate.ledger.queries import is_paid_here
from passgate.ledger.tables import attempts, energy, requests
from passgate.metering.energy.tariff import JOULES_PER_KWH

GROUPS = ("route", "model", "key", "tag", "day", "session", "agent", "reason_code")
FIGURES = ("prompt_tokens", "cached_tokens", "completion_tokens", "tokens", "usd", "joules", "gross_joules")
PER_PASSED = ("requests", "tokens", "usd", "joules")

Row = dict[str, Any]


@dataclass(frozen=True, kw_only=True)
class Selection:
    since: datetime | None = None
    until: datetime | None = None
    route: str | None = None
    only_tested: bool = False

    def during(self, column: ColumnElement[Any]) -> Iterator[ColumnElement[bool]]:
        if self.since:
            yield column >= self.since
        if self.until:
            yield column < self.until


@dataclass(frozen=True)
class CostReport:
    groups: list[Row]
    total: Row
    meters: list[Row]
    """Where each meter's energy went over the same time, whatever else was selected."""


def cost_report(engine: Engine, by: Sequence[str], selection: Selection, grid_intensity: float | None) -> CostReport:
    """`by` holds names from GROUPS, or `tag:NAME`. By model, each attempt counts for the model that made it."""
    sums: dict[tuple[str | None, ...], Counter[str]] = defaultdict(Counter)
    with engine.connect() as connection:
        for row in connection.execute(_query(by, selection)).mappings():
            counts = {name: value or 0 for name, value in row.items() if not name.startswith("by_")}
            for key in product(*(_keys(group, row[f"by_{index}"]) for index, group in enumerate(by))):
                sums[key].update(counts)
        whole = connection.execute(_query((), selection)).mappings().one()
        meters = [dict(row) for row in connection.execute(_meters(selection)).mappings()]
    ordered = sorted(sums, key=lambda key: [(part is None, part) for part in key])
    groups = [dict(zip(by, key, strict=True)) | _figures(sums[key], grid_intensity) for key in ordered]
    return CostReport(groups, _figures({name: value or 0 for name, value in whole.items()}, grid_intensity), meters)


def _query(by: Sequence[str], selection: Selection) -> Select[Any]:
    tested = requests.c.verdict.in_(("passed", "failed"))
    passed = and_(requests.c.verdict == "passed", attempts.c.verdict == "passed")
    costly = and_(attempts.c.number.is_not(None), attempts.c.tokens_source.is_distinct_from("refused"))
    values: dict[str, Any] = {name: attempts.c[name] for name in FIGURES if name != "tokens"}
    values["tokens"] = attempts.c.prompt_tokens + attempts.c.completion_tokens
    paid = is_paid_here()
    costly, values = and_(costly, paid), {name: case((paid, value)) for name, value in values.items()}
    columns = {
        "requests": func.count(distinct(requests.c.id)),
        "tested": func.count(distinct(case((tested, requests.c.id)))),
        "passed": func.count(distinct(case((passed, requests.c.id)))),  # raced attempts may pass together
        "attempts": func.count(attempts.c.number),
        "costly": _count(costly),
        "estimated_tokens": _count(attempts.c.tokens_source == "estimated"),
        "electricity_only": _count(attempts.c.price_source == "electricity"),
        **{method: _count(attempts.c.energy_method == method) for method in ("measured", "shared", "estimated")},
        **{f"sum_{name}": func.sum(value) for name, value in values.items()},
        **{f"known_{name}": _count(and_(costly, value.is_not(None))) for name, value in values.items()},
    }
    keys = [_group_column(group).label(f"by_{index}") for index, group in enumerate(by)]
    wanted = [*selection.during(requests.c.started_at), *([tested] if selection.only_tested else [])]
    if selection.route is not None:
        wanted.append(requests.c.route == selection.route)
    labelled = (column.label(name) for name, column in columns.items())
    return select(*keys, *labelled).select_from(requests.outerjoin(attempts)).where(*wanted).group_by(*keys)


def _count(condition: ColumnElement[bool]) -> ColumnElement[int]:
    return func.count(case((condition, 1)))


def _group_column(group: str) -> ColumnElement[Any]:
    if group == "day":
        return cast(func.date(requests.c.started_at), String)
    if group == "model":
        return attempts.c.model
    return cast(requests.c.tags, String) if group.startswith("tag") else requests.c[group]


def _keys(group: str, value: str | None) -> Sequence[str | None]:
    """By `tag`, a request counts once under each of its tags."""
    if not group.startswith("tag"):
        return [value]
    tags = json.loads(value or "{}")
    if group == "tag":
        return [f"{name}={tag}" for name, tag in tags.items()] or [None]
    return [tags.get(group.removeprefix("tag:"))]


def _figures(sums: Mapping[str, Any], grid_intensity: float | None) -> Row:
    row: Row = {name: sums[name] for name in ("requests", "attempts", "tested", "passed")}
    row["pass_rate"] = sums["passed"] / sums["tested"] if sums["tested"] else None
    for name in FIGURES:
        # Refused calls are known to cost no tokens and no dollars, but nobody measured their energy.
        known = sums[f"sum_{name}"] if sums[f"known_{name}"] or not (sums["costly"] or "joules" in name) else None
        row[name] = known if sums[f"known_{name}"] == sums["costly"] else None
        if name in ("tokens", "usd", "joules", "gross_joules"):
            row[f"known_{name}"] = known
    per_passed = list(PER_PASSED)
    if grid_intensity is not None:
        for prefix in ("", "known_"):
            gross = row[f"{prefix}gross_joules"]
            row[f"{prefix}co2e_grams"] = None if gross is None else gross / JOULES_PER_KWH * grid_intensity
        per_passed.append("co2e_grams")
    for name in per_passed:
        row[f"{name}_per_passed"] = row[name] / row["passed"] if row["passed"] and row[name] is not None else None
    row["electricity_only"] = sums["electricity_only"] > 0
    row["attempts_with_estimated_tokens"] = sums["estimated_tokens"]
    return row | {f"attempts_with_{method}_joules": sums[method] for method in ("measured", "shared", "estimated")}


def _meters(selection: Selection) -> Select[Any]:
    names = ("seconds", "unread_seconds", "joules", "attempt_joules", "idle_joules", "unexplained_joules")
    sums = (func.sum(energy.c[name]).label(name) for name in names)
    grouped = select(energy.c.meter, *sums).where(*selection.during(energy.c.started_at)).group_by(energy.c.meter)
    return grouped.order_by(energy.c.meter)
