"""Every ladder that the log can replay on every task, simplest first, with its results by task."""

import hashlib
import heapq
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from passgate.analysis.tuning.paths import Paths
from passgate.analysis.tuning.samples import Log
from passgate.analysis.tuning.steps import Charges, Floats, Played, Step, climb, possible

MOST_STEPS = 4
MOST_TRIED = 10_000
MOST_REPLAYS = 200_000_000
MOST_CELLS = 2_000_000

Ladder = tuple[Step, ...]


class Scores(NamedTuple):
    """Sums by task, along the last axis."""

    right: Floats
    cost: Floats
    passed: Floats
    scored: Floats
    wrong: Floats


@dataclass(frozen=True)
class Field:
    ladders: Sequence[Ladder]
    scores: Scores
    weights: Floats
    complexity: Floats
    is_cut_short: bool


class Tally:
    """Turns results by trial into sums by task. An experiment's tasks weigh 1 each, and live ones their requests."""

    def __init__(self, log: Log) -> None:
        self._log = log
        self._tasks = np.array([trial.task for trial in log.trials])
        self._arms = np.unique([trial.arm for trial in log.trials], return_inverse=True)[1]
        self.weights = np.bincount(self._tasks).astype(float) if log.is_live else np.ones(log.tasks)

    def usable(self, played: Played) -> NDArray[np.bool_]:
        """An arm's trials count all together or not at all, since it is the easy tasks that lack attempts."""
        return np.asarray(np.bincount(self._arms, played.missing) == 0)[self._arms]

    def tasks_missing(self, played: Played) -> int:
        """In the trials of the arm that comes nearest."""
        lacking = [(self._arms == arm) & (played.missing > 0) for arm in range(self._arms.max() + 1)]
        return min(len(np.unique(self._tasks[each])) for each in lacking)

    def scores(self, played: Played) -> Scores | None:
        if not (usable := self.usable(played)).any():
            return None
        tasks = self._tasks[usable]
        scale = self.weights / np.bincount(tasks, minlength=self._log.tasks)
        columns = (played.right, played.cost, played.passed, played.scored, played.scored * (1 - played.right))
        return Scores(*(np.bincount(tasks, column[usable], self._log.tasks) * scale for column in columns))


class Search:
    def __init__(self, log: Log, figure: str) -> None:
        self.charges, self.tally = Charges(log, figure), Tally(log)
        self.steps: list[Step] = []
        """Those that the search has come to, simplest first."""
        self._log, self._paths = log, Paths(log.trials, self.charges)
        self._tries_left = min(MOST_TRIED, MOST_REPLAYS // len(log.trials))
        self._further = self._distinct_steps()

    def climb(self, ladder: Ladder) -> Played:
        return climb([self._paths.play(step) for step in ladder])

    def _distinct_steps(self) -> Iterator[Step]:
        """A step must differ from every simpler one, and a retry must be on record at least once."""
        seen = set()
        for step in sorted(possible(self._log), key=lambda step: step.complexity):
            if self._tries_left <= 0:
                return
            self._tries_left -= 1
            played, opening = self._paths.play(step), self._paths.play(Step(step.first))
            is_made = step.attempts == 1 or (played.missing == 0)[opening.settled == 0].any()
            if is_made and (mark := (step.first, _digest(played))) not in seen:
                seen.add(mark)
                yield step

    def _has_step(self, place: int) -> bool:
        if place == len(self.steps) and (step := next(self._further, None)):
            self.steps.append(step)
        return place < len(self.steps)

    def field(self) -> Field:
        found: list[Scores] = []
        ladders, seen = [], set()
        dead_ends = set()  # where a first attempt is lacking, so is every step that begins with it
        waiting: list[tuple[int, tuple[int, ...]]] = [(0, (0,))] if self._has_step(0) else []
        while waiting and self._tries_left > 0 and len(found) * self._log.tasks < MOST_CELLS:
            _, places = heapq.heappop(waiting)
            ladder = tuple(self.steps[place] for place in places)
            following = [(*places[:-1], places[-1] + 1)] if self._has_step(places[-1] + 1) else []
            opening = places[:-1], ladder[-1].first
            if opening not in dead_ends and len({step.first.model for step in ladder}) == len(ladder):
                self._tries_left -= 1
                if scores := self.tally.scores(played := self.climb(ladder)):
                    if (mark := (tuple(step.first for step in ladder), _digest(scores))) not in seen:
                        seen.add(mark)
                        ladders.append(ladder)
                        found.append(scores)
                    if len(ladder) < MOST_STEPS and not played.settled[self.tally.usable(played)].all():
                        following.append((*places, 0))
                elif ladder[-1].attempts == 1:
                    dead_ends.add(opening)
            for each in following:
                heapq.heappush(waiting, (sum(self.steps[place].complexity for place in each), each))
        table = np.array(found).reshape(len(found), len(Scores._fields), self._log.tasks).swapaxes(0, 1)
        complexity = np.array([sum(step.complexity for step in ladder) for ladder in ladders], dtype=float)
        return Field(ladders, Scores(*table), self.tally.weights, complexity, bool(waiting) or self._tries_left <= 0)


def _digest(columns: Sequence[Floats]) -> bytes:
    return hashlib.sha256(np.array(columns).tobytes()).digest()
