"""The steps that a ladder may have, what each gives on every trial, and how those results combine.

A searched route names each model once, so its steps draw on different samples and can be worked out apart.
"""

import json
import math
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import combinations, product
from typing import Any, NamedTuple

import numpy as np

from passgate.analysis.stats import Floats
from passgate.analysis.tuning.samples import Log, Record, Sample, SampleKey

MAX_ATTEMPTS = 10
MAX_FAILURE_KINDS = 4
MAX_EXCEPTIONS = 2  # enough to give four failures any of the three retries
MAX_TEMPERATURES = 3
MAX_UNKNOWN_SHARE = 0.05
RETRIES = ("resample", "repair", "escalate")

Exceptions = tuple[tuple[str, str], ...]


@dataclass(frozen=True)
class Step:
    first: SampleKey
    attempts: int = 1
    temperature: float | None = None
    """Of its retries."""
    retry: str = "resample"
    exceptions: Exceptions = ()
    """Failures, each with the other kind of retry that follows it."""
    wording: str | None = "{}"

    @property
    def complexity(self) -> int:
        """A further model, or an exception, counts for two further attempts."""
        return 1 + self.attempts + 2 * len(self.exceptions)

    def retry_after(self, failure: str) -> str:
        return dict(self.exceptions).get(failure, self.retry)

    def keys(self) -> dict[str, Any]:
        """As a config has them."""
        keys: dict[str, Any] = {"model": self.first.model, "attempts": self.attempts}
        keys |= json.loads(self.first.params or "{}")
        if self.first.temperature is not None:
            keys["params"] = keys.get("params", {}) | {"temperature": self.first.temperature}
        if self.attempts > 1:
            keys["retry"] = dict(self.exceptions, default=self.retry) if self.exceptions else self.retry
            keys |= {} if self.temperature is None else {"temperature": self.temperature}
            keys |= json.loads(self.wording or "{}")
        return keys


class TrialResults(NamedTuple):
    """By trial. Of a failed step, the answer is the one that the engine would serve."""

    missing: Floats
    settled: Floats
    rejected: Floats
    """As the first step, it would return the model's refusal to the client."""
    serving_rank: Floats
    right: Floats
    passed: Floats
    scored: Floats
    """Passed, and its `correct` is known."""
    cost: Floats


MISSING_RESULT = (1, 0, 0, -1, 0, 0, 0, 0)


class CostModel:
    """What each attempt costs. NaN is unknown, and makes unknown whatever it is added to."""

    def __init__(self, log: Log, figure: str) -> None:
        self._figure = figure
        by_model = defaultdict(list)
        for sample in log.samples():
            if sample.row["tokens_source"] != "refused":
                by_model[sample.ask.model].append(sample.row[figure])
        gaps = {model: each.count(None) for model, each in by_model.items() if None in each}
        self.unknown = sorted(
            model for model, count in gaps.items() if count > MAX_UNKNOWN_SHARE * len(by_model[model])
        )
        self.known = by_model.keys() - self.unknown
        self.filled = {model: count for model, count in gaps.items() if model not in self.unknown}
        self._highest = {model: max(x for x in by_model[model] if x is not None) for model in self.filled}

    def of(self, row: Record) -> float:
        if row[self._figure] is not None:
            return float(row[self._figure])
        if row["tokens_source"] == "refused" and row["model"] not in self.unknown:
            return 0.0
        return float(self._highest.get(row["model"], math.nan))


def served_outcome(row: Record) -> tuple[bool, bool, bool]:
    """Whether it is right, passed, and scored. Where `correct` is not known, the visible verdict stands in."""
    passed, known = row["verdict"] == "passed", row["correct"] is not None
    return row["correct"] if known else passed, passed, passed and known


def climb(steps: Sequence[TrialResults]) -> TrialResults:
    whole = steps[0]._replace(settled=np.maximum(steps[0].settled, steps[0].rejected))
    for step in steps[1:]:
        reached = whole.settled == 0
        served = reached & (step.serving_rank >= whole.serving_rank)
        whole = whole._replace(
            missing=np.maximum(whole.missing, reached * step.missing),
            settled=np.maximum(whole.settled, step.settled),
            cost=np.where(reached, whole.cost + step.cost, whole.cost),
            **{name: np.where(served, getattr(step, name), getattr(whole, name)) for name in _SERVED_FIELDS},
        )
    return whole


_SERVED_FIELDS = ("serving_rank", "right", "passed", "scored")


def candidate_steps(log: Log) -> Iterator[Step]:
    """The steps that the log has samples for, each model's single attempt before its longer ones."""
    by_model: dict[tuple[str, str], list[Sample]] = defaultdict(list)
    for sample in log.samples():
        if sample.ask.params is not None:
            by_model[sample.ask.model, sample.ask.params].append(sample)
    longest: Counter[str] = Counter()
    for trial in log.trials:
        longest |= Counter(sample.ask.model for sample in trial.own)
    for (model, params), samples in sorted(by_model.items()):
        blind = _most_common([each.ask.temperature for each in samples if each.ask.repairs is None], MAX_TEMPERATURES)
        retry_temperatures = _most_common([each.ask.temperature for each in samples], MAX_TEMPERATURES)
        wordings = sorted({each.ask.wording for each in samples if each.ask.wording})
        failed = [each.row["failure"] for each in samples if each.row["failure"] not in (None, "upstream")]
        rules = list(_rules(_most_common(failed, MAX_FAILURE_KINDS), wordings))
        for first in (SampleKey(model, temperature, params) for temperature in blind):
            yield Step(first)
            for attempts in range(2, min(max(longest[model], 2), MAX_ATTEMPTS) + 1):
                for retry_temperature in retry_temperatures:
                    if (
                        retry_temperature is not None or first.temperature is None
                    ):  # a step cannot unset its own temperature
                        yield from (Step(first, attempts, retry_temperature, *rule) for rule in rules)


def _rules(failures: Sequence[str], wordings: Sequence[str]) -> Iterator[tuple[str, Exceptions, str]]:
    """A default retry, its exceptions, and the wording of any repair. One kind of failure needs no exception."""
    for count in range(min(MAX_EXCEPTIONS, max(len(failures) - 1, 0)) + 1):
        for default, named in product(RETRIES if count else RETRIES[:-1], combinations(failures, count)):
            for retries in product([each for each in RETRIES if each != default], repeat=count):
                for wording in wordings if "repair" in (default, *retries) else ["{}"]:
                    yield default, tuple(zip(named, retries, strict=True)), wording


def _most_common(values: Sequence[Any], count: int) -> list[Any]:
    counts = Counter(values)
    return sorted(counts, key=lambda value: (-counts[value], str(value)))[:count]
