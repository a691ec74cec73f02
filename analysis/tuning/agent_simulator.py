"""Simulates ladders on agents' tasks. It is a model of the gate, and a test compares the two.

An attempt that starts clean is a draw from its model, wherever in a ladder it was made, and may be cut short at any
turn. One that goes on from another's files answers only for that very attempt, ended at that very turn.
"""

import math
from bisect import bisect_left
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import lru_cache
from itertools import accumulate, product
from typing import NamedTuple

import numpy as np

from passgate.analysis.tuning.pooling_key import steps_of
from passgate.analysis.tuning.samples import INTERRUPTIONS, Log, Record, Sample, SampleId, SampleKey
from passgate.analysis.tuning.steps import (
    MISSING_RESULT,
    CostModel,
    Ladder,
    Simulator,
    Step,
    TrialResults,
    logged_models,
    restarts,
    served_outcome,
    serving_rank,
)
from passgate.checks import STOPPED_EARLY
from passgate.verify.workspace.settings import WorkspaceSettings

MAX_ATTEMPTS = 5
TURN_QUANTILES = (0.5, 0.75, 0.9)


class _State(NamedTuple):
    """How far one trial has come."""

    spent: tuple[float, ...]
    """Of each of the route's `task_limits`."""
    cost: float = 0
    drawn: tuple[Sample, ...] = ()
    turns: int = 0
    """Those that the last attempt ran for."""
    failure: str | None = None
    claims: tuple[Sample, ...] = ()
    """Those that failed."""
    is_over: bool = False
    is_missing: bool = False


