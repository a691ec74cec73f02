"""Merges the replies that are the same because their seeds were.

`passgate eval` sends every arm the same seeds, so a server that obeys them gives each arm the same replies.
Taken for separate draws, those would make it seem that a retry only repeats the failure.
"""

from collections import Counter, defaultdict
from collections.abc import Hashable, Iterator, Sequence
from dataclasses import replace
from itertools import pairwise

from passgate.analysis.tuning.samples import Sample, SampleId, SampleKey

Unit = Sequence[list[Sample]]
"""Each arm's attempts at one task in one run."""


def merge_seed_duplicates(units: Sequence[Unit]) -> None:
    """Gives one id to the replies that a seed repeated, in place."""
    seeded = _seeded(units)
    for unit in units if seeded else ():
        firsts: dict[Hashable, SampleId] = {}
        for samples in unit:
            ids: dict[SampleId | None, SampleId] = {
                each.id: firsts.setdefault((each.ask, turn, _fingerprint(each)), each.id)
                for turn, each in _draws(samples)
                if each.ask in seeded
            }
            samples[:] = [_renamed(each, ids) for each in samples]


def _renamed(sample: Sample, ids: dict[SampleId | None, SampleId]) -> Sample:
    ask = sample.ask._replace(repairs=ids.get(sample.ask.repairs, sample.ask.repairs))
    return replace(sample, id=ids.get(sample.id, sample.id), ask=ask)


def _seeded(units: Sequence[Unit]) -> set[SampleKey]:
    """The asks whose failed replies differ less than half as often under one seed as under two."""
    pairs: dict[SampleKey, Counter[tuple[bool, bool]]] = defaultdict(Counter)
    for unit in units:
        drawn: dict[SampleKey, dict[SampleId, tuple[int, Sample]]] = defaultdict(dict)
        for turn, sample in (each for samples in unit for each in _draws(samples)):
            drawn[sample.ask][sample.id] = turn, sample
        for ask, found in drawn.items():
            for (turn, one), (next_turn, other) in pairwise(sorted(found.values(), key=lambda each: each[0])):
                if one.row["verdict"] == "failed":
                    pairs[ask][turn == next_turn, _fingerprint(one) != _fingerprint(other)] += 1

    def differing(counts: Counter[tuple[bool, bool]], is_one_seed: bool) -> float:
        total = counts[is_one_seed, True] + counts[is_one_seed, False]
        return counts[is_one_seed, True] / total if total else 1

    return {ask for ask, counts in pairs.items() if differing(counts, True) < differing(counts, False) / 2}


def _draws(samples: Sequence[Sample]) -> Iterator[tuple[int, Sample]]:
    """The blind replies that a seed can sway. A model's seed goes up by one with each of its replies."""
    turns: Counter[str] = Counter()
    for sample in samples:
        if sample.ask.repairs is None and sample.fault is None:
            turns[sample.ask.model] += 1
            if sample.ask.temperature != 0:
                yield turns[sample.ask.model], sample


def _fingerprint(sample: Sample) -> Hashable:
    """It stands for the reply, whose text may not be stored."""
    return tuple(sample.row[name] for name in ("completion_tokens", "verdict", "failure", "tests_passed", "correct"))
