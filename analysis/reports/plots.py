"""Plots as inline SVG, for any page that has templates/style.css. They know nothing of reports.

Marks are placed by percentages, so a plot fills any width while its text keeps its size. Colours come from classes,
with no script and no `style` attribute. Every label is escaped.
"""

from collections.abc import Sequence
from dataclasses import dataclass

from jinja2 import Environment, PackageLoader, StrictUndefined
from markupsafe import Markup

from passgate.analysis.reports import scales
from passgate.analysis.reports.scales import Scale

TEMPLATES = Environment(
    loader=PackageLoader("passgate.analysis.reports"),
    autoescape=True,
    undefined=StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
)


@dataclass(frozen=True)
class Point:
    x: float
    y: float
    hint: str = ""
    band: tuple[float, float] | None = None


@dataclass(frozen=True)
class Series:
    name: str
    points: Sequence[Point]
    style: int | None = None
    """Picks a colour and a shape, so that colour alone tells nothing. None is a dashed grey line with no marks."""


@dataclass(frozen=True)
class Estimate:
    """A share, on a line of its own."""

    name: str
    value: float
    text: str
    interval: tuple[float, float] | None = None
    style: int = 0


def chart(title: str, series: Sequence[Series], x: Scale, y: Scale, x_name: str) -> Markup:
    """Lines, with their bands. A series of one point is a dot of a scatter plot."""
    return _macro("chart", title, series, x, y, x_name)


def legend(series: Sequence[Series]) -> Markup:
    return _macro("legend", series)


def estimates(title: str, lines: Sequence[Estimate], scale: Scale | None = None) -> Markup:
    """A dot and its interval for each line, or a bar from 0 for one with no interval."""
    scale = scale or scales.shares([end for line in lines for end in line.interval or (0, line.value)])
    return _macro("estimates", title, lines, scale)


def _macro(name: str, *arguments: object) -> Markup:
    return Markup(getattr(TEMPLATES.get_template("plots.html").module, name)(*arguments))
