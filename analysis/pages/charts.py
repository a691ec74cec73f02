"""The overview's figures over time."""

from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass

from markupsafe import Markup

from passgate.analysis.pages import totals, words
from passgate.analysis.pages.periods import Period, time_of
from passgate.analysis.pages.totals import Row
from passgate.analysis.reporting import plots, scales
from passgate.analysis.reporting.plots import Point, Series
from passgate.analysis.reporting.scales import Scale
from passgate.analysis.reporting.wording import percent

MOST_SERIES = 5
_COLOURS = ("c0", "c1", "c5", "c6", "c3")
_OUTCOMES: dict[tuple[str, str], Callable[[Row], int]] = {
    ("passed at once", "c2"): lambda row: row["passed"] - row["rescued"],
    ("rescued", "c0"): lambda row: row["rescued"],
    ("failed", "c7"): lambda row: row["tested"] - row["passed"],
    ("not tested", "idle"): lambda row: row["requests"] - row["turns"] - row["tested"],
}


@dataclass(frozen=True)
class Layer:
    name: str
    colour: str
    values: Mapping[int, tuple[float, str]]
    """By step: its height, and its words."""


@dataclass(frozen=True)
class Bars:
    title: str
    layers: Sequence[Layer]
    y: Scale
    floors: Mapping[int, float]
    """The steps that have an unknown part, and the height of the rest."""


def time_scale(period: Period) -> Scale:
    """A step's bar stands between its number and the next."""
    steps = period.steps
    form = "%H:%M" if period.end - period.start <= 24 else "%b %-d" if steps.step < 7 * 24 else "%b %Y"
    places = sorted({0, len(steps) // 2, len(steps)})
    return Scale([(place, f"{time_of(steps.start + place * steps.step):{form}}") for place in places])


def step_names(period: Period) -> list[str]:
    return [f"{time_of(hour):{'%b %-d, %H:%M' if period.steps.step % 24 else '%b %-d'}}" for hour in period.steps]


def rates(period: Period, by_step: Mapping[int, Row]) -> Markup:
    names, series = step_names(period), []
    for name, label, style in (("pass_rate", "pass rate", 2), ("verified_share", "verified", 0)):
        known = [(step, row[name]) for step, row in sorted(by_step.items()) if row[name] is not None]
        points = [Point(step + 0.5, share, f"{names[step]}: {label} {percent(share)}") for step, share in known]
        series.append(Series(label, points, style))
    chart = plots.chart("Pass rate and share verified", series, time_scale(period), scales.shares([0, 1]), "")
    return chart + plots.legend(series)


def outcomes(by_step: Mapping[int, Row]) -> Bars:
    layers = [
        Layer(name, colour, {step: (count(row), f"{count(row):,}") for step, row in by_step.items()})
        for (name, colour), count in _OUTCOMES.items()
    ]
    return _bars("Requests, by outcome", layers, [], is_count=True)


def by_group(rows: Sequence[Row], by: str, ranked: Sequence[str]) -> list[Bars]:
    """The first of the `ranked` groups have a colour each, and the rest share one."""
    places = {name: place for place, name in enumerate(ranked[:MOST_SERIES])}
    members = defaultdict(list)
    for row in rows:
        members[places.get(row[by], MOST_SERIES)].append(row)
    looks = [*zip((name or f"no {by}" for name in ranked), _COLOURS, strict=False), ("others", "idle")]
    series = [(*looks[min(place, len(looks) - 1)], totals.grouped(members[place], "step")) for place in sorted(members)]
    charts = []
    for name, title in (("rescued", "Rescued requests"), ("escalations", "Escalations")):
        layers = [
            Layer(label, colour, {step: (row[name], f"{row[name]:,}") for step, row in steps.items()})
            for label, colour, steps in series
        ]
        charts.append(_bars(f"{title}, by {by}", layers, [], is_count=True))
    for name, title in (("usd", "Dollars"), ("joules", "Joules")):
        layers = [
            Layer(label, colour, {s: (row[f"known_{name}"] or 0, words.cost(row, name)) for s, row in steps.items()})
            for label, colour, steps in series
        ]
        floors = [step for *_, steps in series for step, row in steps.items() if row[f"attempts_without_{name}"]]
        charts.append(_bars(f"{title}, by {by}", layers, floors, is_count=False))
    return charts


def _bars(title: str, layers: Sequence[Layer], floors: Sequence[int], *, is_count: bool) -> Bars:
    drawn = [layer for layer in layers if any(height > 0 for height, _ in layer.values.values())]
    heights: dict[int, float] = defaultdict(float)
    for layer in drawn:
        for step, (height, _) in layer.values.items():
            heights[step] += max(height, 0)
    y = scales.amounts([0, 4 * is_count, *heights.values()])
    return Bars(title, drawn, y, {step: heights[step] for step in floors})
