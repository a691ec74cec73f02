"""Every way through one step of a ladder. It is a fast model of the engine, and a test holds it to the engine's loop.

A trial's attempts form a tree: after each failure comes a resample or a repair. Steps that differ only in their
attempts and their rule walk one tree, so each attempt is worked out once, when some step first reaches it.
"""

import math
from collections.abc import Mapping, Sequence
from typing import NamedTuple, get_args

import numpy as np
from numpy.typing import NDArray

from passgate.analysis.stats import Floats
from passgate.analysis.tuning.samples import Ask, Record, Sample, SampleId, Trial
from passgate.analysis.tuning.steps import LACKING, RETRIES, Charges, Played, Step, answer
from passgate.checks import failure_rank
from passgate.reasons import Failure

_FAILURES = (*get_args(Failure), None)
_REPAIR, _ESCALATE = RETRIES.index("repair"), RETRIES.index("escalate")

Nodes = NDArray[np.int32]


class _Place(NamedTuple):
    """How far one trial has come."""

    trial: int
    failure: str | None = None
    """What the policy has just heard. None if the step is over."""
    drawn: tuple[Ask, ...] = ()
    barred: frozenset[SampleId | None] = frozenset()
    """The blind call (None), or repairs, that the engine would not send again."""
    last: SampleId | None = None
    outcome: tuple[float, ...] = (0, 0, 0, -1, 0, 0, 0, 0)
    """The fields of `Played`."""


class Paths:
    def __init__(self, trials: Sequence[Trial], charges: Charges) -> None:
        self._trials, self._charges = trials, charges
        self._shelves: Sequence[Mapping[Ask, Sequence[Sample]]] = [trial.shelves() for trial in trials]
        self._openings: dict[Ask, tuple[Floats, list[_Place]]] = {}
        self._trees: dict[Step, _Tree] = {}

    def play(self, step: Step) -> Played:
        if step.first not in self._openings:
            places = [self.attempt(_Place(trial), step.first) for trial in range(len(self._trials))]
            table = np.array([each.outcome for each in places], dtype=float).T.copy()
            self._openings[step.first] = table, [each for each in places if each.failure]
        table, failed = self._openings[step.first]
        if step.attempts > 1 and failed:
            kin = Step(step.first, temperature=step.temperature, wording=step.wording)
            if kin not in self._trees:
                self._trees[kin] = _Tree(self, kin, failed)
            table = table.copy()
            table[:, self._trees[kin].trials] = self._trees[kin].outcomes(step).T
        return Played(*table)

    def attempt(self, place: _Place, ask: Ask) -> _Place:
        if ask.repairs in place.barred:
            return place._replace(failure="upstream")  # as the policy hears of an attempt that the engine skips
        shelf, turn = self._shelves[place.trial].get(ask, ()), place.drawn.count(ask)
        if turn >= len(shelf) or not shelf[turn].is_whole:
            is_skipped = self._trials[place.trial].skips.get(ask.model) == len(place.drawn)
            return place._replace(failure=None, outcome=place.outcome if is_skipped else LACKING)
        sample, row, barred, last = shelf[turn], shelf[turn].row, place.barred, place.last
        _, _, rejected, merit, right, _, _, cost = place.outcome
        cost += self._charges.of(row)
        if sample.fault:
            kind = sample.fault.kind
            rejected = rejected or (kind == "bad_request" and last is None)
            barred |= set() if kind == "transient" else {ask.repairs}
            is_over = kind == "denied" or (kind == "overflow" and ask.repairs is None)
        elif row["verdict"] != "failed":
            return _Place(place.trial, outcome=(0, 1, 0, math.inf, *answer(row), cost))
        else:
            last, is_over = sample.id, row["finish_reason"] == "length"
            merit, right = max((merit, right), (_merit(row), bool(row["correct"])), key=lambda each: each[0])
        failure = None if is_over else row["failure"] or "upstream"
        return _Place(
            place.trial, failure, (*place.drawn, ask), barred, last, (0, 0, rejected, merit, right, 0, 0, cost)
        )


class _Tree:
    def __init__(self, paths: Paths, kin: Step, roots: Sequence[_Place]) -> None:
        self.trials = np.array([each.trial for each in roots])
        self._paths, self._kin = paths, kin
        self._places: list[_Place] = []
        self._outcomes = np.empty((0, len(Played._fields)))
        self._failures = np.empty(0, dtype=np.intp)
        self._children = np.empty((0, 2), dtype=np.int32)
        self._roots = self._add(roots)
        self._ends: dict[Step, Nodes] = {}

    def outcomes(self, step: Step) -> Floats:
        if step not in self._ends:
            self._ends[step] = self._walk(step)
        return self._outcomes[self._ends[step]]

    def _walk(self, step: Step) -> Nodes:
        rule = np.array([RETRIES.index(step.retry_after(each)) if each else _ESCALATE for each in _FAILURES])
        nodes = self._roots.copy()
        for _ in range(step.attempts - 1):
            retries = rule[self._failures[nodes]]
            going_on = retries != _ESCALATE
            at, retries = nodes[going_on], retries[going_on]
            if (new := self._children[at, retries] < 0).any():
                grown = self._add(list(map(self._retry, at[new].tolist(), retries[new].tolist())))
                self._children[at[new], retries[new]] = grown
            nodes[going_on] = self._children[at, retries]
        return nodes

    def _retry(self, node: int, retry: int) -> _Place:
        place, ask = self._places[node], self._kin.first._replace(temperature=self._kin.temperature)
        if retry == _REPAIR and place.last:
            ask = ask._replace(repairs=place.last, wording=self._kin.wording)
        return self._paths.attempt(place, ask)

    def _add(self, places: Sequence[_Place]) -> Nodes:
        self._places += places
        self._outcomes = np.concatenate([self._outcomes, [each.outcome for each in places]])
        self._failures = np.concatenate([self._failures, [_FAILURES.index(each.failure) for each in places]])
        self._children = np.concatenate([self._children, np.full((len(places), 2), -1, dtype=np.int32)])
        return np.arange(len(self._places) - len(places), len(self._places), dtype=np.int32)


def _merit(row: Record) -> float:
    rank = failure_rank(row["failure"])
    return float((row["failure"] != "tampered") * 2**40 + (row["tests_passed"] or 0) * 16 + 15 - rank)
