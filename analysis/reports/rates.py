"""A rate and its 95% interval, from observations that come in clusters."""

from math import sqrt

import numpy as np
from numpy.typing import NDArray
from scipy.special import ndtri, stdtrit  # type: ignore[import-untyped, unused-ignore]

from passgate.analysis.reports.columns import Row

Numbers = NDArray[np.float64]
Z = float(ndtri(0.975))


def mean(values: Numbers, weights: Numbers) -> float | None:
    return float((values * weights).sum() / weights.sum()) if len(values) else None


def rate(name: str, values: Numbers, clusters: NDArray[np.intp], weights: Numbers) -> Row:
    """Wilson's interval at the effective sample size, after Korn and Graubard. `values` lie between 0 and 1."""
    if (share := mean(values, weights)) is None:
        return unknown(name)
    size = _effective_size(share, values, clusters, weights)
    middle = (share + Z**2 / (2 * size)) / (1 + Z**2 / size)
    half_width = Z * sqrt(share * (1 - share) / size + Z**2 / (4 * size**2)) / (1 + Z**2 / size)
    low, high = 0.0 if share == 0 else middle - half_width, 1.0 if share == 1 else middle + half_width
    return {name: share, f"{name}_low": low, f"{name}_high": high}


def unknown(name: str) -> Row:
    return dict.fromkeys((name, f"{name}_low", f"{name}_high"))


def _effective_size(share: float, values: Numbers, clusters: NDArray[np.intp], weights: Numbers) -> float:
    """At least what the clusters are worth if each one's members always agree, and at most the observations."""
    parts = np.bincount(clusters, weights) / weights.sum()
    min_size, count = float(1 / (parts**2).sum()), int(np.count_nonzero(parts))
    spread = float(((np.bincount(clusters, weights * (values - share)) / weights.sum()) ** 2).sum())
    if count < 2 or spread < 1e-24:
        return min_size
    size = share * (1 - share) / (spread * count / (count - 1)) * (Z / float(stdtrit(count - 1, 0.975))) ** 2
    return min(max(size, min_size), len(values))
