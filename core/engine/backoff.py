"""What earlier attempts say about the next one: that it must wait, or that it cannot succeed."""

import time
from collections.abc import Sequence
from dataclasses import replace

from passgate.metering.tokens import length_limit
from passgate.providers import ModelSettings
from passgate.records import Call, CallPlan, Skipped
from passgate.upstream.faults import Fault

MAX_WAIT = 60.0
FIRST_BACKOFF, MAX_BACKOFF = 0.2, 2.0


def without_hopeless_deployments(plan: CallPlan, earlier: Sequence[Call]) -> CallPlan:
    """Keep the call from wherever it would end as an earlier one did. Raises Skipped if that is everywhere."""
    name = plan.attempt.model
    for other in (other for other in earlier if other.attempt.model == name):
        if other.reply and other.reply.finish_reason == "length" and not _has_more_room(plan, other.plan):
            raise Skipped(f"{name} was cut off under the same length limit", "reply_truncated")
        objections = [_objection(plan, other.plan, _fault_at(each, other)) for each in plan.deployments]
        if objections[0] and all(objections):
            raise objections[0]
        hopeful = (each for each, objection in zip(plan.deployments, objections, strict=True) if not objection)
        plan = replace(plan, only_deployments=tuple(hopeful))
    return plan


def _objection(plan: CallPlan, other: CallPlan, fault: Fault | None) -> Skipped | None:
    name = plan.attempt.model
    match fault and fault.kind:
        case "overflow" if plan.estimate_prompt() >= other.estimate_prompt():
            return Skipped(f"the messages do not fit the context of {name}", "context_overflow")
        case "bad_request" if plan.attempt.messages == other.attempt.messages:
            return Skipped(f"{name} rejects this request", "upstream")
        case "denied":
            return Skipped(f"{name} denies access", "forbidden")
    return None


def _fault_at(deployment: ModelSettings, call: Call) -> Fault | None:
    """A fault of no one deployment, such as a full queue, is that of all."""
    last = call.fault if call.exchange.deployment in (None, deployment.deployment) else None
    return call.exchange.refusals.get(deployment.deployment, last)


def _has_more_room(plan: CallPlan, cut_off: CallPlan) -> bool:
    new, old = length_limit(plan.params), length_limit(cut_off.params)
    return new != old and (new is None or old is None or new > old)


def seconds_to_wait(plan: CallPlan, earlier: Sequence[Call]) -> float:
    """Until some deployment of this model should be called again. Raises Skipped if that is too long."""
    same_model = [other for other in earlier if other.attempt.model == plan.attempt.model]
    if not same_model:
        return 0
    due, pause = min(_due(each, same_model) for each in plan.deployments)
    wait = due - time.time()
    if wait >= min(MAX_WAIT, plan.max_seconds or MAX_WAIT):
        raise Skipped(f"there is no time to wait {pause:.3g} s for {plan.attempt.model}", "upstream")
    return max(wait, 0)


def _due(deployment: ModelSettings, calls: Sequence[Call]) -> tuple[float, float]:
    """When it may be called again, and after how long a pause."""
    there = [call for call in calls if call.exchange.deployment == deployment.deployment or _fault_at(deployment, call)]
    if not there or not (fault := _fault_at(deployment, there[-1])) or fault.kind != "transient":
        return 0, 0
    pause = fault.retry_after
    if pause is None:
        pause = min(FIRST_BACKOFF * 2 ** (len(there) - 1), MAX_BACKOFF)
    return there[-1].plan.started_at + there[-1].seconds + pause, pause
