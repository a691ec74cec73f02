"""Every ladder that the log can replay on every task, simplest first, with its results by task."""

import hashlib
import heapq
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import islice
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from passgate.analysis.stats import Floats
from passgate.analysis.tuning.paths import Paths
from passgate.analysis.tuning.samples import Log
from passgate.analysis.tuning.steps import Charges, Played, Step, climb, possible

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
        self._paths, self._tasks = Paths(log.trials, self.charges), log.tasks
        self._most_tried, self._tried = min(MOST_TRIED, MOST_REPLAYS // len(log.trials)), 0
        self._seen: set[tuple[object, bytes]] = set()
        self._found: dict[Ladder, Scores] = {}
        steps = sorted(possible(log), key=lambda step: step.complexity)
        self._ruled_steps = self._distinct(step for step in steps if step.exceptions)
        self.plain_steps = list(self._distinct(step for step in steps if not step.exceptions))

    def climb(self, ladder: Ladder) -> Played:
        return climb([self._paths.play(step) for step in ladder])

    def field(self) -> Field:
        """Ladders with exceptions are so many that they would crowd out the longer plain ones, so those go first."""
        self._explore(iter(self.plain_steps), 2 / 3)
        is_whole = self._explore(heapq.merge(self.plain_steps, self._ruled_steps, key=lambda step: step.complexity), 1)
        ladders = list(self._found)
        table = np.array(list(self._found.values())).reshape(len(ladders), len(Scores._fields), self._tasks)
        complexity = np.array([sum(step.complexity for step in ladder) for ladder in ladders], dtype=float)
        return Field(ladders, Scores(*table.swapaxes(0, 1)), self.tally.weights, complexity, not is_whole)

    def _distinct(self, steps: Iterable[Step]) -> Iterator[Step]:
        """A step must differ from every earlier one, and a retry must be on record at least once."""
        for step in steps:
            if self._tried >= self._most_tried:
                return
            self._tried += 1
            played, opening = self._paths.play(step), self._paths.play(Step(step.first))
            is_made = step.attempts == 1 or (played.missing == 0)[opening.settled == 0].any()
            if is_made and self._is_new(step.first, played):
                yield step

    def _explore(self, further: Iterator[Step], share: float) -> bool:
        """Tries ladders of these steps, simplest first, up to this share of the budget. True if it tried them all."""
        steps = list(islice(further, 1))
        waiting: list[tuple[int, tuple[int, ...]]] = [(0, (0,))] if steps else []
        dead_ends = set()  # where a first attempt is lacking, so is every step that begins with it
        while waiting and self._spent() < share:
            _, places = heapq.heappop(waiting)
            ladder = tuple(steps[place] for place in places)
            steps += islice(further, places[-1] + 1 == len(steps))
            following = [(*places[:-1], places[-1] + 1)] if places[-1] + 1 < len(steps) else []
            opening = places[:-1], ladder[-1].first
            if opening not in dead_ends and len({step.first.model for step in ladder}) == len(ladder):
                self._tried += 1
                if scores := self.tally.scores(played := self.climb(ladder)):
                    if self._is_new(tuple(step.first for step in ladder), scores):
                        self._found[ladder] = scores
                    if len(ladder) < MOST_STEPS and not played.settled[self.tally.usable(played)].all():
                        following.append((*places, 0))
                elif ladder[-1].attempts == 1:
                    dead_ends.add(opening)
            for each in following:
                heapq.heappush(waiting, (sum(steps[place].complexity for place in each), each))
        return not waiting and self._tried < self._most_tried

    def _spent(self) -> float:
        return max(self._tried / self._most_tried, len(self._found) * self._tasks / MOST_CELLS)

    def _is_new(self, firsts: object, results: Sequence[Floats]) -> bool:
        mark = firsts, hashlib.sha256(np.array(results).tobytes()).digest()
        is_new = mark not in self._seen
        self._seen.add(mark)
        return is_new
