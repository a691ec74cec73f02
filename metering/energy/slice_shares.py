"""Divides one slice of energy among the calls that ran during it."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

from passgate.metering.energy.sampler import Slice
from passgate.metering.energy.spans import Share, Span

SHARP_SECONDS = 0.35
"""A slice longer than this cannot place a call's edges."""


@dataclass(slots=True)
class Consumer:
    span: Span
    share: Share
    weight: float
    lag: float = 0

    @property
    def window(self) -> tuple[float, float]:
        """When the sensor shows the call."""
        return self.span.start + self.lag, self.span.until + self.lag


def divide(time_slice: Slice, consumers: Sequence[Consumer], idle_watts: float | None) -> tuple[float, float]:
    """Add to each call's share. Returns the joules given, and the seconds for which the device was in use."""
    in_use, reached = 0.0, time_slice.start
    windows = [consumer.window for consumer in consumers]
    for start, end in sorted(windows):
        in_use += time_slice.overlap(max(start, reached), end)
        reached = max(reached, end)
    if time_slice.joules is None or not consumers:
        for consumer in consumers:
            consumer.share.has_gap |= time_slice.overlap(*consumer.window) > 0
        return 0, in_use

    # The idle draw of the time when none of them ran is nobody's, and the rest is theirs.
    # But one power reading that was held across a long slice says nothing of when the work was done.
    if idle_watts is None or (time_slice.seconds > SHARP_SECONDS and not time_slice.counted):
        shared_joules = time_slice.joules * in_use / time_slice.seconds
    else:
        shared_joules = max(time_slice.joules - idle_watts * (time_slice.seconds - in_use), 0)
    whole = sum(consumer.weight for consumer in consumers)
    blur = max(time_slice.seconds, time_slice.age)
    for consumer, window in zip(consumers, windows, strict=True):
        share, span, own_seconds = consumer.share, consumer.span, time_slice.overlap(*window)
        joules, seconds = shared_joules * consumer.weight / whole, in_use * consumer.weight / whole
        idle = (idle_watts or 0) * seconds
        share.gross_joules += joules
        share.device_seconds += seconds
        share.idle_joules = None if idle_watts is None or share.idle_joules is None else share.idle_joules + idle
        if span.until < time_slice.end:
            share.late_joules += max(joules - idle, 0) * time_slice.overlap(span.until, math.inf) / time_slice.seconds
        if len(consumers) > 1:
            share.shared_seconds += own_seconds
        if blur > SHARP_SECONDS and blur > (span.until - span.start) / 4:
            share.blurred_seconds += own_seconds
    return shared_joules, in_use
