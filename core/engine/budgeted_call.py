"""What every call goes through, gated or not: its key's permission, its reservation, and its settlement."""

import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace
from urllib.parse import quote

from passgate.records import Call, CallPlan, Exchange, Refused, Request, Result
from passgate.records.request import CHAINING_HEADER, NO_SESSION
from passgate.upstream import faults
from passgate.upstream.caller import CallModel, Relay


def require_permitted(request: Request, plan: CallPlan, *, route_allows_external: bool) -> None:
    """Raises Refused."""
    if plan.model.local or (route_allows_external and (request.account is None or request.account.allows_external)):
        return
    who = "this key" if route_allows_external else "this route"
    message = f'{who} may not use external models, and "{plan.attempt.model}" is not marked `local`'
    raise Refused(faults.own(403, message, "external_model_forbidden", "model"))


async def open_call(result: Result, plan: CallPlan) -> Call:
    """Add the call to the result, once its key can pay for it. Raises Refused or Skipped."""
    waited = 0.0
    if account := result.request.account:
        began = time.monotonic()
        plan = await account.reserve(result.request, plan, result.calls, is_urgent=result.is_buffered)
        waited = time.monotonic() - began
    result.calls.append(call := Call(Exchange(plan), elapsed=waited))
    return call


async def make_call(
    call_model: CallModel, result: Result, call: Call, trace_headers: Mapping[str, str], relay: Relay | None
) -> None:
    request, headers = result.request, dict(trace_headers)
    if result.mode == "enforce" or request.is_chained:
        headers[CHAINING_HEADER] = quote(request.session or NO_SESSION, errors="replace")
    try:
        sent = replace(request, headers={**request.headers, **headers}) if headers else request
        await call_model(sent, call.exchange, relay)
    finally:
        if request.account:
            request.account.settle(call)


@contextmanager
def timed(call: Call) -> Iterator[None]:
    began = time.monotonic()
    try:
        yield
    finally:
        call.elapsed += time.monotonic() - began
