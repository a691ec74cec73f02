"""What a team's own hardware costs to run."""

from dataclasses import dataclass

from passgate.metering.energy.spans import Energy

JOULES_PER_KWH = 3.6e6


@dataclass(frozen=True)
class Tariff:
    electricity: float
    usd_per_hour: float | None = None

    @classmethod
    def of(cls, electricity: float | None, usd_per_hour: float | None) -> "Tariff | None":
        return None if electricity is None else cls(electricity, usd_per_hour)

    @property
    def source(self) -> str:
        return "electricity" if self.usd_per_hour is None else "electricity+hardware"

    def usd(self, energy: Energy) -> float | None:
        if energy.gross_joules is None or energy.device_seconds is None:
            return None
        hardware = (self.usd_per_hour or 0) * energy.device_seconds / 3600
        return energy.gross_joules / JOULES_PER_KWH * self.electricity + hardware
