"""A result as the ledger stores it, and as the reply's `passgate` object tells it."""

from dataclasses import asdict
from typing import Any

from passgate.engine.records import Call, Result
from passgate.metering.tokens import length_limit
from passgate.policy import Message
from passgate.upstream.wire.values import text_of

MOST_STORED_CHARACTERS = 200_000
MOST_NAMED = 50


def summary(result: Result) -> dict[str, Any]:
    check = result.check
    told: dict[str, Any] = {"id": result.request.id, "verdict": result.verdict}
    if result.reason:
        told["reason"] = result.reason
    if check and check.flags:
        told["flags"] = list(dict.fromkeys(check.flags))
    if check and check.set_aside:
        told["set_aside"] = list(check.set_aside[:MOST_NAMED])
    if result.reported:
        told["reported"] = result.reported
    told["attempts"] = [_outline(call) for call in result.calls]
    for figure in ("prompt_tokens", "completion_tokens", "usd", "joules"):
        told[figure] = result.total(figure)
    for figure in ("usd", "joules"):
        if told[figure] is None:
            told[f"known_{figure}"] = result.known(figure)
    if any(call.usage.source == "estimated" for call in result.calls):
        told["estimated_tokens"] = True
    return told


def _outline(call: Call) -> dict[str, Any]:
    return {
        "model": call.attempt.model,
        "action": call.action,
        "verdict": call.check.verdict if call.check else None,
        "failure": call.check.failure if call.check else call.fault and "upstream",
    }


def request_row(result: Result) -> dict[str, Any]:
    request, served, tests = result.request, result.served, result.request.tests
    tested_in = "agent" if result.reported else next((call.tested_in for call in result.calls if call.tested_in), None)
    figures = ("prompt_tokens", "cached_tokens", "completion_tokens", "usd", "joules")
    return {
        "id": request.id,
        "started_at": request.started_at,
        "route": request.name,
        "policy": result.policy,
        "policy_version": result.policy_version,
        "key": request.owner or None,
        "session": request.session,
        "tags": request.tags or None,
        **(vars(request.assignment) if request.assignment else {}),
        "task_id": request.task_id,
        "test_source": tested_in or (tests.source if tests else None),
        "verdict": result.verdict,
        "reason": result.reason,
        "model": served.attempt.model if served else None,
        "attempts": len(result.calls),
        **{figure: result.total(figure) for figure in figures},
        "seconds": request.elapsed,
        "gross_joules": result.total("gross_joules"),
        "known_usd": result.known("usd"),
        "known_joules": result.known("joules"),
        "path": request.origin.path if request.origin else request.path,
        "language": tests.language if tests else None,
        "tests_left_out": tests.left_out if tests else None,
        "served_attempt": served.number if served else None,
        "stopped_because": result.stopped_because,
        "prompt": request.prompt if tested_in else _text(request.body["messages"][-1]) if tests else None,
        "agent": request.agent,
        "task": request.task,
        "bounces": result.bounces,
        "reported": result.reported,
        "mode": request.mode,
    }


def late_verdict(result: Result) -> dict[str, Any]:
    """What a check that followed the reply changes in the rows of a request and its one attempt."""
    request, [attempt] = request_row(result), attempt_rows(result)
    of_attempt = ("verdict", "failure", "reason", "flags", "tests_passed", "tests_total", "results", "reply", "code")
    return {
        "id": result.request.id,
        "request": {name: request[name] for name in ("verdict", "reason", "test_source", "prompt")},
        "attempt": {name: attempt[name] for name in of_attempt},
    }


def attempt_rows(result: Result) -> list[dict[str, Any]]:
    return [_attempt_row(result, call) for call in result.calls]


def _attempt_row(result: Result, call: Call) -> dict[str, Any]:
    check, gated = call.check, _is_gated(result)
    temperature = call.params.get("temperature")
    repairs = gated and list(call.attempt.messages) != result.request.body["messages"]
    return {
        "request_id": result.request.id,
        "number": call.number,
        **_outline(call),
        **vars(call.cost),
        "started_at": call.started_at,
        "reason": check.reason if check else call.fault.message if call.fault else call.cancelled_because,
        "deployment": call.deployment,
        "flags": list(dict.fromkeys(check.flags)) if check and check.flags else None,
        "status": call.fault.status if call.fault else None if call.accepted is None else 200,
        "finish_reason": call.reply.finish_reason if call.reply else None,
        "temperature": temperature if isinstance(temperature, int | float) and abs(temperature) < 1e6 else None,
        "max_tokens": min(length_limit(call.params) or 0, 2**31 - 1) or None,
        "tokens_source": call.usage.source,
        "cache_write_tokens": call.usage.cache_write_tokens,
        "reasoning_tokens": call.usage.reasoning_tokens,
        "price": call.bill.price,
        "price_source": call.bill.source,
        "meter": call.model.meter,
        "gross_joules": call.energy.gross_joules,
        "device_seconds": call.energy.device_seconds,
        "energy_method": call.energy.method,
        "energy_source": call.energy_source,
        "borrowed_from": call.borrowed_from,
        "tests_passed": check.tests_passed if check and check.results else None,
        "tests_total": len(check.results) if check and check.results else None,
        "results": [asdict(case) for case in check.results] if check and check.results else None,
        "feedback": _text(call.attempt.messages[-1]) if repairs else None,
        "reply": call.reply.content.text[:MOST_STORED_CHARACTERS] if gated and call.reply else None,
        "code": call.candidate.code[:MOST_STORED_CHARACTERS] if call.candidate else None,
    }


def _is_gated(result: Result) -> bool:
    return bool(result.request.tests or result.reported or any(call.tested_in for call in result.calls))


def _text(message: Message) -> str:
    return text_of(message.get("content"), "\n")[:MOST_STORED_CHARACTERS]
