"""What /metrics tells, counted from the rows that the ledger gets, so that the two agree.

Only the event loop counts, so plain numbers do, at a fraction of the cost of the Prometheus client's locked ones."""

from bisect import bisect_left
from collections import defaultdict
from collections.abc import Mapping
from typing import Any

from passgate.records import Result

BUCKETS = (0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, 20, 40, 80, 160, 320, 640)
FIGURES = ("prompt_tokens", "cached_tokens", "completion_tokens", "usd", "joules")
MAX_NAMES = 100
MAX_NAME_LENGTH = 200
OTHER = "other"
NONE = "none"

Labels = tuple[str, ...]
Row = Mapping[str, Any]


class Histogram:
    def __init__(self) -> None:
        self.counts = [0] * (len(BUCKETS) + 1)
        self.seconds = 0.0

    def add(self, seconds: float) -> None:
        self.counts[bisect_left(BUCKETS, seconds)] += 1
        self.seconds += seconds


class Spending:
    """A figure that was never measured has no sum."""

    def __init__(self) -> None:
        self.sums: defaultdict[str, float] = defaultdict(float)
        self.unknown = dict.fromkeys(FIGURES, 0)
        self.estimated = 0

    def add(self, attempt: Row) -> None:
        if attempt["tokens_source"] == "refused":  # it cost nothing, which says nothing of what the others cost
            return
        self.estimated += attempt["tokens_source"] == "estimated"
        for figure in FIGURES:
            if (value := attempt[figure]) is None:
                self.unknown[figure] += 1
            else:
                self.sums[figure] += value


class Metrics:
    def __init__(self) -> None:
        self.requests: defaultdict[Labels, int] = defaultdict(int)
        self.attempts: defaultdict[Labels, int] = defaultdict(int)
        self.escalations: defaultdict[Labels, int] = defaultdict(int)
        self.bounces: defaultdict[Labels, int] = defaultdict(int)
        self.refusals: defaultdict[Labels, int] = defaultdict(int)
        self.spending: defaultdict[Labels, Spending] = defaultdict(Spending)
        self.request_seconds: defaultdict[Labels, Histogram] = defaultdict(Histogram)
        self.attempt_seconds: defaultdict[Labels, Histogram] = defaultdict(Histogram)
        self.job_seconds: defaultdict[Labels, Histogram] = defaultdict(Histogram)
        self.requests_in_flight = 0
        self.jobs_in_flight = 0
        self._awaiting_verdict: dict[str, str] = {}
        self._names: set[str] = set()

    @property
    def checks_waiting(self) -> int:
        return len(self._awaiting_verdict)

    def add(self, result: Result, entry: Mapping[str, Any], *, is_final: bool, is_named_by_client: bool) -> None:
        """An observed request comes twice: with its cost when it is answered, and later with its verdict."""
        if "verdicts" in entry:
            [late] = entry["verdicts"]
            [call], route = result.calls, self._awaiting_verdict.pop(late["id"])
            self.requests[route, late["request"]["verdict"] or NONE] += 1
            self._add_outcome(
                route, route if is_named_by_client else call.attempt.model, call.plan.action, late["attempt"]
            )
            return
        [request] = entry["requests"]
        route = self._bounded(result) if is_named_by_client else request["route"]
        self.request_seconds[route,].add(request["seconds"])
        if request["bounces"]:
            self.bounces[route,] += request["bounces"]
        if is_final:
            self.requests[route, request["verdict"] or NONE] += 1
        else:
            self._awaiting_verdict[request["id"]] = route
        for attempt in entry["attempts"]:
            labels = route, (model := route if is_named_by_client else attempt["model"])
            self.spending[labels].add(attempt)
            self.attempt_seconds[labels].add(attempt["seconds"])
            if attempt["action"] == "escalate":
                self.escalations[labels] += 1
            if is_final:
                self._add_outcome(route, model, attempt["action"], attempt)

    def _add_outcome(self, route: str, model: str, action: str, attempt: Row) -> None:
        self.attempts[route, model, action, attempt["verdict"] or NONE, attempt["failure"] or NONE] += 1

    def _bounded(self, result: Result) -> str:
        """A name earns a label when the upstream takes it, so that mistyped ones use up no places."""
        name = result.request.name
        if name in self._names:
            return name
        is_fit = len(name) <= MAX_NAME_LENGTH and name.isprintable()
        if (
            is_fit
            and len(self._names) < MAX_NAMES
            and any(call.exchange.accepted_headers is not None for call in result.calls)
        ):
            self._names.add(name)
            return name
        return OTHER
