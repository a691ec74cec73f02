"""What earlier attempts say about the next one: that it must wait, or that it cannot succeed."""

import time
from collections.abc import Sequence

from passgate.engine import faults
from passgate.engine.faults import Fault
from passgate.engine.limits import Skipped, prompt_estimate
from passgate.engine.records import Call
from passgate.engine.tokens import length_limit

LONGEST_WAIT = 60.0
FIRST_BACKOFF, LONGEST_BACKOFF = 0.2, 2.0


def overflow(call: Call) -> Fault | None:
    context = call.model.context
    if context and (estimate := prompt_estimate(call)) > context:
        return faults.overflow(call.attempt.model, estimate, context)
    return None


def rule_out(call: Call, earlier: Sequence[Call]) -> None:
    """Raises Skipped if this call would end as an earlier one did."""
    name = call.attempt.model
    for other in earlier:
        if other.attempt.model != name:
            continue
        if other.reply and other.reply.finish_reason == "length" and not _has_more_room(call, other):
            raise Skipped(f"{name} was cut off under the same length limit")
        match other.fault and other.fault.kind:
            case "overflow" if prompt_estimate(call) >= prompt_estimate(other):
                raise Skipped(f"the messages do not fit the context of {name}")
            case "bad_request" if call.attempt.messages == other.attempt.messages:
                raise Skipped(f"{name} rejects this request")
            case "denied":
                raise Skipped(f"{name} denies access")


def _has_more_room(call: Call, cut_off: Call) -> bool:
    new, old = length_limit(call.params), length_limit(cut_off.params)
    return new != old and (new is None or old is None or new > old)


def wait_before(call: Call, earlier: Sequence[Call]) -> float:
    """Seconds until this model should be called again. Raises Skipped if that is too long."""
    own = [other for other in earlier if other.attempt.model == call.attempt.model]
    if not own or not (fault := own[-1].fault) or fault.kind != "transient":
        return 0
    pause = fault.retry_after
    if pause is None:
        pause = min(FIRST_BACKOFF * 2 ** (len(own) - 1), LONGEST_BACKOFF)
    wait = own[-1].started_at + own[-1].seconds + pause - time.time()
    if wait >= min(LONGEST_WAIT, call.most_seconds or LONGEST_WAIT):
        raise Skipped(f"there is no time to wait {pause:.3g} s for {call.attempt.model}")
    return max(wait, 0)
