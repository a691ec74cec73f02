"""A bounded set of warm boxes, and the jobs that wait for one."""

import asyncio
import logging
import time
from collections.abc import Sequence

from passgate.jobs import Environment, SandboxSettings, SandboxUnavailable
from passgate.sandbox.backend import Backend
from passgate.sandbox.boxes import Box, BoxLost, NotBegun, Ticket

log = logging.getLogger(__name__)

REFILL_SECONDS = 0.5
"""The pause before unused places are filled, so that boxes which keep dying do not spin."""
TURN_SECONDS = 2.0
"""How long an owner who has work keeps a box that others wait for."""


class Pool:
    def __init__(self, backend: Backend, settings: SandboxSettings) -> None:
        self.usable: set[Environment] = set()
        """Where boxes may be started. An environment drops out when one fails to."""
        self._backend = backend
        self._settings = settings
        self._boxes: dict[Box, asyncio.Task[None]] = {}
        self._lives: set[asyncio.Task[None]] = set()
        self._waiting: list[Ticket] = []
        self._latest: Environment | None = None
        """What to fill spare places with: the last environment whose box was seen to work."""
        self._refill: asyncio.TimerHandle | None = None
        self._review: asyncio.TimerHandle | None = None

    @property
    def running(self) -> int:
        return sum(box.state == "busy" for box in list(self._boxes))

    def owners(self, environment: Environment) -> list[str | None]:
        """Of its boxes. None is that of one which anybody may take."""
        return [box.owner for box in self._boxes if box.environment == environment and box.state != "leaving"]

    def has_idle_box(self, environment: Environment, owner: str) -> bool:
        return any(box.environment == environment and box.owner in (None, owner) for box in self._idle())

    def distrust(self) -> None:
        """Begin no job until the back end has been prepared again. Those that wait may go elsewhere."""
        self.usable.clear()
        for ticket in self._pending():
            ticket.fail(NotBegun("its host stopped answering"))
        for box in self._idle():
            box.retire()

    async def submit(self, ticket: Ticket) -> bytes:
        """The box's report. Raises BoxLost."""
        self._waiting.append(ticket)
        self._dispatch()
        try:
            return await ticket.report
        except asyncio.CancelledError:
            self._waiting = [other for other in self._waiting if other is not ticket]
            for box in self._boxes:
                if box.ticket is ticket:
                    box.cancel()
            raise

    async def close(self) -> None:
        self.usable.clear()
        for timer in filter(None, (self._refill, self._review)):
            timer.cancel()
        for ticket in self._waiting:
            ticket.fail(BoxLost("the sandbox was closed"))
        for box in self._boxes:
            box.retire()
        if self._lives:
            await asyncio.wait(self._lives)

    def _dispatch(self) -> None:
        # Replacing a box costs as much as a hundred jobs, so jobs take boxes as they are, out of turn if need be.
        # But one that no box could serve waits only until some box has had its turn, so that no owner starves.
        now = time.monotonic()
        for ticket in self._pending():
            had_turn = [box for box in self._idle() if now - (box.first_used or now) > TURN_SECONDS]
            if not had_turn or now - ticket.since < TURN_SECONDS:
                break
            if not self._fitting(ticket):
                self._start_for(ticket, had_turn)
        for ticket in self._pending():
            if idle := [box for box in self._idle() if box.fits(ticket)]:
                min(idle, key=lambda box: box.owner is None).take(ticket)
                self._latest = ticket.environment
        for ticket in self._pending():
            if self._fitting(ticket):
                continue
            if ticket.environment not in self.usable:
                ticket.fail(NotBegun("no box could be started"))
            self._start_for(ticket, self._idle())
        self._waiting = self._pending()
        self._widen(now)

        loop = asyncio.get_running_loop()
        if not self._refill and self._latest in self.usable and len(self._boxes) < self._settings.pool:
            self._refill = loop.call_later(REFILL_SECONDS, self._fill)
        if not self._review and self._waiting:
            self._review = loop.call_later(TURN_SECONDS, self._look_again)

    def _widen(self, now: float) -> None:
        """Places that are still free go to jobs that would otherwise wait behind a running one."""
        coming = [box for box in self._boxes if box.state in ("starting", "sweeping")]
        for ticket in self._waiting:
            if promised := next((box for box in coming if box.fits(ticket)), None):
                coming.remove(promised)
            elif ticket.environment in self.usable:
                spare = [box for box in self._idle() if now - box.idle_since > TURN_SECONDS]
                if not self._start_for(ticket, spare):
                    break

    def _pending(self) -> list[Ticket]:
        return [ticket for ticket in self._waiting if not (ticket.is_taken or ticket.report.done())]

    def _idle(self) -> list[Box]:
        return [box for box in self._boxes if box.state == "idle"]

    def _fitting(self, ticket: Ticket) -> bool:
        return any(box.fits(ticket) for box in self._boxes)

    def _look_again(self) -> None:
        self._review = None
        self._dispatch()

    def _fill(self) -> None:
        self._refill = None
        while self._latest in self.usable and len(self._boxes) < self._settings.pool:
            self._start(Box(self._latest, self._settings), None)

    def _start_for(self, ticket: Ticket, idle: Sequence[Box]) -> bool:
        """Start a box in an empty place, or else in that of one which is leaving, or the longest idle of these."""
        if ticket.environment not in self.usable:
            return False
        before = None
        if len(self._boxes) >= self._settings.pool:
            if not (spare := [box for box in self._boxes if box.state == "leaving"] or idle):
                return False
            evicted = min(spare, key=lambda box: box.idle_since)
            evicted.retire()
            before = self._boxes.pop(evicted)
        self._start(Box(ticket.environment, self._settings, None if ticket.payload is None else ticket.owner), before)
        return True

    def _start(self, box: Box, before: asyncio.Task[None] | None) -> None:
        self._boxes[box] = life = asyncio.create_task(self._live(box, before))
        self._lives.add(life)
        life.add_done_callback(self._lives.discard)

    async def _live(self, box: Box, before: asyncio.Task[None] | None) -> None:
        try:
            if before:
                await asyncio.wait([before])
            await box.live(self._backend, self._dispatch)
        except Exception as error:
            if not isinstance(error, SandboxUnavailable):
                log.exception("a box failed")
            self.usable.discard(box.environment)
            self._latest = None
            self._boxes.pop(box, None)
            for ticket in self._waiting:
                if ticket.environment == box.environment and not any(b.fits(ticket) for b in self._boxes):
                    ticket.fail(NotBegun(str(error)))
        except asyncio.CancelledError:  # the loop is shutting down, so start nothing more
            self.usable.clear()
            raise
        finally:
            self._boxes.pop(box, None)
            self._dispatch()
