"""Figures as people read them. One that is unknown is a dash."""

from math import ceil, floor, log10

from passgate.analysis.reports.columns import Row

COST_NAMES = {"tokens": "tokens", "usd": "dollars", "joules": "joules", "seconds": "seconds"}


def percent(share: float | None) -> str:
    return "-" if share is None else f"{share:.1%}"


def upper_percent(bound: float | None) -> str:
    """Rounded up, so that it is still a bound, and never 0."""
    return "-" if bound is None else percent(ceil(round(bound * 1000, 9)) / 1000)


def with_interval(row: Row, name: str) -> str:
    if row[name] is None:
        return "-"
    return f"{row[name]:.1%} ({100 * row[f'{name}_low']:.1f} to {100 * row[f'{name}_high']:.1f})"


def points(row: Row, name: str) -> str:
    return "{:+z.1f} ({:+z.1f} to {:+z.1f})".format(*(100 * row[name + end] for end in ("", "_low", "_high")))


def amount(value: float | None, sign: str = "") -> str:
    """At least three significant digits, and no exponent. With `sign` as "+", a positive one shows its sign."""
    if not value:
        return "-" if value is None else "0"
    return f"{value:{sign},.{max(2 - floor(log10(abs(value))), 0)}f}"


def amount_or_floor(row: Row, name: str) -> str:
    known = row[f"known_{name}"]
    return f">{amount(known)}" if row[name] is None and known is not None else amount(row[name])
