"""An upper confidence bound on a share whose observations come in clusters."""

import numpy as np
from numpy.typing import ArrayLike
from scipy.special import betaincinv  # type: ignore[import-untyped, unused-ignore]


def upper_share(wrong: ArrayLike, passed: ArrayLike, confidence: float = 0.95) -> float | None:
    """A one-sided bound on the share of passed answers that are wrong, from each task's two counts.

    Clopper and Pearson's bound is a quantile of the share under random Dirichlet weights, with one more answer that
    is wrong. Here whole tasks take the weights, and the added one is as large as any and wholly wrong. The quantile
    is that of the beta distribution with the same mean and variance to first order, which is exact with one answer
    for each task. None if nothing passed.
    """
    wrong, passed = np.asarray(wrong, dtype=np.float64), np.asarray(passed, dtype=np.float64)
    if wrong.ndim != 1 or wrong.shape != passed.shape:
        raise ValueError("wrong and passed should each hold one count for each task")
    if not (np.isfinite(passed) & (wrong >= 0) & (wrong <= passed)).all():
        raise ValueError("each task's wrong answers should number from 0 to its passed ones")
    if not 0.5 <= confidence < 1:
        raise ValueError("confidence should be at least 0.5, and below 1")
    if not passed.any():
        return None
    if (wrong == passed).all():
        return 1.0
    wrong, passed = np.append(wrong, passed.max()), np.append(passed, passed.max())
    share = wrong.sum() / passed.sum()
    variance = ((wrong - share * passed) ** 2).sum() / (passed.sum() ** 2 + (passed**2).sum())
    size = share * (1 - share) / variance - 1
    return float(betaincinv(share * size, (1 - share) * size, confidence))
