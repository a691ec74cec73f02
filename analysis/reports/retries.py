"""Counts failures, and what the next attempt made of each."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from itertools import pairwise
from typing import NamedTuple, TypeVar

from passgate.analysis.reports import similarity
from passgate.analysis.reports.columns import Row
from passgate.analysis.reports.ledger_reader import Attempt, Request

BY = ("all", "arm", "model", "language", "action")
ANY = "any"


class Made(NamedTuple):
    arm: str
    model: str
    language: str | None
    failure: str | None
    repeated: bool
    """It is a shared first attempt that has been counted already."""


class Retry(NamedTuple):
    """`model` and `failure` are the failed attempt's, and the rest the next one's."""

    arm: str
    model: str
    language: str | None
    failure: str
    action: str
    then: str
    likeness: str | None


Key = TypeVar("Key", Made, Retry)


class Retries:
    def __init__(self) -> None:
        self._made: Counter[Made] = Counter()
        self._retries: Counter[Retry] = Counter()
        self._origins: set[str] = set()

    def add(self, request: Request, attempts: Sequence[Attempt]) -> None:
        for index, attempt in enumerate(attempts):
            repeated = False
            if index == 0:
                origin = attempt.borrowed_from or request.id
                repeated = origin in self._origins
                self._origins.add(origin)
            self._made[Made(request.arm, attempt.model, request.language, attempt.failure, repeated)] += 1
        if len(attempts) < 2:
            return
        programs = (similarity.read(attempt.code, request.language) if attempt.code else None for attempt in attempts)
        for (failed, retry), pair in zip(pairwise(attempts), pairwise(programs), strict=True):
            if failed.failure and (then := retry.failure or retry.verdict):
                where = request.arm, failed.model, request.language
                self._retries[Retry(*where, failed.failure, retry.action, then, _likeness(*pair))] += 1

    def failures(self) -> Iterator[Row]:
        for group, members in _grouped(self._made, BY[:4]):
            kinds: Counter[str | None] = Counter()
            for made, count in members:
                if group["by"] == "arm" or not made.repeated:
                    kinds[made.failure] += count
            total = kinds.total()
            for failure in sorted(filter(None, kinds)):
                yield (
                    group
                    | {"failure": failure, "count": kinds[failure], "attempts": total}
                    | {"share": kinds[failure] / total}
                )

    def transitions(self) -> Iterator[Row]:
        for group, members in _grouped(self._retries, BY):
            for failure, results in sorted(_results(members).items()):
                for then, count in sorted(results.items()):
                    yield group | {"failure": failure, "then": then, "count": count, "share": count / results.total()}

    def mends(self) -> Iterator[Row]:
        for group, members in _grouped(self._retries, BY):
            kinds = _results(members)
            for failure, results in [(ANY, sum(kinds.values(), Counter[str]())), *sorted(kinds.items())]:
                retries, mended = results.total(), results["passed"]
                yield group | {"failure": failure, "retries": retries, "mended": mended, "rate": mended / retries}

    def anchoring(self) -> Iterator[Row]:
        compared = {retry: count for retry, count in self._retries.items() if retry.likeness}
        for group, members in _grouped(compared, BY[:4]):
            for action in sorted({retry.action for retry, _ in members}):
                made, mended = Counter[str | None](), Counter[str | None]()
                for retry, count in members:
                    if retry.action == action:
                        made[retry.likeness] += count
                        mended[retry.likeness] += count * (retry.then == "passed")
                anchored = made["identical"] + made["near"]
                yield group | {
                    "action": action,
                    "retries": made.total(),
                    "identical": made["identical"],
                    "anchored": anchored,
                    "rate": anchored / made.total(),
                    "mended_when_anchored": (mended["identical"] + mended["near"]) / anchored if anchored else None,
                    "mended_when_changed": mended["changed"] / made["changed"] if made["changed"] else None,
                }


def _likeness(a: similarity.Program | None, b: similarity.Program | None) -> str | None:
    if a is None or b is None:
        return None
    if a.tokens == b.tokens:
        return "identical"
    return "near" if similarity.similarity(a, b) >= similarity.NEARLY_THE_SAME else "changed"


def _grouped(counts: Mapping[Key, int], ways: Sequence[str]) -> Iterator[tuple[Row, list[tuple[Key, int]]]]:
    for by in ways:
        groups: dict[str | None, list[tuple[Key, int]]] = defaultdict(list)
        for key, count in counts.items():
            groups[None if by == "all" else getattr(key, by)].append((key, count))
        for group in sorted(groups, key=lambda group: (group is None, group)):
            yield {"by": by, "group": group}, groups[group]


def _results(members: Sequence[tuple[Retry, int]]) -> dict[str, Counter[str]]:
    results: dict[str, Counter[str]] = defaultdict(Counter)
    for retry, count in members:
        results[retry.failure][retry.then] += count
    return results