class AgentSimulator(Simulator):
    retries = ("repair", "restart")
    start = "clean"
    max_replays = 1_000_000

    def __init__(self, log: Log, cost_model: CostModel) -> None:
        super().__init__(log, cost_model)
        self._pools = [trial.samples_by_key() for trial in log.trials]
        self._limits = {name: most for name, most in (log.shared.get("task_limits") or {}).items() if most}
        workspace = log.shared.get("workspace") or {}
        self._bounces = workspace.get("bounces", WorkspaceSettings.model_fields["bounces"].default)
        self._keeps_best = bool(workspace.get("restart"))
        self._logged_limits: dict[str, set[int]] = defaultdict(set)
        self._logged_on_loop: dict[str, str] = {}
        for step in (step for route in log.routes.values() for step in steps_of(route)):
            if turns := (step.get("task_limits") or {}).get("turns"):
                self._logged_limits[step["model"]].add(turns)
            if isinstance(retry := step.get("retry"), dict) and "stuck" in retry:
                self._logged_on_loop[step["model"]] = retry["stuck"]
        self._totals: dict[SampleId, tuple[list[float], list[list[float]]]] = {}
        self._states = lru_cache(maxsize=1000)(self._climb)

    def steps(self) -> Iterator[Step]:
        for samples, firsts, temperatures, attempts in logged_models(self._log, MAX_ATTEMPTS):
            limits = [None, *self._turn_limits(samples)]
            repairs = [("repair", each) for each in sorted({one.ask.wording for one in samples if one.ask.wording})]
            on_loops = [(), (("stuck", "escalate"),), (("stuck", "restart"),), (("stuck", "repair"),)]
            on_loops = on_loops if any(each.course.stuck_after is not None for each in samples) else [()]
            takers = {each.ask._replace(repairs=None, wording=None) for each in samples if each.ask.wording == "{}"}
            starts = [*product(firsts, ["clean"]), *product(sorted(takers, key=str), ["repair"])]
            for (first, start), turns, on_loop in product(starts, limits, on_loops):
                step = Step(first, exceptions=on_loop, start=start, turns=turns)
                if step == step.opening:
                    yield step
                for count, temperature, (retry, wording) in product(
                    range(2, attempts + 1), temperatures, [("restart", "{}"), *repairs]
                ):
                    if temperature is not None or first.temperature is None:  # a step cannot unset its own
                        yield replace(step, attempts=count, temperature=temperature, retry=retry, wording=wording)

    def _turn_limits(self, samples: Sequence[Sample]) -> list[int]:
        """Those of the arms, a few that would cut the longer attempts short, and the least that cuts no pass."""
        clean = [each for each in samples if each.ask.repairs is None]
        lengths = [len(each.course.turns) for each in clean]
        found = [max((len(each.course.turns) for each in clean if each.row["verdict"] == "passed"), default=0)]
        found += [int(each) for each in np.quantile(lengths, TURN_QUANTILES, method="lower")] if lengths else []
        found = list(self._log.turn_limits) or found
        return sorted(
            {each for each in found if 0 < each < max(lengths, default=0)} | self._logged_limits[samples[0].ask.model]
        )

    def may_end(self, step: Step) -> bool:
        """Nobody scored the files that a new limit on the last step would leave."""
        return step.turns is None or step.turns in self._logged_limits[step.first.model]

    def as_written(self, ladder: Ladder) -> Ladder:
        """The arms' guards against loops and long attempts are kept, wherever they change none of the figures."""
        results = np.array(self.climb(ladder))
        for index, guard in product(range(len(ladder)), (self._with_limit, self._with_rule_for_loops)):
            guarded = (*ladder[:index], guard(ladder[index]), *ladder[index + 1 :])
            ladder = guarded if np.array_equal(np.array(self.climb(guarded)), results, equal_nan=True) else ladder
        return ladder

    def _with_limit(self, step: Step) -> Step:
        return replace(step, turns=step.turns or max(self._logged_limits[step.first.model], default=None))

    def _with_rule_for_loops(self, step: Step) -> Step:
        if step.exceptions or not (retry := self._logged_on_loop.get(step.first.model)):
            return step
        return replace(step, exceptions=(("stuck", retry if step.attempts > 1 else "escalate"),))

    def climb(self, ladder: Ladder) -> TrialResults:
        keeps_best = self._keeps_best or restarts(ladder)
        return TrialResults(*np.array([_outcome(state, keeps_best) for state in self._states(ladder)], dtype=float).T)

    def _climb(self, ladder: Ladder) -> list[_State]:
        if not ladder:
            return [_State((0,) * len(self._limits))] * len(self._pools)
        states = self._states(ladder[:-1])
        return [state if state.is_over else self._step(trial, state, ladder[-1]) for trial, state in enumerate(states)]

    def _step(self, trial: int, state: _State, step: Step) -> _State:
        left: float = step.turns or math.inf
        for number in range(step.attempts):
            retry = step.retry_after(state.failure or "") if number else step.start
            if state.is_over or retry == "escalate" or left <= 0:
                break
            if any(spent >= most for spent, most in zip(state.spent, self._limits.values(), strict=True)):
                return state._replace(is_over=True)
            if retry == "resample":  # of the last turn alone, which no logged attempt stands for
                return state._replace(is_over=True, is_missing=True)
            ask = step.first._replace(temperature=step.temperature) if number else step.first
            if state.drawn and (retry == "repair" or state.drawn[-1].course.is_kept):
                ask = ask._replace(repairs=state.drawn[-1].end_at(state.turns), wording=step.wording)
            elif retry == "repair":
                return state._replace(is_over=True, is_missing=True)
            state = self._attempt(trial, state, ask, left, "stuck" in dict(step.exceptions))
            left -= state.turns
        return state

    def _attempt(self, trial: int, state: _State, ask: SampleKey, turns_left: float, fails_if_stuck: bool) -> _State:
        pool, place = self._pools[trial].get(ask, ()), sum(each.ask == ask for each in state.drawn)
        if place >= len(pool):
            return state._replace(is_over=True, is_missing=True)
        sample = pool[place]
        course, (costs, totals) = sample.course, self._running_totals(sample)
        ends = {"limit": turns_left, "stuck": course.stuck_after if fails_if_stuck else None}
        for spent, most, total in zip(state.spent, self._limits.values(), totals, strict=True):
            ends["stopped"] = min(ends.get("stopped") or math.inf, bisect_left(total, most - spent))
        failure: str | None
        failure, cut = min(((name, at) for name, at in ends.items() if at is not None), key=lambda each: each[1])
        turns, was_interrupted = len(course.turns), sample.row["failure"] in INTERRUPTIONS
        if cut < turns or (cut == turns and was_interrupted):
            turns = int(cut)
        elif was_interrupted:  # nobody knows how it would have gone on
            return state._replace(is_over=True, is_missing=True)
        else:
            failure = _failure(sample, is_restart=bool(state.drawn) and ask.repairs is None)
        claims = state.claims if failure in (None, "stopped", *INTERRUPTIONS) else (*state.claims, sample)
        overhead = 0 if state.drawn else sum(map(self._cost_model.of, course.overhead))
        return _State(
            spent=tuple(spent + total[turns] for spent, total in zip(state.spent, totals, strict=True)),
            cost=state.cost + overhead + costs[turns],
            drawn=(*state.drawn, sample),
            turns=turns,
            failure=failure,
            claims=claims,
            is_over=failure in (None, "stopped") or len(claims) > self._bounces,
        )

    def _running_totals(self, sample: Sample) -> tuple[list[float], list[list[float]]]:
        """After each number of turns: the cost, and what is spent of each of the route's limits."""
        if sample.id not in self._totals:
            turns = sample.course.turns
            costs = accumulate((sum(map(self._cost_model.of, turn)) for turn in turns), initial=0.0)
            spent = [list(accumulate((_spent(turn, name) for turn in turns), initial=0.0)) for name in self._limits]
            self._totals[sample.id] = list(costs), spent
        return self._totals[sample.id]


