"""AMD cards on another host, through AMD's device metrics exporter."""

import re
from collections.abc import Mapping, Sequence
from http.client import HTTPException
from typing import Annotated
from urllib.parse import urlsplit
from urllib.request import urlopen

from prometheus_client.parser import text_string_to_metric_families
from pydantic import AfterValidator

from passgate.providers import checked_url
from passgate.sensors import Reading, Sensor, SensorError

TIMEOUT_SECONDS = 2
MAX_BYTES = 16 * 2**20

_ENERGY = "gpu_energy_consumed"  # microjoules
_POWERS = ("gpu_package_power", "gpu_average_package_power", "gpu_power_usage")  # watts, the best first
_NAMES = "|".join((_ENERGY, *_POWERS))
# The page is long, so only these lines are parsed, and without their prefix, which is configurable.
_WANTED = re.compile(rf"\n[\w:]*?((?:{_NAMES})[{{ ].*)")
_IDENTITY = ("hostname", "gpu_id", "gpu_partition_id", "serial_number", "gpu_uuid")

Device = tuple[str, ...]
Page = dict[Device, dict[str, float]]


def find(url: Annotated[str, AfterValidator(checked_url)], labels: Mapping[str, str] | None = None) -> Sequence[Sensor]:
    """Every card on the page whose labels match."""
    parts = urlsplit(url)
    exporter = Exporter(parts._replace(path=parts.path or "/metrics").geturl(), labels or {})
    # A partition other than the first reports 0: the first one's sensor covers the whole card.
    devices = [device for device, values in exporter.scrape().items() if any(values.values())]
    if not devices:
        wanted = f" with the labels {dict(labels)}" if labels else ""
        raise SensorError(f"{url} has no {_ENERGY} or {_POWERS[0]}{wanted}. Check url and labels.")
    return [ExporterSensor(exporter, device, parts.netloc) for device in devices]


class Exporter:
    def __init__(self, url: str, labels: Mapping[str, str]) -> None:
        self._url = url
        self._labels = {name.lower(): value for name, value in labels.items()}
        self._unread: Page = {}

    def take(self, device: Device) -> dict[str, float]:
        """One scrape serves each device once."""
        if device not in self._unread:
            self._unread = self.scrape()
        return self._unread.pop(device, {})

    def scrape(self) -> Page:
        try:
            with urlopen(self._url, timeout=TIMEOUT_SECONDS) as response:
                lines = _WANTED.findall("\n" + response.read(MAX_BYTES).decode(errors="replace"))
            samples = [
                sample for family in text_string_to_metric_families("\n".join(lines)) for sample in family.samples
            ]
        except (OSError, HTTPException, ValueError) as error:
            raise SensorError(f"{self._url} cannot be read: {getattr(error, 'reason', error)}.") from error
        page: Page = {}
        for sample in samples:
            labels = {name.lower(): value for name, value in sample.labels.items()}
            if self._labels.items() <= labels.items():
                # A card has a series for each workload on it, all with the same value.
                page.setdefault(tuple(labels.get(name, "") for name in _IDENTITY), {})[sample.name] = sample.value
        return page


class ExporterSensor:
    def __init__(self, exporter: Exporter, device: Device, host: str) -> None:
        self.source = f"prometheus:{host}/{next(filter(None, device[1:]), 'gpu')}"
        self._exporter = exporter
        self._device = device

    def read(self) -> Reading:
        values = self._exporter.take(self._device)
        if not values:
            raise SensorError(f"{self.source} is no longer on the exporter's page.")
        watts = next(filter(None, map(values.get, _POWERS)), None)
        # The exporter asks the driver again only every 15 seconds.
        return Reading(watts=watts, joules=values.get(_ENERGY, 0) / 1e6 or None, cached=True)
