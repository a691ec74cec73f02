"""The overview's figures, from the ledger's running sums."""

from collections import defaultdict
from collections.abc import Iterable, Mapping
from typing import Any

from sqlalchemy import Connection, func, select

from passgate.analysis.pages.periods import Period
from passgate.ledger.rollup_tables import GROUPS, MAX_NAME_LENGTH, MEASURES, sums

Row = Mapping[Any, Any]


def extent(connection: Connection) -> tuple[int, int] | None:
    hours = select(sums.c.hour).where(sums.c.grain == 1, sums.c.requests > 0).limit(1)
    first, last = (connection.scalar(hours.order_by(order)) for order in (sums.c.hour, sums.c.hour.desc()))
    return None if first is None or last is None else (first, last)


def read(connection: Connection, period: Period, wanted: Mapping[str, str], *by: str) -> list[Row]:
    """`by` names GROUPS, or "step" for the place among the period's steps."""
    step = ((sums.c.hour - period.start) // period.steps.step).label("step")
    keys = [step if name == "step" else sums.c[name] for name in by]
    query = (
        select(*keys, *(func.sum(sums.c[name]).label(name) for name in MEASURES))
        .where(sums.c.grain == period.grain, sums.c.hour >= period.start, sums.c.hour < period.end)
        .where(*(sums.c[name] == wanted[name][:MAX_NAME_LENGTH] for name in GROUPS if name in wanted))
        .where(sums.c.requests + sums.c.attempts > 0)
    )
    return [dict(row) for row in connection.execute(query.group_by(*keys)).mappings()]


def grouped(rows: Iterable[Row], by: str) -> dict[Any, Row]:
    groups = defaultdict(list)
    for row in rows:
        groups[row[by]].append(row)
    return {name: figures(members) for name, members in groups.items()}


def figures(rows: list[Row]) -> Row:
    """As in `passgate report cost`: a total with an unknown part is null, and `known_…` holds the rest."""
    total = {name: sum(row[name] for row in rows) for name in MEASURES}
    shown = total | {
        "verified_share": _share(total["tested"], total["requests"] - total["turns"]),
        "pass_rate": _share(total["passed"], total["tested"]),
        "attempt_pass_rate": _share(total["accepted"], total["checked"]),
        "correct_share": _share(total["correct"], total["scored"]),
    }
    for name in ("usd", "joules"):
        is_free = name == "usd" and not total["costly"]  # but nobody measured a refused call's energy
        # Taking back an estimate can leave a speck of rounding.
        known = round(total[name], 12 if name == "usd" else 6) + 0.0 if total[f"known_{name}"] or is_free else None
        unknown = total["costly"] - total[f"known_{name}"]
        shown |= {name: None if unknown else known, f"known_{name}": known, f"attempts_without_{name}": unknown}
    return shown


def _share(part: int, whole: int) -> float | None:
    return part / whole if whole else None
