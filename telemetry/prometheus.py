"""The counts, and the state of the moment, in Prometheus's text format."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import accumulate
from operator import attrgetter

from prometheus_client import ProcessCollector, generate_latest
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, HistogramMetricFamily, Metric

from passgate.telemetry.metrics import BUCKETS, Histogram, Labels, Metrics
from passgate.upstream.load_balancer import DeploymentStatus

_BY_MODEL = ("route", "model")
_BOUNDS = (*map(str, map(float, BUCKETS)), "+Inf")
_SPENT = {
    "prompt_tokens": "Prompt tokens, the cached ones included.",
    "cached_tokens": "Prompt tokens that were read from a cache.",
    "completion_tokens": "Completion tokens.",
    "usd": "Dollars spent on the attempts whose price is known.",
    "joules": "Energy above idle, as known when each attempt ended.",
}
_OF_A_DEPLOYMENT = {
    "calls_in_flight": ("Calls that it is serving.", attrgetter("running")),
    "calls_waiting": ("Calls that wait for a place there.", attrgetter("waiting")),
    "cooling": ("1 while it is rested after failing.", attrgetter("is_cooling")),
}


@dataclass(frozen=True, kw_only=True)
class MetricsCollector:
    counts: Metrics
    queues: Mapping[str, int | None]
    deployments: Sequence[DeploymentStatus]
    flags: Mapping[str, tuple[str, bool | None]]
    """By name: the help, and the value if it is known."""

    def text(self) -> bytes:
        return generate_latest(self)  # type: ignore[arg-type, unused-ignore]  # older releases ask for a registry

    def collect(self) -> Iterator[Metric]:
        yield from self._events()
        yield from self._spending()
        yield from self._durations()
        yield from self._state()
        yield from ProcessCollector(registry=None).collect()

    def _events(self) -> Iterator[Metric]:
        counts, outcome = self.counts, ("action", "verdict", "failure")
        yield _counter("requests", "Requests that have ended, by verdict.", ("route", "verdict"), counts.requests)
        yield _counter("attempts", "Model calls, by what came of them.", (*_BY_MODEL, *outcome), counts.attempts)
        yield _counter("escalations", "Steps up to another model.", _BY_MODEL, counts.escalations)
        yield _counter("bounces", "Claims to be done that the tests sent back.", ("route",), counts.bounces)
        yield _counter("refusals", "Errors that were sent before any call was made.", ("status",), counts.refusals)

    def _spending(self) -> Iterator[Metric]:
        spending = self.counts.spending.items()
        for figure, meaning in _SPENT.items():
            known = {labels: spent.sums[figure] for labels, spent in spending if figure in spent.sums}
            yield _counter(figure, meaning, _BY_MODEL, known)
        unknown = {(*labels, figure): count for labels, spent in spending for figure, count in spent.unknown.items()}
        yield _counter("unmeasured_attempts", "Attempts whose figure is unknown.", (*_BY_MODEL, "figure"), unknown)
        estimated = {labels: spent.estimated for labels, spent in spending}
        yield _counter("estimated_attempts", "Attempts whose tokens the upstream did not report.", _BY_MODEL, estimated)

    def _durations(self) -> Iterator[Metric]:
        counts = self.counts
        yield _histogram("request", "From a request's body to its reply.", ("route",), counts.request_seconds)
        yield _histogram("attempt", "A call and its check.", _BY_MODEL, counts.attempt_seconds)
        yield _histogram("sandbox_job", "A job, with its wait for a box.", ("kind",), counts.job_seconds)

    def _state(self) -> Iterator[Metric]:
        counts = self.counts
        yield _gauge("requests_in_flight", "Requests that are being answered.", (), {(): counts.requests_in_flight})
        yield _gauge("sandbox_jobs_in_flight", "Jobs that run or wait.", (), {(): counts.jobs_in_flight})
        depths: dict[Labels, int | None] = {(name,): depth for name, depth in self.queues.items()}
        yield _gauge("queue_depth", "What waits, by queue.", ("queue",), depths)
        lanes: dict[Labels, DeploymentStatus] = {(state.model, state.deployment): state for state in self.deployments}
        for name, (meaning, read) in _OF_A_DEPLOYMENT.items():
            values = {labels: read(state) for labels, state in lanes.items()}
            yield _gauge(f"deployment_{name}", meaning, ("model", "deployment"), values)
        for name, (meaning, value) in self.flags.items():
            yield _gauge(name, meaning, (), {(): value})


def _counter(name: str, meaning: str, labels: Labels, values: Mapping[Labels, float]) -> Metric:
    family = CounterMetricFamily(f"passgate_{name}", meaning, labels=labels)
    for named, value in values.items():
        family.add_metric(named, value)
    return family


def _gauge(name: str, meaning: str, labels: Labels, values: Mapping[Labels, float | None]) -> Metric:
    family = GaugeMetricFamily(f"passgate_{name}", meaning, labels=labels)
    for named, value in values.items():
        if value is not None:
            family.add_metric(named, value)
    return family


def _histogram(name: str, meaning: str, labels: Labels, values: Mapping[Labels, Histogram]) -> Metric:
    family = HistogramMetricFamily(f"passgate_{name}_duration_seconds", meaning, labels=labels)
    for named, durations in values.items():
        family.add_metric(named, list(zip(_BOUNDS, accumulate(durations.counts), strict=True)), durations.seconds)
    return family
