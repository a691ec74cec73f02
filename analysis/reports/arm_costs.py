"""What a task costs in each arm, and which arms no other beats on both cost and accuracy."""

from collections.abc import Iterator, Sequence

from passgate.analysis.reports.columns import FIGURES, Row
from passgate.analysis.reports.tally import Tally


def costs(tallies: Sequence[Tally], figures: Sequence[str] = FIGURES) -> Iterator[Row]:
    solved = [tally.mean(tally["solved"]) or 0 for tally in tallies]
    for figure in figures:
        rows = [_row(tally, figure, share) for tally, share in zip(tallies, solved, strict=True)]
        # Rounded, so that the order of summing cannot part two equal arms.
        known = [
            (float(f"{row['per_task']:.10g}"), round(share, 10), row)
            for row, share in zip(rows, solved, strict=True)
            if row["per_task"] is not None
        ]
        leader = (0.0, -1.0)
        for cost, share, row in sorted(known, key=lambda point: (point[0], -point[1])):
            if share > leader[1]:
                leader = cost, share
            row["frontier"] = (cost, share) == leader
        yield from rows


def per_task(tally: Tally, figure: str) -> float | None:
    return None if tally.counts[f"unknown_{figure}"] else known_per_task(tally, figure)


def known_per_task(tally: Tally, figure: str) -> float | None:
    """A floor, where some attempts' figures are unknown: nobody knows what a call that timed out was billed."""
    # Refused calls are known to cost no tokens and no dollars, but nobody measured their energy.
    only_refused = figure != "joules" and not tally.counts[f"unknown_{figure}"]
    return tally.mean(tally[figure]) if tally.counts[f"known_{figure}"] or only_refused else None


def _row(tally: Tally, figure: str, solved: float) -> Row:
    cost, first_cost = per_task(tally, figure), tally.mean(tally[f"first_{figure}"]) or 0
    gain = solved - (tally.mean(tally.solved_by(1)) or 0)
    return {
        "arm": tally.arm,
        "figure": figure,
        "per_task": cost,
        "per_solved": cost / solved if cost is not None and solved else None,
        "per_extra_solved": (cost - first_cost) / gain if cost is not None and gain > 1e-12 else None,
        "frontier": None,
        "known_per_task": known_per_task(tally, figure),
        "unknown_attempts": tally.counts[f"unknown_{figure}"],
    }
