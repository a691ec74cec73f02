"""Spreads a model's calls over its deployments."""

import asyncio
import logging
import math
import time
from collections import OrderedDict, defaultdict
from collections.abc import Awaitable, Callable, Mapping, Sequence
from dataclasses import dataclass, replace

from passgate.engine.records import Call, Request
from passgate.metering import tokens
from passgate.metering.billing import Bill
from passgate.metering.energy.spans import Energy
from passgate.providers import ModelSettings
from passgate.upstream import faults
from passgate.upstream.deployment_pool import MOST_WAITING, DeploymentPool, DeploymentState, QueueFull
from passgate.upstream.faults import Fault
from passgate.upstream.wire import errors

log = logging.getLogger("passgate")

LONGEST_WAIT = 600.0
MOST_HOMES = 20_000
_ACCESS = ("base_url", "api_key", "model", "provider", "api", "params")

Send = Callable[[float | None], Awaitable[None]]
"""Sends the call to `call.model`, within so many seconds."""


@dataclass(frozen=True, kw_only=True)
class DeploymentStatus:
    model: str
    deployment: str
    """Empty for a model that has only `concurrency`."""
    running: int
    waiting: int
    """A call that any of several deployments could serve is counted at one of them."""
    is_cooling: bool


class LoadBalancer:
    """Their load and health, which outlast a change of the config."""

    def __init__(self) -> None:
        self._fleets: defaultdict[str, DeploymentPool] = defaultdict(DeploymentPool)
        self._homes: OrderedDict[int, str | None] = OrderedDict()
        """Where each session, and each stored response, was last served."""

    def adopt(self, models: Mapping[str, ModelSettings]) -> None:
        """A new cap binds at once, also for requests that began under the old one."""
        wanted = {
            (name, each.deployment): each
            for name, model in models.items()
            for each in model.deployed
            if is_managed(model) or name in self._fleets
        }
        for (name, _), settings in wanted.items():
            lane = self._fleets[name].lane(settings)
            if any(getattr(lane.settings, key) != getattr(settings, key) for key in _ACCESS):
                lane.recover(math.inf)  # this may be what mends it
            lane.settings = settings
        for name, fleet in list(self._fleets.items()):
            fleet.dispatch()
            if not any(lane.running or lane.waiting for lane in fleet.lanes.values()):
                fleet.lanes = {key: lane for key, lane in fleet.lanes.items() if (name, key) in wanted}
                if name not in models or not is_managed(models[name]):
                    del self._fleets[name]

    def states(self) -> Sequence[DeploymentStatus]:
        """Of the models that have `deployments` or `concurrency`."""
        now = time.monotonic()
        return [
            DeploymentStatus(
                model=model,
                deployment=name or "",
                running=lane.running,
                waiting=lane.waiting,
                is_cooling=lane.is_cooling(now),
            )
            for model, fleet in list(self._fleets.items())
            for name, lane in list(fleet.lanes.items())
        ]

    def healthy_first(self, name: str, model: ModelSettings) -> Sequence[ModelSettings]:
        """For a question that takes no place, such as a count of tokens."""
        cooling = {state.deployment for state in self.states() if state.model == name and state.is_cooling}
        return sorted(model.deployed, key=lambda each: each.deployment in cooling)

    async def carry(self, request: Request, call: Call, send: Send) -> None:
        """Send the call to one deployment after another, until one does more than refuse it for free."""
        deadline = time.monotonic() + (call.most_seconds or math.inf)
        params, droppable = call.params, call.droppable
        fleet = self._fleets[call.attempt.model]
        choices = {fleet.lane(each): each for each in call.choices or call.model.deployed}
        untried = list(choices)
        call.usage, call.bill = tokens.REFUSED, Bill(usd=0.0)  # as it stands if the client leaves the queue
        while untried:
            if not (lane := await self._wait(request, call, fleet, untried, deadline)):
                return
            began = time.monotonic()
            try:
                _place(call, choices[lane], params, droppable)
                await send(max(deadline - began, 1e-3) if call.most_seconds else None)
                self._learn(request, call, lane, began, is_out_of_time=time.monotonic() >= deadline)
            finally:
                fleet.leave(lane, call)
            if not (call.fault and _may_move(request, call, call.fault)):
                return
            call.refusals[call.deployment] = call.fault
            untried.remove(lane)
        call.model = min(choices.values(), key=lambda each: _hopelessness(call.refusals[each.deployment]))
        call.deployment, call.fault = call.model.deployment, call.refusals[call.model.deployment]

    async def _wait(
        self, request: Request, call: Call, fleet: DeploymentPool, lanes: Sequence[DeploymentState], deadline: float
    ) -> DeploymentState | None:
        keeper = self._home(request, call, lanes, "response", _stored(request, "previous_response_id"))
        home = self._home(request, call, lanes, "session", request.session)
        seconds = min(deadline - time.monotonic(), LONGEST_WAIT)
        try:
            async with asyncio.timeout(seconds):
                return await fleet.enter(call, request.owner, [keeper] if keeper else lanes, home)
        except TimeoutError:
            why = f"no place came free within {max(seconds, 0):.3g} s"
        except QueueFull:
            why = f"{MOST_WAITING} calls are already waiting"
        body = errors.body("chat", 503, f"{call.attempt.model} is at its concurrency, and {why}", "model_busy")
        fault = faults.own(503, body)
        call.deployment, call.fault = None, replace(fault, headers={**fault.headers, "retry-after": "1"})
        return None

    def _home(
        self, request: Request, call: Call, lanes: Sequence[DeploymentState], kind: str, name: object
    ) -> DeploymentState | None:
        home = self._homes.get(_key(request, call, kind, name)) if name else None
        return next((lane for lane in lanes if lane.settings.deployment == home), None) if home else None

    def _learn(
        self, request: Request, call: Call, lane: DeploymentState, began: float, *, is_out_of_time: bool
    ) -> None:
        fault = call.fault
        if fault is None:
            lane.recover(began)
            self._remember(request, call, "session", request.session)
            if call.reply and call.reply.api == "responses":
                self._remember(request, call, "response", call.reply.native.get("id"))
            return
        # A limit that cut it short says nothing against a deployment that was at work, or had little of the time.
        if is_out_of_time and (call.accepted is not None or time.monotonic() - began < (call.most_seconds or 0) / 2):
            return
        if _is_the_deployments(request, fault):
            if call.deployment and not lane.pause:
                log.warning(
                    "deployment %s of %s is cooling down: %s", call.deployment, call.attempt.model, _gist(fault)
                )
            lane.fail(began, fault.retry_after)

    def _remember(self, request: Request, call: Call, kind: str, name: object) -> None:
        if name and call.deployment:
            self._homes[key := _key(request, call, kind, name)] = call.deployment
            self._homes.move_to_end(key)
            if len(self._homes) > MOST_HOMES:
                self._homes.popitem(last=False)


