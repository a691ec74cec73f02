"""One run of each arm on the same tasks: `a_only` and `b_only` count the tasks that just one arm solved."""

from math import copysign, inf, sqrt

from scipy import optimize, special, stats  # type: ignore[import-untyped, unused-ignore]

from passgate.analysis.stats import ALPHA


def exact_p(a_only: int, b_only: int) -> float:
    return min(1.0, 2 * float(stats.binom.cdf(min(a_only, b_only), a_only + b_only, 0.5)))


def mid_p(a_only: int, b_only: int) -> float:
    """Counts outcomes just as extreme as this one by half."""
    fewer, trials = min(a_only, b_only), a_only + b_only
    if a_only == b_only:
        return 1 - float(stats.binom.pmf(fewer, trials, 0.5)) / 2
    return float(stats.binom.cdf([fewer - 1, fewer], trials, 0.5).sum())


def tango_interval(a_only: int, b_only: int, tasks: int) -> tuple[float, float]:
    return _lower_limit(a_only, b_only, tasks), -_lower_limit(b_only, a_only, tasks)


def tango_p_above(a_only: int, b_only: int, tasks: int, difference: float) -> float:
    """One-sided p, against a true difference of `difference` or less."""
    return float(special.ndtr(-_score(a_only, b_only, tasks, difference)))


def _lower_limit(a_only: int, b_only: int, tasks: int) -> float:
    if b_only == tasks:
        return -1.0

    def excess(difference: float) -> float:
        return tango_p_above(a_only, b_only, tasks, difference) - ALPHA / 2

    return float(optimize.brentq(excess, -1, (a_only - b_only) / tasks))


def _score(a_only: int, b_only: int, tasks: int, difference: float) -> float:
    # The likeliest share of tasks that only B solves, given this difference, is the root of a quadratic.
    linear = (2 * tasks - a_only + b_only) * difference - a_only - b_only
    constant = -b_only * difference * (1 - difference)
    b_share = (sqrt(max(0.0, linear**2 - 8 * tasks * constant)) - linear) / (4 * tasks)
    variance = tasks * (2 * b_share + difference * (1 - difference))
    gap = a_only - b_only - tasks * difference
    if variance <= 0:
        return copysign(inf, gap) if gap else 0.0
    return gap / sqrt(variance)
