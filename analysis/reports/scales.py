"""Axes with round ticks. A position is a percentage of the plot's width or height."""

from collections.abc import Sequence
from dataclasses import dataclass
from math import ceil, floor, log10

from passgate.analysis.number_format import si_scaled

WIDE_RANGE = 20


@dataclass(frozen=True)
class Scale:
    ticks: Sequence[tuple[float, str]]
    """Values and their labels. The first and the last are the axis's ends."""
    logarithmic: bool = False

    def at(self, value: float) -> float:
        low, high = self.ticks[0][0], self.ticks[-1][0]
        if self.logarithmic:
            low, high, value = log10(low), log10(high), log10(value)
        return round(100 * (value - low) / (high - low), 2) if high > low else 50.0


def shares(values: Sequence[float]) -> Scale:
    """Around the values, at least 4 points wide, and within 0 to 100%."""
    low, high = 100 * min(values), 100 * max(values)
    spare = max(4 - (high - low), 0) / 2
    return Scale([(tick / 100, f"{tick:g}%") for tick in _round_ticks(max(low - spare, 0), min(high + spare, 100), 5)])


def amounts(values: Sequence[float]) -> Scale:
    """From 0, or logarithmic if the values are far apart."""
    low, high = min(values), max(values)
    if low > 0 and high > WIDE_RANGE * low:
        first, last = floor(log10(low)), ceil(log10(high))
        step = ceil((last - first) / 4)
        return Scale([(10.0**power, _short(10.0**power)) for power in range(first, last + step, step)], True)
    return Scale([(tick, _short(tick)) for tick in _round_ticks(min(low, 0), high if high > 0 else 1, 4)])


def counting(last: int) -> Scale:
    return Scale([(number, str(number)) for number in range(1, last + 1)])


def _round_ticks(low: float, high: float, max_steps: int) -> list[float]:
    rough = (high - low) / max_steps
    step = next(step for factor in (1, 2, 5, 10) if (step := factor * 10.0 ** floor(log10(rough))) >= rough * 0.999)
    return [index * step for index in range(floor(round(low / step, 9)), ceil(round(high / step, 9)) + 1)]


def _short(value: float) -> str:
    scaled, prefix = si_scaled(value)
    return f"{scaled:.12f}".rstrip("0").rstrip(".") + prefix
