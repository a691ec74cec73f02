"""Confidence sequences for two randomised arms: intervals that hold at every look at once.

Each array has one entry for each unit, in the order of arrival. `chance` is the probability that the unit
had of getting arm A, given that it got A or B, and lies strictly between 0 and 1.
"""

from collections.abc import Callable
from dataclasses import dataclass
from math import exp, log, sqrt

import numpy as np
from numpy.typing import NDArray
from scipy import optimize, special  # type: ignore[import-untyped, unused-ignore]

from passgate.analysis.stats import ALPHA, Floats

Flags = NDArray[np.bool_]

MIN_UNITS_FOR_COSTS = 30
# The best stake shrinks as the sample grows. These suit from tens of units to many millions, the former best.
_STAKES = 2.0 * 0.65 ** np.arange(18)
_SHARES = 0.8 ** np.arange(18) / (0.8 ** np.arange(18)).sum()
_COSTS_PRIOR_UNITS = 30


@dataclass(frozen=True, kw_only=True)
class RunningDifference:
    difference: float
    ci: tuple[float, float]
    p: float
    margin_p: float | None


def arm_means(values: Floats, in_a: Flags, chance: Floats) -> tuple[float, float]:
    """Weighted so that both arms stand for one mix of times, even if the split was changed."""
    a, b = np.average(values[in_a], weights=1 - chance[in_a]), np.average(values[~in_a], weights=chance[~in_a])
    return float(a), float(b)


def running_difference(outcomes: Floats, in_a: Flags, chance: Floats, margin: float | None = None) -> RunningDifference:
    """For outcomes from 0 to 1. The interval holds each difference against which neither bettor has grown rich."""
    a, b = arm_means(outcomes, in_a, chance)
    above, below = _log_wealth_function(outcomes, in_a, chance), _log_wealth_function(outcomes, ~in_a, 1 - chance)
    return RunningDifference(
        difference=a - b,
        ci=(min(_lower_limit(above), a - b), max(-_lower_limit(below), a - b)),
        p=_p(max(above(0), below(0)) - log(2)),
        margin_p=None if margin is None else _p(above(-margin)),
    )


def _log_wealth_function(outcomes: Floats, in_a: Flags, chance: Floats) -> Callable[[float], float]:
    """The log of the wealth won by betting that A's lead is more than a given difference.

    At the true difference each gain has mean zero, because the arm was drawn at random, whatever the
    outcomes drift to. So the wealth is a martingale, and by Ville's inequality it ever reaches 1/x with
    probability at most x.
    """
    expected = (0.5 + np.cumsum(outcomes) - outcomes) / np.arange(1, len(outcomes) + 1)  # from earlier units alone
    surprise = in_a - chance
    worst_loss = np.maximum((1 - chance) * (expected + 1 - chance), chance * (1 - expected + chance))
    max_stake = 0.99 / worst_loss

    def log_wealth(difference: float) -> float:
        gains = surprise * (outcomes - expected - surprise * difference)
        return float(
            special.logsumexp([np.log1p(np.minimum(stake, max_stake) * gains).sum() for stake in _STAKES], b=_SHARES)
        )

    return log_wealth


def _lower_limit(log_wealth: Callable[[float], float]) -> float:
    threshold = log(2 / ALPHA)
    if log_wealth(-1) <= threshold:
        return -1.0
    if log_wealth(1) >= threshold:
        return 1.0
    return float(optimize.brentq(lambda difference: log_wealth(difference) - threshold, -1, 1, xtol=1e-7))


def _p(log_wealth: float) -> float:
    return exp(-max(0.0, log_wealth))


def running_cost_interval(costs: Floats, in_a: Flags, chance: Floats) -> tuple[float, float] | None:
    """Costs have no upper bound, so this is a normal mixture, which is valid only as the sample grows."""
    fewer = int(min(in_a.sum(), (~in_a).sum()))
    if fewer < MIN_UNITS_FOR_COSTS:
        return None
    a, b = arm_means(costs, in_a, chance)
    variance = 0.0
    for arm, weights, mean in ((in_a, 1 - chance, a), (~in_a, chance, b)):
        variance += float(np.sum((weights[arm] * (costs[arm] - mean)) ** 2) / weights[arm].sum() ** 2)
    growth = 1 + fewer / _COSTS_PRIOR_UNITS
    half_width = sqrt(variance * growth / (growth - 1) * log(growth / ALPHA**2))
    return a - b - half_width, a - b + half_width


def chance_among(known: Flags, in_a: Flags, chance: Floats) -> Floats:
    """The chances of the known units, corrected for one arm's units being known more often than the other's."""
    a, b = arm_means(known.astype(float), in_a, chance)
    return chance[known] * a / (chance[known] * a + (1 - chance[known]) * b)


def shares_differ(known: Flags, in_a: Flags, chance: Floats) -> bool:
    """Whether one arm's units are known more often, by more than luck would explain."""
    a, b = arm_means(known.astype(float), in_a, chance)
    variance = known.var() * (1 / in_a.sum() + 1 / (~in_a).sum())
    return bool(abs(a - b) > max(0.01, -special.ndtri(ALPHA / 2) * sqrt(variance)))
