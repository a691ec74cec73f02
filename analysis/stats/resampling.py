"""Seeded resampling of tasks, each of which brings one difference between two arms."""

import numpy as np

from passgate.analysis.stats import ALPHA, Floats
from passgate.analysis.stats.mcnemar import exact_p

FLIPS = 19_999
DRAWS = 10_000
_OWN_WEIGHTS = 100


def sign_flip_p(differences: Floats, seed: int) -> float:
    """Two-sided. Tasks whose differences are of one size flip as one binomial."""
    differences = differences[differences != 0]
    sizes, counts = np.unique(np.abs(differences).round(12), return_counts=True)
    if len(sizes) <= 1:
        return exact_p(int((differences > 0).sum()), int((differences < 0).sum()))
    random = np.random.default_rng(seed)
    totals = np.zeros(FLIPS)
    for size, count in zip(sizes, counts, strict=True):
        totals += size * (2 * random.binomial(count, 0.5, FLIPS) - count)
    as_far = np.abs(totals) >= abs(differences.sum()) - 1e-11 * len(differences)
    return (1 + int(as_far.sum())) / (1 + FLIPS)


def bootstrap_means(differences: Floats, reach: float, seed: int) -> Floats:
    """Means under random Dirichlet weights, with one more task at plus or minus `reach`.

    That task stands for the rare ones that the sample missed. Without it, a sample in which few tasks
    differ gives an interval that is far too short, and one in which none do gives a point.
    """
    if differences.sum() < 0:  # so that swapping the arms mirrors the interval
        return -bootstrap_means(-differences, reach, seed)
    random = np.random.default_rng(seed)
    values, counts = np.unique(differences.round(12), return_counts=True)
    order = np.argsort(-np.abs(values - values @ counts / counts.sum()), kind="stable")
    outer, inner = order[:_OWN_WEIGHTS], order[_OWN_WEIGHTS:]
    weights = random.standard_gamma(counts[outer], (DRAWS, len(outer)))
    total, weight = weights @ values[outer], weights.sum(axis=1)
    if len(inner):  # The many values near the mean are drawn as one block with their mean and variance.
        mean = np.average(values[inner], weights=counts[inner])
        spread = np.sqrt(counts[inner] @ (values[inner] - mean) ** 2)
        block = random.standard_gamma(counts[inner].sum(), DRAWS)
        total, weight = total + block * mean + random.normal(0, spread, DRAWS), weight + block
    unseen = random.standard_exponential(DRAWS)
    return np.concatenate([(total + sign * reach * unseen) / (weight + unseen) for sign in (-1, 1)])


def interval(means: Floats, estimate: float) -> tuple[float, float]:
    low, high = np.quantile(means, [ALPHA / 2, 1 - ALPHA / 2])
    return min(float(low), estimate), max(float(high), estimate)
