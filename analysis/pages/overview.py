"""/ui: what the gate did and what that cost, over a period."""

from dataclasses import dataclass

from sqlalchemy import Engine

from passgate.analysis.pages import charts, periods, rollup_refresh, totals
from passgate.analysis.pages.page_types import CsvDownload, Page, QueryParams
from passgate.analysis.pages.periods import Period, time_of
from passgate.analysis.pages.totals import Row
from passgate.ledger.rollup_tables import GROUPS

PARAMETERS = ("period", "since", "until", "by", *GROUPS)
MAX_GROUPS = 20
_COLUMNS = (
    "since until route model key requests turns tested verified_share passed pass_rate rescued escalations attempts "
    "attempt_pass_rate scored correct usd known_usd attempts_without_usd joules known_joules attempts_without_joules"
)


@dataclass(frozen=True)
class _Figures:
    is_ledger_empty: bool
    period: Period
    by: str
    total: Row
    groups: dict[str, dict[str, Row]]
    """By route, model and key, the busiest first."""
    timed: list[Row]
    """Sums for each step and each group of the kind `by`."""


def page(engine: Engine, query: QueryParams) -> Page:
    behind = rollup_refresh.refresh(engine)
    found = _read(engine, query)
    period, by_step = found.period, totals.grouped(found.timed, "step")
    context = vars(found) | {
        "behind": behind,
        "periods": periods.NAMES,
        "since": time_of(period.start),
        "until": time_of(period.end),
        "filters": {name: query[name] for name in GROUPS if name in query},
        "x": charts.time_scale(period),
        "steps": charts.step_names(period),
        "by_step": by_step,
        "outcomes": charts.outcomes(by_step),
        "step_hours": period.steps.step,
        "split": charts.by_group(period, found.timed, found.by),
        "max_groups": MAX_GROUPS,
    }
    return Page("overview.html", "Overview", context)


def download(engine: Engine, query: QueryParams) -> CsvDownload:
    rollup_refresh.require_current(engine)
    found = _read(engine, query)
    period, by = found.period, found.by
    whole = {"since": time_of(period.start), "until": time_of(period.end)} | {name: query.get(name) for name in GROUPS}

    def during(step: int) -> Row:
        start = period.steps[step]
        return {"since": time_of(start), "until": time_of(min(start + period.steps.step, period.end))}

    rows = [{**whole, "by": "total", **found.total}]
    for group in GROUPS:
        rows += [{**whole, "by": group, group: name, **row} for name, row in found.groups[group].items()]
    for step, row in sorted(totals.grouped(found.timed, "step").items()):
        rows.append({**whole, "by": "time", **during(step), **row})
    for row in sorted(found.timed, key=lambda row: (row["step"], row[by])):
        rows.append({**whole, "by": f"time and {by}", **during(row["step"]), by: row[by], **totals.figures([row])})
    return CsvDownload("overview", ["by", *_COLUMNS.split()], rows)


def _read(engine: Engine, query: QueryParams) -> _Figures:
    by = query.choice("by", GROUPS, "route")
    with engine.connect() as connection:
        extent = totals.extent(connection)
        period = periods.choose_period(query, extent)
        cells = totals.read(connection, period, query, *GROUPS)
        timed = totals.read(connection, period, query, "step", by)
    groups = {
        group: dict(sorted(totals.grouped(cells, group).items(), key=lambda item: (-item[1]["attempts"], item[0])))
        for group in GROUPS
    }
    return _Figures(extent is None, period, by, totals.figures(cells), groups, timed)
