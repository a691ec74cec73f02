"""How often an arm succeeds: in all, by attempt, by independent sample, and only seemingly."""

from collections.abc import Iterator

import numpy as np

from passgate.analysis.reports import rates
from passgate.analysis.reports.columns import Row
from passgate.analysis.reports.tally import MAX_CURVE_LENGTH, Tally

WORTHWHILE_GAIN = 0.01
USUAL_KS = (1, 2, 3, 5, 10, 20, 50, 100)


def summary(tally: Tally, budget: int) -> Row:
    return {
        "arm": tally.arm,
        "tasks": len(tally.tasks) if tally.offline else len(tally.clusters),
        "requests": len(tally.clusters),
        "attempts": int(tally["attempts"].sum()),
        "left_out": tally.counts["left_out"],
        **tally.rate("solved", tally["solved"]),
        **tally.rate("pass_at_1", tally.solved_by(1)),
        "stops_paying_after": _stops_paying_after(tally, budget),
        "outcomes": int((~np.isnan(tally["correct"])).sum()),
        "outcomes_correct": int((tally["correct"] == 1).sum()),
    }


def _curve_length(tally: Tally, budget: int) -> int:
    return max(budget, int(tally["attempts"].max()), 1) if tally.tasks else 0


def curve(tally: Tally, budget: int) -> Iterator[Row]:
    for attempt in range(1, min(_curve_length(tally, budget), MAX_CURVE_LENGTH) + 1):
        yield {
            "arm": tally.arm,
            "attempt": attempt,
            "reached": int((tally["attempts"] >= attempt).sum()),
            **tally.rate("visible", (tally["passed_at"] <= attempt).astype(np.float64)),
            **(tally.rate("hidden", tally.solved_by(attempt)) if tally.offline else rates.unknown("hidden")),
        }


def _stops_paying_after(tally: Tally, budget: int) -> int | None:
    """The first attempt that no later one betters by a point. The last has no later one, so it cannot be named."""
    earlier = range(1, min(_curve_length(tally, budget), MAX_CURVE_LENGTH + 1))
    shares = [tally.mean(solved) or 0 for solved in (*map(tally.solved_by, earlier), tally["solved"])]
    return next((k for k in earlier if round(max(shares[k:]) - shares[k - 1], 12) < WORTHWHILE_GAIN), None)


def pass_at_k(tally: Tally) -> Iterator[Row]:
    """Chen et al.'s estimator, 1 - C(n - c, k) / C(n, k), for a task with c right among n first attempts."""
    if not (tally.offline and tally.tasks):
        return
    samples = np.bincount(tally.clusters, tally["independent"])
    right = np.bincount(tally.clusters, tally["independent"] * tally.solved_by(1))
    samples, right = samples[samples > 0], right[samples > 0]
    max_k = 1 if tally.counts["temperature_0"] else int(samples.min())
    all_wrong = np.ones(len(samples))
    for k in range(1, max_k + 1):
        all_wrong *= np.maximum(samples - right - (k - 1), 0) / (samples - (k - 1))
        if k in USUAL_KS or k == max_k:
            estimate = rates.rate("rate", 1 - all_wrong, np.arange(len(samples)), np.ones(len(samples)))
            yield {"arm": tally.arm, "k": k, **estimate}


def false_passes(tally: Tally) -> Iterator[Row]:
    for stage, passed in (("first", tally["passed_at"] == 1), ("recovery", tally["passed_at"] > 1)):
        scored = passed & ~np.isnan(tally["correct"])
        wrong = 1 - tally["correct"][scored]
        counts = {"passes": int(passed.sum()), "scored": len(wrong), "wrong": int(wrong.sum())}
        share = rates.rate("rate", wrong, tally.clusters[scored], np.ones(len(wrong)))
        yield {"arm": tally.arm, "stage": stage, **counts, **share}
