"""Divides one slice of energy among the calls that have a claim on it."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

from passgate.metering.energy.sampler import Slice
from passgate.metering.energy.spans import Share, Span

SHARP_SECONDS = 0.35
"""A slice longer than this cannot place a call's edges."""


@dataclass(slots=True)
class Claim:
    span: Span
    share: Share
    weight: float
    lag: float = 0

    @property
    def window(self) -> tuple[float, float]:
        """When the sensor shows the call."""
        return self.span.start + self.lag, self.span.until + self.lag


def divide(piece: Slice, claims: Sequence[Claim], idle_watts: float | None) -> tuple[float, float]:
    """Add to each claim's share. Returns the joules given, and the seconds for which the device was in use."""
    in_use, reached = 0.0, piece.start
    windows = [claim.window for claim in claims]
    for start, end in sorted(windows):
        in_use += piece.overlap(max(start, reached), end)
        reached = max(reached, end)
    if piece.joules is None or not claims:
        for claim in claims:
            claim.share.has_gap |= piece.overlap(*claim.window) > 0
        return 0, in_use

    # The idle draw of the time when none of them ran is nobody's, and the rest is theirs.
    # But one power reading that was held across a long slice says nothing of when the work was done.
    if idle_watts is None or (piece.seconds > SHARP_SECONDS and not piece.counted):
        pot = piece.joules * in_use / piece.seconds
    else:
        pot = max(piece.joules - idle_watts * (piece.seconds - in_use), 0)
    whole = sum(claim.weight for claim in claims)
    blur = max(piece.seconds, piece.age)
    for claim, window in zip(claims, windows, strict=True):
        share, span, own_seconds = claim.share, claim.span, piece.overlap(*window)
        joules, seconds = pot * claim.weight / whole, in_use * claim.weight / whole
        idle = (idle_watts or 0) * seconds
        share.gross_joules += joules
        share.device_seconds += seconds
        share.idle_joules = None if idle_watts is None or share.idle_joules is None else share.idle_joules + idle
        if span.until < piece.end:
            share.late_joules += max(joules - idle, 0) * piece.overlap(span.until, math.inf) / piece.seconds
        if len(claims) > 1:
            share.shared_seconds += own_seconds
        if blur > SHARP_SECONDS and blur > (span.until - span.start) / 4:
            share.blurred_seconds += own_seconds
    return pot, in_use