def _spent(turn: Sequence[Record], limit: str) -> float:
    if limit == "turns":
        return 1
    return float(sum(call[limit] or 0 for call in turn))


def _failure(sample: Sample, is_restart: bool) -> str | None:
    """A claim that changes nothing is served as unverified, but after a restart it fails."""
    if sample.row["reason_code"] == "no_change" and is_restart != sample.course.is_restart:
        return "no_code" if is_restart else None
    return str(sample.row["failure"]) if sample.row["failure"] else None


def _outcome(state: _State, keeps_best: bool) -> tuple[float, ...]:
    """The fields of `TrialResults`."""
    if state.is_missing:
        return MISSING_RESULT
    if state.failure is None:
        return 0, 1, 0, math.inf, *served_outcome(state.drawn[-1].row), state.cost
    return 0, state.is_over, 0, 0, bool(_files_left(state, keeps_best).get("correct")), 0, 0, state.cost


def _files_left(state: _State, keeps_best: bool) -> Record:
    """Of a task that failed. Files that nobody scored count as wrong."""
    last = state.drawn[-1]
    on_disk = last.row if state.turns == len(last.course.turns) else {}
    saved = [each for each in state.claims if each.row["reason_code"] != "no_change"]
    if not (keeps_best and saved):
        return on_disk
    models, rows = [each.ask.model for each in saved], [each.row for each in saved]
    best = max(saved, key=lambda each: (_rank_among(each.row, rows), models.index(each.ask.model))).row
    if last is state.claims[-1]:
        both = best, last.row
        return best if _rank_among(best, both) > _rank_among(last.row, both) else last.row
    return best if on_disk.get("correct") is None else on_disk


def _rank_among(row: Record, rivals: Sequence[Record]) -> float:
    """As `checks.comparable` has it."""
    is_partial = any(STOPPED_EARLY in (each.get("flags") or ()) for each in rivals)
    return serving_rank({**row, "tests_passed": 0} if is_partial else row)
