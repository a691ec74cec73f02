"""The overview's figures over time."""

from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from math import ceil

from markupsafe import Markup

from passgate.analysis.number_format import cost, percent
from passgate.analysis.pages import totals
from passgate.analysis.pages.periods import Period, time_of
from passgate.analysis.pages.totals import Row
from passgate.analysis.reports import plots, scales
from passgate.analysis.reports.plots import Point, Series
from passgate.analysis.reports.scales import Scale

MAX_TICKS = 4
_STYLES = (0, 1, 2, 3, 5, 4)
_BARS = {"rescued": "Rescued requests", "escalations": "Escalations", "usd": "Dollars", "joules": "Joules"}
_WEIGHTS = ("requests", "attempts", *_BARS)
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


@dataclass(frozen=True)
class _Group:
    name: str
    style: int | None
    steps: Mapping[int, Row]

    @property
    def colour(self) -> str:
        return "idle" if self.style is None else f"c{self.style}"


def time_scale(period: Period) -> Scale:
    """A step's bar stands between its number and the next. A date stands at its own midnight."""
    steps = period.steps
    end = steps[-1] + steps.step
    min_hours = ceil((end - steps.start) / MAX_TICKS)
    apart = next((hours for hours in (1, 3, 6, 12) if hours >= min_hours), ceil(min_hours / 24) * 24)
    hours = range(steps.start + -steps.start % min(apart, 24), end + 1, apart)
    date = "%b %-d" if apart < 90 * 24 else "%b %Y"
    ticks = [((hour - steps.start) / steps.step, f"{time_of(hour):{'%H:%M' if hour % 24 else date}}") for hour in hours]
    return Scale([(0, ""), *ticks, (len(steps), "")])


def step_names(period: Period) -> list[str]:
    steps = period.steps
    form = "%b %-d" + ", %Y" * (period.end - period.start > 365 * 24) + ", %H:%M" * any(hour % 24 for hour in steps)
    return [f"{time_of(hour):{form}}" for hour in steps]


def outcomes(by_step: Mapping[int, Row]) -> Bars:
    layers = [
        Layer(name, colour, {step: (count(row), f"{count(row):,}") for step, row in by_step.items()})
        for (name, colour), count in _OUTCOMES.items()
    ]
    return _bars("Requests, by outcome", layers, [], is_count=True)


def by_group(period: Period, rows: Sequence[Row], by: str) -> list[Markup | Bars]:
    """A chart for each of the overview's figures, with the same colour for a group in all of them."""
    groups = _groups(rows, by)
    # A model's reply is served mostly when it passes, so its rate is of its attempts.
    rate = ("attempt_pass_rate", "Attempts passed") if by == "model" else ("pass_rate", "Pass rate")
    charts: list[Markup | Bars] = [
        _lines(f"{title}, by {by}", name, period, groups) for name, title in (("verified_share", "Verified"), rate)
    ]
    for name, title in _BARS.items():
        is_count = name not in ("usd", "joules")
        layers = [
            Layer(group.name, group.colour, {step: _bar(row, name, is_count) for step, row in group.steps.items()})
            for group in groups
        ]
        floors = [step for group in groups for step, row in group.steps.items() if row[name] is None and row["costly"]]
        charts.append(_bars(f"{title}, by {by}", layers, floors, is_count=is_count))
    return charts


def _groups(rows: Sequence[Row], by: str) -> list[_Group]:
    """Those with the largest share of any figure have a colour each, so that a quiet, costly one is not lost."""
    own = defaultdict(list)
    for row in rows:
        own[row[by]].append(row)
    whole = {name: total for name in _WEIGHTS if (total := sum(row[name] for row in rows)) > 0}

    def weight(group: str) -> float:
        return float(max(sum(row[name] for row in own[group]) / total for name, total in whole.items()))

    ranked = sorted(own, key=lambda group: (-weight(group), group))
    groups = [
        _Group(name or f"no {by}", style, totals.grouped(own[name], "step"))
        for name, style in zip(ranked, _STYLES, strict=False)
    ]
    others = [row for name in ranked[len(groups) :] for row in own[name]]
    return [*groups, _Group("others", None, totals.grouped(others, "step"))]


def _lines(title: str, name: str, period: Period, groups: Sequence[_Group]) -> Markup | Bars:
    names, series = step_names(period), []
    for group in groups:
        known = [(step, row[name]) for step, row in sorted(group.steps.items()) if row[name] is not None]
        points = [Point(step + 0.5, share, f"{names[step]}, {group.name}: {percent(share)}") for step, share in known]
        if len(points) > (group.style is None):  # a line with no marks needs two points
            series.append(Series(group.name, points, group.style))
    if not series:
        return _bars(title, [], [], is_count=True)
    return plots.chart(title, series, time_scale(period), scales.shares([0, 1]), "") + plots.legend(series)


def _bar(row: Row, name: str, is_count: bool) -> tuple[float, str]:
    return (row[name], f"{row[name]:,}") if is_count else (row[f"known_{name}"] or 0, cost(row, name))


def _bars(title: str, layers: Sequence[Layer], floors: Sequence[int], *, is_count: bool) -> Bars:
    drawn = [layer for layer in layers if any(height > 0 for height, _ in layer.values.values())]
    heights: dict[int, float] = defaultdict(float)
    for layer in drawn:
        for step, (height, _) in layer.values.items():
            heights[step] += max(height, 0)
    y = scales.amounts([0, 4 * is_count, *heights.values()])
    return Bars(title, drawn, y, {step: heights[step] for step in floors})
