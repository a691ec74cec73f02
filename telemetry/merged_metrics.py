"""The metrics of several workers, as those of one proxy."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass

from prometheus_client import generate_latest
from prometheus_client.core import Metric
from prometheus_client.parser import text_string_to_metric_families
from prometheus_client.samples import Sample

_WORST = {
    "passgate_config_refused": max,
    "passgate_database_up": min,
    "passgate_sandbox_up": min,
    "passgate_deployment_cooling": max,
    "process_start_time_seconds": min,
}


@dataclass(frozen=True)
class _Collector:
    families: Iterable[Metric]

    def collect(self) -> Iterable[Metric]:
        return self.families


def merge(texts: Mapping[int, bytes]) -> bytes:
    """Counters stay apart by worker. If a sum fell with one's restart, Prometheus would count all the rest again."""
    families: dict[str, Metric] = {}
    found: dict[tuple[str, str, frozenset[tuple[str, str]]], list[Sample]] = {}
    parsed = (
        (number, each) for number in sorted(texts) for each in text_string_to_metric_families(texts[number].decode())
    )
    for number, family in parsed:
        families.setdefault(family.name, Metric(family.name, family.documentation, family.type))
        for sample in family.samples:
            if family.type != "gauge":
                sample.labels["worker"] = str(number)
            found.setdefault((family.name, sample.name, frozenset(sample.labels.items())), []).append(sample)
    for (name, *_), samples in found.items():
        families[name].samples.append(samples[0]._replace(value=_rule(samples[0])(each.value for each in samples)))
    return generate_latest(_Collector(families.values()))  # type: ignore[arg-type, unused-ignore]


def _rule(sample: Sample) -> Callable[[Iterable[float]], float]:
    """Each worker sees the whole spool."""
    return max if sample.labels.get("queue") == "ledger" else _WORST.get(sample.name, sum)
