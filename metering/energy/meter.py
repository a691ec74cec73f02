"""A meter whose sensors this process reads, and whose figures it writes to the ledger."""

import hashlib
import math
import socket
import time
from collections.abc import Callable, Sequence

from passgate.ledger.database import spool_of
from passgate.ledger.writer import Writer
from passgate.metering.energy.call_meter import earlier_solo_calls
from passgate.metering.energy.device_meter import (
    PEER_SECONDS,
    PERIOD_SECONDS,
    SETTLE_INTERVAL,
    SLICES_AT_ONCE,
    DeviceMeter,
)
from passgate.metering.energy.peers import Peers
from passgate.metering.energy.rows import Settlement
from passgate.metering.energy.spans import Energy, Span
from passgate.metering.energy.tariff import Tariff
from passgate.sensors import Sensor


class Meter(DeviceMeter):
    def __init__(
        self,
        name: str,
        find: Callable[[], Sequence[Sensor]],
        idle_watts: float | None,
        tariff: Tariff | None,
        writer: Writer,
    ) -> None:
        super().__init__(name, find, idle_watts)
        self.tariff = tariff
        self._writer = writer
        self._own: dict[tuple[str, int], Span] = {}
        self._published: object = None

    def start(self) -> None:
        folder = f"meter-{hashlib.sha256(self._name.encode()).hexdigest()[:16]}"
        self._peers = Peers(spool_of(self._writer.engine.url) / folder)
        for call in earlier_solo_calls(self._writer.engine, self._name):
            self._attributor.costs.observe(*call)
        super().start()

    def close(self) -> None:
        super().close()
        self._peers.close()

    def begin(self, request_id: str, number: int, model: str) -> Span:
        span = Span(request_id=request_id, number=number, model=model, start=time.monotonic())
        with self._lock:
            if not self.is_hung:  # or spans would pile up
                self._own[span.key] = span
                self._track(span)
        return span

    def end(self, span: Span) -> Energy:
        with self._lock:
            if span.key not in self._own:
                return Energy()
            self._own[span.key] = span
            self._track(span)
            return Energy() if span.fate == "refused" else self._attributor.estimate(span, self._sampler.watts)

    def _may_have_unknown_calls(self, now: float) -> bool:
        return bool(len(self._peers))

    def _follow_others(self, now: float) -> None:
        if not len(self._peers) and now - self._settled_at < SETTLE_INTERVAL:
            return
        updates = list(self._peers.updates(now))
        with self._lock:
            for span in updates:
                self._track(span)
            self._own = {key: span for key, span in self._own.items() if now - span.until < 10 * PEER_SECONDS}
            own = list(self._own.values())
        if own != self._published:  # alone too, or a newcomer would take their power for idle
            self._peers.publish(own)
            self._published = own

    def _settle(self, *, last: bool = False) -> None:
        writes = self._peers.is_writer()
        if writes and (written_to := self._peers.written_to) < time.monotonic():  # or it is from another boot
            self._attributor.totals_from = written_to
        # A process that does not write stays further behind, so that it can take over without a gap.
        delay = 0 if last or not len(self._peers) else PEER_SECONDS if writes else 2 * PEER_SECONDS
        with self._lock:
            settled = list(self._attributor.settle(time.monotonic() - delay, math.inf if last else SLICES_AT_ONCE))
            is_due = last or not writes or time.monotonic() - self._period_began >= PERIOD_SECONDS
            period = self._take_period(socket.gethostname()) if is_due else None
        if writes and (settled or period):
            settlements = [Settlement(*span.key, energy).row(self.tariff) for span, energy in settled]
            self._writer.write({"settlements": settlements, "energy": [period.row(self._name)] if period else []})
        if writes and period:
            self._peers.written_to = self._attributor.settled_to
