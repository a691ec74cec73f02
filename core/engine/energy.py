"""Samples a meter's devices on a thread, and shares their energy among the calls in flight."""

import asyncio
import logging
import statistics
import threading
import time
from collections import deque
from collections.abc import Sequence
from dataclasses import dataclass

from passgate.config.loading import MeterConfig
from passgate.engine.tokens import Usage
from passgate.sensors import Sensor, SensorError

log = logging.getLogger("passgate")

BUSY_INTERVAL, QUIET_INTERVAL, SETTLE_SECONDS = 0.04, 0.5, 2.0


@dataclass(frozen=True, kw_only=True)
class Energy:
    joules: float | None = None
    gross_joules: float | None = None
    method: str | None = None
    source: str | None = None


@dataclass(eq=False)
class Span:
    gross_joules: float = 0.0
    idle_seconds: float = 0.0
    shared: bool = False
    broken: bool = False


class Meter:
    def __init__(self, name: str, config: MeterConfig) -> None:
        self._name = name
        self._config = config
        self._sensors: Sequence[Sensor] = ()
        self._spans: set[Span] = set()
        self._quiet_watts: deque[float] = deque(maxlen=120)
        self._watts: float | None = None
        self._counted_to = time.monotonic()
        self._last_busy = -SETTLE_SECONDS
        self._lock = threading.Lock()
        self._wake = threading.Event()
        self._running = True
        self._thread = threading.Thread(target=self._sample, name=f"meter {name}", daemon=True)

    async def start(self) -> None:
        await asyncio.to_thread(self._read)
        self._thread.start()

    def close(self) -> None:
        self._running = False
        self._wake.set()

    def begin(self) -> Span:
        span = Span()
        with self._lock:
            self._count()
            self._spans.add(span)
        self._wake.set()
        return span

    async def end(self, span: Span, usage: Usage) -> Energy:
        with self._lock:
            self._count()
            self._spans.discard(span)
            idle = self._config.settings.idle_watts
            if idle is None and self._quiet_watts:
                idle = statistics.median(self._quiet_watts)
        if span.broken:
            return Energy()
        return Energy(
            joules=None if idle is None else max(span.gross_joules - idle * span.idle_seconds, 0),
            gross_joules=span.gross_joules,
            method="shared" if span.shared else "measured",
            source=",".join(sensor.source for sensor in self._sensors),
        )

    def _sample(self) -> None:
        while self._running:
            self._wake.wait(BUSY_INTERVAL if self._spans else QUIET_INTERVAL)
            self._wake.clear()
            self._read()

    def _read(self) -> None:
        watts = None
        try:
            self._sensors = self._sensors or self._config.find()
            watts = sum(sensor.read().watts or 0 for sensor in self._sensors)
        except SensorError as error:
            if self._watts is not None or not self._thread.is_alive():
                log.warning("meter %s gives no reading: %s", self._name, error)
        with self._lock:
            self._watts = watts
            self._count()
            if watts is not None and time.monotonic() - self._last_busy > SETTLE_SECONDS:
                self._quiet_watts.append(watts)

    def _count(self) -> None:
        now = time.monotonic()
        share = (now - self._counted_to) / max(len(self._spans), 1)
        self._counted_to = now
        for span in self._spans:
            self._last_busy = now
            span.shared |= len(self._spans) > 1
            span.broken |= self._watts is None
            span.gross_joules += (self._watts or 0) * share
            span.idle_seconds += share
