"""Every ladder that the log can replay on every task, simplest first, with its results by task."""

import hashlib
import heapq
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from passgate.analysis.tuning.samples import Ask, Log
from passgate.analysis.tuning.steps import Charges, Floats, Played, Step, climb, play, possible

MOST_STEPS = 4
MOST_TRIED = 10_000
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
        self._log = log
        self._shelves = [trial.shelves() for trial in log.trials]
        self._openings: dict[Ask, Played] = {}
        self._played: dict[Step, Played] = {}
        seen = set()
        for step in sorted(possible(log), key=lambda step: step.complexity):
            played = self._play(step)
            # A step must differ from every simpler one, and a retry must be on record at least once.
            is_made = step.attempts == 1 or (played.missing == 0)[self._openings[step.first].settled == 0].any()
            mark = step.first, hashlib.sha256(np.array(played).tobytes()).digest()
            if is_made and mark not in seen:
                seen.add(mark)
                self._played[step] = played
        self.steps = list(self._played)

    def _play(self, step: Step) -> Played:
        if step.first not in self._openings:
            self._openings[step.first] = play(Step(step.first), self._shelves, self.charges)
        opening = self._openings[step.first]
        return opening if step.attempts == 1 else play(step, self._shelves, self.charges, opening)

    def climb(self, ladder: Ladder) -> Played:
        return climb([self._played.get(step) or self._play(step) for step in ladder])

    def field(self) -> Field:
        found: list[Scores] = []
        ladders, seen, tried = [], set(), 0
        waiting: list[tuple[int, tuple[int, ...]]] = [(self.steps[0].complexity, (0,))] if self.steps else []
        while waiting and tried < MOST_TRIED and len(found) * self._log.tasks < MOST_CELLS:
            _, places = heapq.heappop(waiting)
            ladder = tuple(self.steps[place] for place in places)
            following = [(*places[:-1], places[-1] + 1)] if places[-1] + 1 < len(self.steps) else []
            if len({step.first.model for step in ladder}) == len(ladder):
                tried += 1
                if scores := self.tally.scores(played := self.climb(ladder)):
                    mark = tuple(step.first for step in ladder), hashlib.sha256(np.array(scores).tobytes()).digest()
                    if mark not in seen:
                        seen.add(mark)
                        ladders.append(ladder)
                        found.append(scores)
                    if len(ladder) < MOST_STEPS and not played.settled[self.tally.usable(played)].all():
                        following.append((*places, 0))
            for each in following:
                heapq.heappush(waiting, (sum(self.steps[place].complexity for place in each), each))
        table = np.array(found).reshape(len(found), len(Scores._fields), self._log.tasks).swapaxes(0, 1)
        complexity = np.array([sum(step.complexity for step in ladder) for ladder in ladders], dtype=float)
        return Field(ladders, Scores(*table), self.tally.weights, complexity, bool(waiting))
