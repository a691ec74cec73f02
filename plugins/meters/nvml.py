"""NVIDIA cards through NVML, which has an energy counter since Volta."""

import importlib
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

from passgate.plugins.meters.pci import Addresses, Card, choose_cards
from passgate.sensors import Reading, Sensor, SensorError


def find(pci: Addresses = None, sysfs: Path = Path("/sys")) -> Sequence[Sensor]:
    return [NvmlSensor(card) for card in choose_cards("nvidia", pci, sysfs)]


class NvmlSensor:
    def __init__(self, card: Card) -> None:
        self.source = f"nvml:{card.slot}"
        self._card = card
        self._nvml: Any = importlib.import_module("pynvml")
        self._handle: object = None

    def read(self) -> Reading:
        self._card.require_awake()
        try:
            if self._handle is None:
                self._nvml.nvmlInit()
                self._handle = self._nvml.nvmlDeviceGetHandleByPciBusId(self._card.slot)
            return Reading(
                watts=self._thousandths(self._nvml.nvmlDeviceGetPowerUsage),
                joules=self._thousandths(self._nvml.nvmlDeviceGetTotalEnergyConsumption),
                rest_seconds=self._card.rest_seconds,
            )
        except self._nvml.NVMLError as error:
            raise SensorError(f"{self.source} cannot be read: {error}. Check that `nvidia-smi` works.") from error

    def _thousandths(self, query: Callable[[object], int]) -> float | None:
        try:
            return query(self._handle) / 1000
        except self._nvml.NVMLError_NotSupported:
            return None
