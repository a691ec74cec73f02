"""A bounded set of warm boxes, and the jobs that wait for one."""

import asyncio
import logging

from passgate.jobs import Environment, SandboxSettings, SandboxUnavailable
from passgate.sandbox.backend import Backend
from passgate.sandbox.boxes import Box, BoxLost, NotBegun, Ticket

log = logging.getLogger(__name__)

REFILL_SECONDS = 0.5
"""The pause before unused places are filled, so that boxes which keep dying do not spin."""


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
        if self._refill:
            self._refill.cancel()
        for ticket in self._waiting:
            ticket.fail(BoxLost("the sandbox was closed"))
        for box in self._boxes:
            box.retire()
        if self._lives:
            await asyncio.wait(self._lives)

    def _dispatch(self) -> None:
        # A job that no box could serve gets the first free place, so that no owner starves. The others
        # take boxes as they are, out of turn if need be: replacing one costs as much as a hundred jobs.
        for ticket in self._waiting:
            if ticket.report.done():
                continue
            fitting = [box for box in self._boxes if box.fits(ticket)]
            if idle := [box for box in fitting if box.state == "idle"]:
                min(idle, key=lambda box: box.owner is None).take(ticket)
                self._latest = ticket.environment
            elif ticket.environment not in self.usable and not fitting:
                ticket.fail(NotBegun("no box could be started"))
            elif not fitting:
                self._start(ticket.environment)
        taken = {box.ticket for box in self._boxes}
        self._waiting = [t for t in self._waiting if t not in taken and not t.report.done()]

        # Places that are still free go to jobs that would otherwise wait behind a running one.
        coming = [box for box in self._boxes if box.state in ("starting", "sweeping")]
        for ticket in self._waiting:
            if promised := next((box for box in coming if box.fits(ticket)), None):
                coming.remove(promised)
            elif ticket.environment in self.usable and not self._start(ticket.environment):
                break

        if not self._refill and self._latest in self.usable and len(self._boxes) < self._settings.pool:
            self._refill = asyncio.get_running_loop().call_later(REFILL_SECONDS, self._fill)

    def _fill(self) -> None:
        self._refill = None
        while self._latest in self.usable and len(self._boxes) < self._settings.pool:
            self._start(self._latest)

    def _start(self, environment: Environment) -> bool:
        """Start a box in an empty place, or else in that of a box which is leaving or idle."""
        before = None
        if len(self._boxes) >= self._settings.pool:
            spare = [box for box in self._boxes if box.state in ("leaving", "idle")]
            if not spare:
                return False
            evicted = min(spare, key=lambda box: box.state == "idle")
            evicted.retire()
            before = self._boxes.pop(evicted)
        box = Box(environment, self._settings)
        self._boxes[box] = life = asyncio.create_task(self._live(box, before))
        self._lives.add(life)
        life.add_done_callback(self._lives.discard)
        return True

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
