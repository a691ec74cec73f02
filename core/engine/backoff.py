"""What earlier attempts say about the next one: that it must wait, or that it cannot succeed."""

import time
from collections.abc import Sequence

from passgate.engine.limits import Skipped
from passgate.engine.records import Call
from passgate.metering.tokens import length_limit
from passgate.providers import ModelSettings
from passgate.upstream import faults
from passgate.upstream.faults import Fault

LONGEST_WAIT = 60.0
FIRST_BACKOFF, LONGEST_BACKOFF = 0.2, 2.0


def overflow(call: Call) -> Fault | None:
    """It also keeps the call from the deployments that are too small for it."""
    deployed = call.model.deployed
    if not (contexts := [each.context for each in deployed if each.context]):
        return None
    estimate = call.prompt_estimate
    call.choices = tuple(each for each in deployed if estimate <= (each.context or estimate))
    return None if call.choices else faults.overflow(call.attempt.model, estimate, max(contexts))


def rule_out(call: Call, earlier: Sequence[Call]) -> None:
    """Keep the call from wherever it would end as an earlier one did. Raises Skipped if that is everywhere."""
    name = call.attempt.model
    for other in earlier:
        if other.attempt.model != name:
            continue
        if other.reply and other.reply.finish_reason == "length" and not _has_more_room(call, other):
            raise Skipped(f"{name} was cut off under the same length limit")
        choices = call.choices or call.model.deployed
        reasons = [_hopeless_because(call, other, _fault_at(each, other)) for each in choices]
        if all(reasons):
            raise Skipped(reasons[0])
        call.choices = tuple(each for each, reason in zip(choices, reasons, strict=True) if not reason)


def _hopeless_because(call: Call, other: Call, fault: Fault | None) -> str | None:
    name = call.attempt.model
    match fault and fault.kind:
        case "overflow" if call.prompt_estimate >= other.prompt_estimate:
            return f"the messages do not fit the context of {name}"
        case "bad_request" if call.attempt.messages == other.attempt.messages:
            return f"{name} rejects this request"
        case "denied":
            return f"{name} denies access"
    return None


def _fault_at(deployment: ModelSettings, call: Call) -> Fault | None:
    """A fault of no one deployment, such as a full queue, is that of all."""
    last = call.fault if call.deployment in (None, deployment.deployment) else None
    return call.refusals.get(deployment.deployment, last)


def _has_more_room(call: Call, cut_off: Call) -> bool:
    new, old = length_limit(call.params), length_limit(cut_off.params)
    return new != old and (new is None or old is None or new > old)


def wait_before(call: Call, earlier: Sequence[Call]) -> float:
    """Seconds until some deployment of this model should be called again. Raises Skipped if that is too long."""
    own = [other for other in earlier if other.attempt.model == call.attempt.model]
    if not own:
        return 0
    due, pause = min(_due(each, own) for each in call.choices or call.model.deployed)
    wait = due - time.time()
    if wait >= min(LONGEST_WAIT, call.most_seconds or LONGEST_WAIT):
        raise Skipped(f"there is no time to wait {pause:.3g} s for {call.attempt.model}")
    return max(wait, 0)


def _due(deployment: ModelSettings, own: Sequence[Call]) -> tuple[float, float]:
    """When it may be called again, and after how long a pause."""
    there = [other for other in own if other.deployment == deployment.deployment or _fault_at(deployment, other)]
    if not there or not (fault := _fault_at(deployment, there[-1])) or fault.kind != "transient":
        return 0, 0
    pause = fault.retry_after
    if pause is None:
        pause = min(FIRST_BACKOFF * 2 ** (len(there) - 1), LONGEST_BACKOFF)
    return there[-1].started_at + there[-1].seconds + pause, pause
