"""Repeated cross-validation of the whole choice, and intervals in which the task is the unit."""

import math
from collections.abc import Mapping
from typing import Any

import numpy as np
from scipy.special import stdtrit

from passgate.analysis.stats import ALPHA, Floats
from passgate.analysis.stats.bounds import upper_share
from passgate.analysis.tuning.ladder_search import Candidates, Scores
from passgate.analysis.tuning.route_choice import Goal, Indexes, RouteSelector

FOLDS = 5
REPEATS = 10
_LESS_IS_BETTER = ("cost", "cost_ratio", "wrong_passed", "wrong_passed_upper")


def held_out(
    candidates: Candidates, baselines: Indexes, goal: Goal, budgets: Mapping[int, float], seed: int
) -> tuple[Indexes, float]:
    """The route that each task gets from a choice that never saw it, by [choice, repeat, task].

    The choices are the baseline, the goal's route, and the best under each budget. Also the share of folds in which
    no route met the goal: there, one that comes near it stands in.
    """
    count, random = len(candidates.weights), np.random.default_rng(seed)
    picks = np.empty((2 + len(budgets), REPEATS, count), dtype=np.intp)
    unmet = 0
    for repeat in range(REPEATS):
        folds = random.permutation(count) % FOLDS
        for fold in range(FOLDS):
            chooser = RouteSelector(candidates, np.flatnonzero(folds != fold), baselines)
            pick = chooser.choose(goal)
            unmet += pick is None
            chosen = [chooser.baseline, chooser.fallback(goal) if pick is None else pick]
            for route, budget in budgets.items():
                # Costs differ from fold to fold, and just under a dear model's the frontier falls off a cliff.
                pick = chooser.near(max(budget, chooser.cost[route]))
                chosen.append(route if pick is None else pick)
            picks[:, repeat, folds == fold] = np.array(chosen)[:, None]
    return picks, unmet / (REPEATS * FOLDS)


def conservative_figures(
    candidates: Candidates, route: int, picks: Indexes, baseline: int, baseline_picks: Indexes
) -> dict[str, Any]:
    """Each figure is the held-out one, or the route's own on all tasks if that is worse; its interval spans both.

    The first is of the routes that the folds chose, which may be cheaper or safer than the one that is offered.
    The second is of that very route, but flattered by its having been chosen.
    """
    held = figures(_gathered(candidates, picks), candidates.weights, _gathered(candidates, baseline_picks))
    always = np.ones_like(picks[:1])
    own = figures(_gathered(candidates, always * route), candidates.weights, _gathered(candidates, always * baseline))
    found: dict[str, Any] = {}
    for name, value in held.items():
        if value is None or own[name] is None:
            found[name] = None
        elif name.endswith("_ci"):
            found[name] = [min(value[0], own[name][0]), max(value[1], own[name][1])]
        else:
            found[name] = (max if name in _LESS_IS_BETTER else min)(value, own[name])
    return found


def _gathered(candidates: Candidates, picks: Indexes) -> Scores:
    return Scores(*(column[picks, np.arange(picks.shape[1])] for column in candidates.scores))


def figures(scores: Scores, weights: Floats, baseline: Scores | None = None) -> dict[str, Any]:
    """Each of the scores is by [repeat, task]."""
    wrong, scored = scores.wrong.mean(axis=0), scores.scored.mean(axis=0)
    found = {
        **_accuracy(scores.right, weights),
        **_positive("cost", scores.cost, weights),
        "passed": float(scores.passed.mean(axis=0).sum() / weights.sum()),
        "wrong_passed": float(wrong.sum() / scored.sum()) if scored.any() else None,
        "wrong_passed_upper": upper_share(wrong, scored),
    }
    if baseline is None:
        return found
    compared = _difference(scores.right - baseline.right, weights)
    return found | compared | _positive("cost_ratio", scores.cost, baseline.cost)


def _accuracy(right: Floats, weights: Floats) -> dict[str, Any]:
    """Wilson's interval, with the variance between tasks in place of the binomial one."""
    value, error, t = _ratio(right, weights)
    pull = t**2 / len(weights)
    middle, reach = (value + pull / 2) / (1 + pull), math.hypot(t * error, pull / 2) / (1 + pull)
    return {
        "accuracy": value,
        "accuracy_ci": [max(min(middle - reach, value), 0.0), min(max(middle + reach, value), 1.0)],
    }


def _difference(lead: Floats, weights: Floats) -> dict[str, Any]:
    """One more task stands for the rare ones that differ. If none did, the interval is as wide as Wilson's for none."""
    value, error, t = _ratio(lead, weights)
    reach = t * max(math.hypot(error, 1 / len(weights)), t / (len(weights) + t**2))
    low, high = max(value - reach, -1.0), min(value + reach, 1.0)
    return {"difference": value, "difference_ci": [low, high], "gain": low > 0}


def _positive(name: str, above: Floats, below: Floats) -> dict[str, Any]:
    """A cost is skewed and never negative, so its interval is set on the log scale."""
    if np.isnan(above).any() or np.isnan(below).any() or not below.any():
        return {name: None, f"{name}_ci": None}
    value, error, t = _ratio(above, below)
    factor = math.exp(t * error / value) if value else 1
    return {name: value, f"{name}_ci": [value / factor, value * factor]}


def _ratio(above: Floats, below: Floats) -> tuple[float, float, float]:
    """The ratio of two sums over tasks, its standard error, and Student's factor.

    Repeats reuse the same tasks, so the variance is that of one repeat, plus that between them.
    """
    below = np.broadcast_to(below, above.shape)
    count, total = above.shape[1], below.sum(axis=1).mean()
    value = above.sum(axis=1).mean() / total
    residuals = above - value * below
    variance = (residuals**2).sum(axis=1).mean() * count / (count - 1) + residuals.sum(axis=1).var()
    return float(value), float(math.sqrt(variance) / total), float(stdtrit(count - 1, 1 - ALPHA / 2))
