"""The seam between the engine and whatever reads a device's power."""

from dataclasses import dataclass
from typing import Protocol


@dataclass(frozen=True, kw_only=True)
class Reading:
    watts: float | None = None
    joules: float | None = None
    """A counter's running total, where the device has one that works."""


class SensorError(Exception):
    """There is no reading now. The message says why."""


class Sensor(Protocol):
    """One device. It is read from a thread of its own, so it may block."""

    source: str
    """What is read, for the ledger and `doctor`."""

    def read(self) -> Reading:
        """Raises SensorError."""
