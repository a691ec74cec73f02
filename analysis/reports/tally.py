"""Keeps a few numbers of each of an arm's requests, so that a million attempts fit in memory."""

from array import array
from collections import Counter, defaultdict
from collections.abc import Sequence
from functools import cached_property
from math import nan

import numpy as np
from numpy.typing import NDArray

from passgate.analysis.reports import rates
from passgate.analysis.reports.columns import FIGURES, Row
from passgate.analysis.reports.ledger_reader import Attempt, Request
from passgate.checks import failure_rank

MAX_CURVE_LENGTH = 10


class Tally:
    """Add every request first, and then read the columns. A cost is the sum of its known parts."""

    def __init__(self, arm: str, offline: bool) -> None:
        self.arm = arm
        self.offline = offline
        self.tasks: dict[str, int] = {}
        self.counts: Counter[str] = Counter()
        self._columns: dict[str, array[float]] = defaultdict(lambda: array("d"))
        self._origins: set[str] = set()

    def add(self, request: Request, attempts: Sequence[Attempt]) -> None:
        passed = bool(attempts) and attempts[-1].verdict == "passed"
        solved = bool(request.correct) if self.offline else passed
        row: dict[str, float] = {
            "cluster": self.tasks.setdefault(request.cluster, len(self.tasks)),
            "attempts": len(attempts),
            "passed_at": len(attempts) if passed else nan,
            "solved": solved,
            "solved_by": self._solved_by(attempts, solved),
            "correct": nan if request.correct is None else request.correct,
            "independent": self._is_new_sample(request, attempts),
            "seconds": sum(attempt.seconds for attempt in attempts),
            "first_seconds": attempts[0].seconds if attempts else 0,
            "error": not attempts,
            "timeout": False,
        }
        if attempts and attempts[-1].failure == "upstream":
            row["timeout" if attempts[-1].timed_out else "error"] = True
        for figure in FIGURES:
            parts = [getattr(attempt, figure) for attempt in attempts if attempt.tokens_source != "refused"]
            unknown = parts.count(None)
            self.counts[f"unknown_{figure}"] += unknown
            self.counts[f"known_{figure}"] += len(parts) - unknown
            row[figure] = sum(filter(None, parts))
            row[f"first_{figure}"] = getattr(attempts[0], figure) or 0 if attempts else 0
        self.counts["known_seconds"] += len(attempts)
        for name, value in row.items():
            self._columns[name].append(value)
        for attempt in attempts:
            self.counts["estimated_tokens"] += attempt.tokens_source == "estimated"
            self.counts["estimated_joules"] += attempt.energy_method == "estimated"
            self.counts["electricity_only"] += attempt.price_source == "electricity"
        if attempts:
            self.counts["temperature_0"] += attempts[0].temperature == 0
            self.counts["borrowed"] += attempts[0].borrowed_from is not None

    def __getitem__(self, name: str) -> rates.Numbers:
        return np.asarray(self._columns[name], dtype=np.float64)

    @cached_property
    def clusters(self) -> NDArray[np.intp]:
        return self["cluster"].astype(np.intp)

    @cached_property
    def weights(self) -> rates.Numbers:
        """Offline, each task counts once however often it was run. Live, each request does."""
        return 1 / np.bincount(self.clusters)[self.clusters] if self.offline else np.ones(len(self.clusters))

    def solved_by(self, attempt: int) -> rates.Numbers:
        """1 for each request that would have been solved had it stopped after this attempt."""
        return ((self["solved_by"].astype(np.int64) >> (attempt - 1)) & 1).astype(np.float64)

    def mean(self, values: rates.Numbers) -> float | None:
        return rates.mean(values, self.weights)

    def rate(self, name: str, values: rates.Numbers) -> Row:
        return rates.rate(name, values, self.clusters, self.weights)

    def _solved_by(self, attempts: Sequence[Attempt], solved: bool) -> int:
        """One bit for each point of the curve."""
        early = attempts[:-1][:MAX_CURVE_LENGTH]
        bits = (1 << MAX_CURVE_LENGTH) - (1 << len(early)) if solved else 0
        if self.offline and any(attempt.correct for attempt in early):  # a wrong visible test can fail right code
            for index in range(len(early)):
                bits |= bool((best := served(early[: index + 1])) and best.correct) << index
        return bits

    def _is_new_sample(self, request: Request, attempts: Sequence[Attempt]) -> bool:
        if not (self.offline and attempts):
            return True
        origin = attempts[0].borrowed_from or request.id
        new = origin not in self._origins
        self._origins.add(origin)
        return new


def served(failed: Sequence[Attempt]) -> Attempt | None:
    """Which of these failed attempts the engine would serve. A test holds this to the engine's own choice."""
    answered = [attempt for attempt in failed if attempt.failure != "upstream"]
    models = [attempt.model for attempt in answered]

    def serving_rank(attempt: Attempt) -> tuple[bool, int, int, int]:
        rank = failure_rank(attempt.failure)
        return attempt.failure != "tampered", attempt.tests_passed or 0, -rank, models.index(attempt.model)

    return max(answered, key=serving_rank, default=None)
