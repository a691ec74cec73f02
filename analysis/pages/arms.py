"""/ui/arms: an experiment's arms side by side, and whether one of a pair is really ahead."""

import shlex
from collections.abc import Sequence
from dataclasses import dataclass

from markupsafe import Markup
from sqlalchemy import Connection, Engine, case, func, select

from passgate.analysis.number_format import points
from passgate.analysis.pages import arms_csv
from passgate.analysis.pages.arms_jobs import ComparisonKey, Jobs
from passgate.analysis.pages.page_types import CsvDownload, Page, PageError, QueryParams
from passgate.analysis.reports import plots
from passgate.analysis.reports.columns import Row
from passgate.analysis.reports.html_page import with_plots
from passgate.analysis.reports.scales import Scale
from passgate.analysis.reports.sections import sections
from passgate.ledger.tables import arms as arms_table
from passgate.ledger.tables import requests

PARAMETERS = ("experiment", "a", "b")
MAX_LISTED = 500
JOBS = Jobs()


@dataclass(frozen=True)
class Selection:
    experiments: Sequence[str]
    experiment: str
    arms: Sequence[str]
    pair: tuple[str, ...]
    """Empty if there is only one arm."""
    fingerprint: object


def page(engine: Engine, query: QueryParams) -> Page:
    choice = _choose(engine, query)
    found = choice and _figures(engine, choice)
    context: Row = {"choice": choice, "found": found}
    if choice and found:
        every = sections(found["report"])
        wanted = [section for name in arms_csv.TABLES for section in every if section.name == name]
        context["shown"] = with_plots(found["report"], wanted)
        context["gap"] = found["comparison"] and _difference_plot(found["comparison"])
        arms = ["--", *choice.pair] if any(arm.startswith("-") for arm in choice.pair) else choice.pair
        context["command"] = shlex.join(["passgate", "compare", "--experiment", choice.experiment, *arms])
    return Page("arms.html", "Arms", context)


def download(engine: Engine, query: QueryParams) -> CsvDownload:
    if not (choice := _choose(engine, query)):
        return CsvDownload("arms", arms_csv.COLUMNS, [])
    if not (found := _figures(engine, choice)):
        raise PageError("The figures are still being worked out. Try again in a moment.", 503)
    return CsvDownload("arms", arms_csv.COLUMNS, arms_csv.rows(found["report"], found["comparison"]))


def _figures(engine: Engine, choice: Selection) -> Row | None:
    database = engine.url.render_as_string(hide_password=False)
    return JOBS.answer(ComparisonKey(database, choice.experiment, choice.pair), choice.fingerprint)


def _choose(engine: Engine, query: QueryParams) -> Selection | None:
    """What the address asks for. By default, the first two arms of the latest experiment."""
    name = requests.c.experiment
    with engine.connect() as connection:
        latest = select(name).where(name.is_not(None)).group_by(name).order_by(func.max(requests.c.started_at).desc())
        experiments = list(connection.scalars(latest.order_by(name).limit(MAX_LISTED)))
        if not experiments and "experiment" not in query:
            return None
        experiment = query.get("experiment") or experiments[0]
        fingerprints = _arms(connection, experiment)
    if not fingerprints:
        raise PageError(f'The ledger has no experiment "{experiment}".', 404)
    arms = [arm for arm in fingerprints if arm is not None]
    for side in "ab":
        if side in query and query[side] not in arms:
            raise PageError(f'Experiment "{experiment}" has no arm "{query[side]}".', 404)
    spare = (arm for arm in arms if arm not in (query.get("a"), query.get("b")))
    pair = tuple(query.get(side) or next(spare) for side in "ab") if len(arms) > 1 else ()
    return Selection(list(dict.fromkeys([*experiments, experiment])), experiment, arms, pair, fingerprints)


def _arms(connection: Connection, experiment: str) -> dict[str | None, tuple[object, ...]]:
    """In the order that `passgate compare` gives them, each with sums that change when its rows do."""
    r = requests.c
    sums = func.count(), func.count(r.correct), func.count(case((r.correct, 1))), func.count(r.joules)
    grouped = select(r.arm, func.max(r.recorded_at), *sums).where(r.experiment == experiment).group_by(r.arm)
    found = {arm: tuple(fingerprint) for arm, *fingerprint in connection.execute(grouped)}
    ordered = (
        select(arms_table.c.arm).where(arms_table.c.experiment == experiment).order_by(arms_table.c.started_at, "arm")
    )
    return {arm: found[arm] for arm in [*connection.scalars(ordered), *sorted(found, key=str)] if arm in found}


def _difference_plot(pair: Row) -> Markup:
    """The difference and its interval, on an axis that has no difference at its middle."""
    if not pair["ci"]:
        return Markup()
    low, high = pair["ci"]
    reach = next((end for end in (2, 4, 10, 20, 40) if end >= 100 * max(-low, high)), 100)
    ticks = [(step * reach / 200, f"{step * reach // 2:+}" if step else "0") for step in range(-2, 3)]
    line = plots.Estimate("A minus B", pair["difference"], points(pair["difference"]), (low, high))
    what = "Accuracy" if pair["measure"] == "correct" else "Visible passes"
    return plots.estimates(f"{what}, in points: 95% interval {points(low)} to {points(high)}", [line], Scale(ticks))
