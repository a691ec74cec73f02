"""Figures as the pages show them."""

from collections.abc import Mapping
from datetime import datetime
from typing import Any

from passgate.analysis.reports.number_format import amount


def cost(row: Mapping[Any, Any], name: str) -> str:
    """A row's `usd` or `joules`. One with an unknown part is a floor."""
    unit = _dollars if name == "usd" else _joules
    if row[name] is not None:
        return unit(row[name])
    known = row.get(f"known_{name}")
    return f"≥\N{NO-BREAK SPACE}{unit(known)}" if known else "unknown"


def count(value: int | None) -> str:
    return "unknown" if value is None else f"{value:,}"


def seconds(value: float) -> str:
    return f"{value:,.2f}"


def minute(time: datetime) -> str:
    return f"{time:%b %-d, %Y %H:%M}"


def second(time: datetime) -> str:
    return f"{time:%Y-%m-%d %H:%M:%S}"


def field(time: datetime) -> str:
    """As a form's field for a time takes it."""
    return f"{time:%Y-%m-%dT%H:%M:%S}".removesuffix(":00")


def _dollars(value: float) -> str:
    return f"${value:,.2f}" if value >= 1 or not value else f"${amount(value).rstrip('0'):0<4}"


def _joules(value: float) -> str:
    size, prefix = next((step for step in ((1e9, "G"), (1e6, "M"), (1e3, "k")) if value >= step[0]), (1, ""))
    return f"{amount(value / size)}\N{NO-BREAK SPACE}{prefix}J"
