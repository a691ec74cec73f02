"""Two arms on the same tasks. The task is the unit: its runs are averaged, never counted as more tasks."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from math import sqrt

import numpy as np
from scipy import special  # type: ignore[import-untyped, unused-ignore]

from passgate.analysis.stats import ALPHA, Floats, mcnemar, resampling

_FEW_TASKS = 10


@dataclass(frozen=True, kw_only=True)
class Difference:
    """A's rate minus B's, over the tasks that both have."""

    tasks: int
    a_only: int
    b_only: int
    difference: float
    ci: tuple[float, float]
    p: float
    mid_p: float | None
    """Only with one run."""
    margin_p: float | None
    """One-sided, against A being worse than B by the margin or more."""
    runs: int
    """The most that any task has."""
    mean_square: float
    """Of the tasks' differences. With one run, it is the share of tasks on which the arms disagree."""


def paired_difference(
    a: Mapping[str, Sequence[bool]], b: Mapping[str, Sequence[bool]], seed: int = 0, margin: float | None = None
) -> Difference:
    """Each mapping gives a task's runs. Raises ValueError if no task has a run in both."""
    shared = sorted(task for task in a if len(a[task]) and len(b.get(task, ())))
    if not shared:
        raise ValueError("the arms have no task in common")
    each = np.array([sum(a[task]) / len(a[task]) - sum(b[task]) / len(b[task]) for task in shared])
    tasks, a_only, b_only = len(shared), int((each > 0).sum()), int((each < 0).sum())
    runs = max(len(arm[task]) for arm in (a, b) for task in shared)
    difference = round(float(each.sum()), 10) / tasks + 0.0  # fifths that cancel must give 0, not -1e-17
    if runs == 1:
        ci, p = mcnemar.tango_interval(a_only, b_only, tasks), mcnemar.exact_p(a_only, b_only)
        margin_p = None if margin is None else mcnemar.tango_p_above(a_only, b_only, tasks, -margin)
    else:
        means = resampling.bootstrap_means(each, 1.0, seed)
        ci, p = resampling.interval(means, difference), resampling.sign_flip_p(each, seed)
        margin_p = None if margin is None else (1 + int((means <= -margin).sum())) / (1 + len(means))
    return Difference(
        tasks=tasks,
        a_only=a_only,
        b_only=b_only,
        difference=difference,
        ci=ci,
        p=p,
        mid_p=mcnemar.mid_p(a_only, b_only) if runs == 1 else None,
        margin_p=margin_p,
        runs=runs,
        mean_square=float(np.mean(each**2)),
    )


def cost_interval(a: Floats, b: Floats, seed: int = 0) -> tuple[float, float] | None:
    """For the mean of `a - b`, which hold each task's cost in the same order."""
    each = a - b
    if len(each) < 2:
        return None
    differing, estimate = int(np.count_nonzero(each)), float(each.mean())
    # A few differences say little of how large the next may be, but the costliest task does.
    reach = np.abs(each).max() if differing >= _FEW_TASKS else max(a.max(), b.max())
    low, high = resampling.interval(resampling.bootstrap_means(each, float(reach), seed), estimate)
    # Costs have long tails, whose spread a small sample understates: widen as Student's interval does.
    size = min(len(each), max(differing, _FEW_TASKS))
    stretch = float(special.stdtrit(size - 1, ALPHA / 2) / special.ndtri(ALPHA / 2)) * sqrt((size + 1) / (size - 1))
    return estimate + stretch * (low - estimate), estimate + stretch * (high - estimate)