def is_managed(model: ModelSettings) -> bool:
    return bool(model.deployments or model.concurrency)


def _key(request: Request, call: Call, kind: str, name: object) -> int:
    return hash((call.attempt.model, request.owner, kind, str(name)))


def _stored(request: Request, key: str) -> object:
    return request.origin.body.get(key) if request.origin and request.origin.path == "responses" else None


def _place(call: Call, deployment: ModelSettings, params: Mapping[str, object], droppable: frozenset[str]) -> None:
    """What an earlier deployment rejected, this one may take."""
    call.model, call.deployment, call.droppable = deployment, deployment.deployment, droppable
    call.energy, call.energy_source = Energy(), None
    own = deployment.own_params.keys() - call.attempt.params.keys()
    call.params = {key: value for key, value in params.items() if key not in own}
    call.params |= {key: value for key, value in deployment.own_params.items() if key in own and value is not None}


def _may_be_stored_elsewhere(request: Request, fault: Fault) -> bool:
    is_stateful = _stored(request, "previous_response_id") or _stored(request, "conversation")
    return bool(is_stateful) and fault.status in (400, 404)


def _may_move(request: Request, call: Call, fault: Fault) -> bool:
    """A 500, 502 or 504 may have come after the model had done the work."""
    if call.usage.source != "refused" or call.accepted is not None:
        return False
    is_free = fault.status in (None, 429, 501, 503, 529) or fault.kind == "denied"
    return is_free or fault.detail.get("code") == "untranslatable" or _may_be_stored_elsewhere(request, fault)


def _is_the_deployments(request: Request, fault: Fault) -> bool:
    """Whether other requests would fail there too."""
    lacks_the_route = fault.is_no_such_route and request.path != "chat/completions"
    return fault.kind in ("transient", "denied") and not (lacks_the_route or _may_be_stored_elsewhere(request, fault))


def _hopelessness(fault: Fault) -> tuple[bool, bool, float]:
    """When all refuse, the client is told of the one that will serve soonest."""
    return fault.kind != "transient", fault.status is None, fault.retry_after or 0


def _gist(fault: Fault) -> str:
    """A server's own words may quote the prompt."""
    return f"status {fault.status}" if fault.status else "it gave no answer"
