"""The deployments of one model: their load and health, and the calls that wait for one of them.

Failover is in `load_balancer.py`.
"""

import asyncio
import math
import time
from collections import deque
from collections.abc import Hashable, Sequence
from dataclasses import dataclass, field

from passgate.providers import Deployment, ModelSettings
from passgate.records import Exchange

FIRST_COOLDOWN, MAX_COOLDOWN = 5.0, 60.0
MAX_RETRY_AFTER = 3600.0
MAX_WAITING = 1024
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
    """Among equally loaded deployments, the lowest is next."""
    pause: float = 0
    """The length of its last cool-down, or 0 once it has served a call again."""
    failed_at: float = -math.inf
    cools_until: float = -math.inf
    probe: Exchange | None = None

    @property
    def weight(self) -> float:
        return self.settings.weight if isinstance(self.settings, Deployment) else 1

    @property
    def has_room(self) -> bool:
        return self.running < (self.settings.concurrency or math.inf)

    def is_cooling(self, now: float) -> bool:
        return now < self.cools_until or (self.probe is not None and self.probe.accepted_headers is None)

    def fail(self, began: float, retry_after: float | None) -> None:
        now = time.monotonic()
        if began >= self.failed_at:  # calls that were under way together tell of one failure
            self.pause, self.failed_at = min(2 * self.pause or FIRST_COOLDOWN, MAX_COOLDOWN), now
            self.cools_until = max(self.cools_until, now + self.pause if retry_after is None else now)
        if retry_after is not None:
            self.cools_until = max(self.cools_until, now + min(retry_after, MAX_RETRY_AFTER))

    def recover(self, began: float) -> None:
        if began >= self.failed_at:
            self.pause, self.cools_until = 0, -math.inf


@dataclass(eq=False)
class _Waiter:
    exchange: Exchange
    candidates: Sequence[DeploymentState]
    preferred: DeploymentState | None
    assigned: asyncio.Future[DeploymentState] = field(default_factory=asyncio.Future)


class DeploymentPool:
    def __init__(self) -> None:
        self.states: dict[str | None, DeploymentState] = {}
        self._queues: dict[Hashable, deque[_Waiter]] = {}
        """They take turns. Within one, all want the same deployments, so nobody is held up by the first."""
        self._clock = 0.0
        self._timer: asyncio.TimerHandle | None = None

    def state_of(self, settings: ModelSettings) -> DeploymentState:
        return self.states.get(settings.deployment) or self.states.setdefault(
            settings.deployment, DeploymentState(settings)
        )

    async def acquire(
        self, exchange: Exchange, owner: str, candidates: Sequence[DeploymentState], preferred: DeploymentState | None
    ) -> DeploymentState:
        """Take a place in one of these, which must be given back by `release`. Raises QueueFull."""
        self.dispatch()
        if state := self._assign(exchange, candidates, preferred):
            return state
        key = (owner, *candidates)
        queue = self._queues.setdefault(key, deque())
        if len(queue) >= MAX_WAITING:
            raise QueueFull
        queue.append(waiter := _Waiter(exchange, candidates, preferred))
        counted = min(candidates, key=lambda state: state.waiting / state.weight)
        counted.waiting += 1
        self._wake_after_cooling()
        try:
            return await waiter.assigned
        except asyncio.CancelledError:
            if not waiter.assigned.cancelled():  # its turn came in the same instant
                self.release(waiter.assigned.result(), exchange)
            elif waiter in queue:
                queue.remove(waiter)
                if not queue:
                    del self._queues[key]
            raise
        finally:
            counted.waiting -= 1

    def release(self, state: DeploymentState, exchange: Exchange) -> None:
        state.running -= 1
        if state.probe is exchange:
            state.probe = None
        self.dispatch()

    def dispatch(self) -> None:
        while self._queues and any(self._serve(key) for key in list(self._queues)):
            pass
        self._wake_after_cooling()

    def _serve(self, key: Hashable) -> bool:
        queue = self._queues[key]
        waiter = queue[0]
        if not waiter.assigned.cancelled():
            if not (state := self._assign(waiter.exchange, waiter.candidates, waiter.preferred)):
                return False
            waiter.assigned.set_result(state)
        queue.popleft()
        del self._queues[key]
        if queue:
            self._queues[key] = queue
        return True

    def _assign(
        self, exchange: Exchange, candidates: Sequence[DeploymentState], preferred: DeploymentState | None
    ) -> DeploymentState | None:
        now = time.monotonic()
        healthy = [state for state in candidates if not state.is_cooling(now)]
        if not (free := [state for state in healthy or candidates if state.has_room]):
            return None
        if not healthy:
            state = min(free, key=lambda state: state.cools_until)
        elif preferred and preferred in free:
            state = preferred
        else:
            state = min(free, key=lambda state: (state.running / state.weight, state.due))
            self._clock = max(self._clock, min(each.due for each in free))
            # A deployment that was unavailable has no turns to make up, nor does one that was alone owe any.
            state.due = min(max(state.due, self._clock), self._clock + 1 / state.weight) + 1 / state.weight
        state.running += 1
        if healthy and state.pause and not state.probe:
            state.probe = exchange
        return state

    def _wake_after_cooling(self) -> None:
        if self._timer:
            self._timer.cancel()
            self._timer = None
        if self._queues:
            now = time.monotonic()
            if ends := [state.cools_until for state in self.states.values() if state.cools_until > now]:
                self._timer = asyncio.get_running_loop().call_later(min(ends) - now, self.dispatch)
