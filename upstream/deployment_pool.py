"""The deployments of one model: their load and health, and the calls that wait for one of them."""

import asyncio
import math
import time
from collections import deque
from collections.abc import Hashable, Sequence
from dataclasses import dataclass, field

from passgate.engine.records import Call
from passgate.providers import Deployment, ModelSettings

FIRST_COOLING, LONGEST_COOLING = 5.0, 60.0
LONGEST_RETRY_AFTER = 3600.0
MOST_WAITING = 1024
"""For each key, so that one key's flood shuts no other out."""


class QueueFull(Exception):
    pass


@dataclass(eq=False)
class DeploymentState:
    """One deployment."""

    settings: ModelSettings
    running: int = 0
    waiting: int = 0
    due: float = 0
    """Among equally loaded lanes, the lowest is next."""
    pause: float = 0
    """The length of its last cool-down, or 0 once it has served a call again."""
    failed_at: float = -math.inf
    cools_until: float = -math.inf
    trial: Call | None = None

    @property
    def weight(self) -> float:
        return self.settings.weight if isinstance(self.settings, Deployment) else 1

    @property
    def has_room(self) -> bool:
        return self.running < (self.settings.concurrency or math.inf)

    def is_cooling(self, now: float) -> bool:
        return now < self.cools_until or (self.trial is not None and self.trial.accepted is None)

    def fail(self, began: float, retry_after: float | None) -> None:
        now = time.monotonic()
        if began >= self.failed_at:  # calls that were under way together tell of one failure
            self.pause, self.failed_at = min(2 * self.pause or FIRST_COOLING, LONGEST_COOLING), now
            self.cools_until = max(self.cools_until, now + self.pause if retry_after is None else now)
        if retry_after is not None:
            self.cools_until = max(self.cools_until, now + min(retry_after, LONGEST_RETRY_AFTER))

    def recover(self, began: float) -> None:
        if began >= self.failed_at:
            self.pause, self.cools_until = 0, -math.inf


@dataclass(eq=False)
class _Waiter:
    call: Call
    lanes: Sequence[DeploymentState]
    home: DeploymentState | None
    seated: asyncio.Future[DeploymentState] = field(default_factory=asyncio.Future)


class DeploymentPool:
    def __init__(self) -> None:
        self.lanes: dict[str | None, DeploymentState] = {}
        self._queues: dict[Hashable, deque[_Waiter]] = {}
        """They take turns. Within one, all want the same lanes, so nobody is held up by the first."""
        self._clock = 0.0
        self._timer: asyncio.TimerHandle | None = None

    def lane(self, settings: ModelSettings) -> DeploymentState:
        return self.lanes.get(settings.deployment) or self.lanes.setdefault(
            settings.deployment, DeploymentState(settings)
        )

    async def enter(
        self, call: Call, owner: str, lanes: Sequence[DeploymentState], home: DeploymentState | None
    ) -> DeploymentState:
        """Take a place in one of these, which must be given back by `leave`. Raises QueueFull."""
        self.dispatch()
        if lane := self._seat(call, lanes, home):
            return lane
        key = (owner, *lanes)
        queue = self._queues.setdefault(key, deque())
        if len(queue) >= MOST_WAITING:
            raise QueueFull
        queue.append(waiter := _Waiter(call, lanes, home))
        counted = min(lanes, key=lambda lane: lane.waiting / lane.weight)
        counted.waiting += 1
        self._wake_after_cooling()
        try:
            return await waiter.seated
        except asyncio.CancelledError:
            if not waiter.seated.cancelled():  # its turn came in the same instant
                self.leave(waiter.seated.result(), call)
            elif waiter in queue:
                queue.remove(waiter)
                if not queue:
                    del self._queues[key]
            raise
        finally:
            counted.waiting -= 1

    def leave(self, lane: DeploymentState, call: Call) -> None:
        lane.running -= 1
        if lane.trial is call:
            lane.trial = None
        self.dispatch()

    def dispatch(self) -> None:
        while self._queues and any(self._serve(key) for key in list(self._queues)):
            pass
        self._wake_after_cooling()

    def _serve(self, key: Hashable) -> bool:
        queue = self._queues[key]
        waiter = queue[0]
        if not waiter.seated.cancelled():
            if not (lane := self._seat(waiter.call, waiter.lanes, waiter.home)):
                return False
            waiter.seated.set_result(lane)
        queue.popleft()
        del self._queues[key]
        if queue:
            self._queues[key] = queue
        return True

    def _seat(
        self, call: Call, lanes: Sequence[DeploymentState], home: DeploymentState | None
    ) -> DeploymentState | None:
        now = time.monotonic()
        healthy = [lane for lane in lanes if not lane.is_cooling(now)]
        if not (free := [lane for lane in healthy or lanes if lane.has_room]):
            return None
        if not healthy:
            lane = min(free, key=lambda lane: lane.cools_until)
        elif home and home in free:
            lane = home
        else:
            lane = min(free, key=lambda lane: (lane.running / lane.weight, lane.due))
            self._clock = max(self._clock, min(each.due for each in free))
            # A lane that was away has no turns to make up, nor does one that was alone owe any.
            lane.due = min(max(lane.due, self._clock), self._clock + 1 / lane.weight) + 1 / lane.weight
        lane.running += 1
        if healthy and lane.pause and not lane.trial:
            lane.trial = call
        return lane

    def _wake_after_cooling(self) -> None:
        if self._timer:
            self._timer.cancel()
            self._timer = None
        if self._queues:
            now = time.monotonic()
            if ends := [lane.cools_until for lane in self.lanes.values() if lane.cools_until > now]:
                self._timer = asyncio.get_running_loop().call_later(min(ends) - now, self.dispatch)
