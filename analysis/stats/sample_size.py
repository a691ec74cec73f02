"""What a sample could detect, and how large one would have to be. Normal approximations, at 80% power."""

from math import ceil, log2, sqrt

from scipy import optimize, special  # type: ignore[import-untyped, unused-ignore]

from passgate.analysis.stats import POWER
from passgate.analysis.stats.paired import Difference

MAX_TASKS = 10**9
_Z_POWER = float(special.ndtri(POWER))
_Z_SEQUENCE = 3.3  # about how many standard errors a confidence sequence reaches either way


def detectable(sample: Difference, alpha: float) -> float | None:
    """None if the sample is too small to detect any difference."""
    if _surplus(sample, sample.tasks, 1, alpha) < 0:
        return None
    return float(optimize.brentq(lambda gap: _surplus(sample, sample.tasks, gap, alpha), 1e-12, 1))


def tasks_needed(sample: Difference, gap: float, alpha: float) -> int | None:
    """To detect a true difference of `gap`. None if no number would do."""
    if _surplus(sample, MAX_TASKS, gap, alpha) < 0:
        return None
    return ceil(float(optimize.brentq(lambda tasks: _surplus(sample, tasks, gap, alpha), 1, MAX_TASKS)))


def _surplus(sample: Difference, tasks: float, gap: float, alpha: float) -> float:
    """By how many tasks the expected lead exceeds the lead that the test needs."""
    step = 1 / sample.runs
    # Arms cannot differ by `gap` without disagreeing on some tasks, however few did in the sample.
    least = max(gap * step, gap**2)
    squares = tasks * max(sample.mean_square, least)
    continuity = step * (1 - tasks * least / squares)  # none is needed if every disagreement goes one way
    unseen = 2 if sample.runs > 1 else 0  # the variance of the bootstrap's extra task
    needed = -float(special.ndtri(alpha / 2)) * sqrt(squares + unseen) + continuity
    min_tasks = ceil(log2(2 / alpha))  # with fewer, even a clean sweep could be luck
    return min(tasks - min_tasks, tasks * gap - needed - _Z_POWER * sqrt(max(0.0, squares - tasks * gap**2)))


def detectable_live(ci: tuple[float, float]) -> float | None:
    smallest = (ci[1] - ci[0]) / 2 * (1 + _Z_POWER / _Z_SEQUENCE)
    return smallest if smallest <= 1 else None


def units_needed(units: int, ci: tuple[float, float], gap: float) -> int | None:
    smallest = detectable_live(ci)
    return ceil(units * (smallest / gap) ** 2) if smallest and gap else None
