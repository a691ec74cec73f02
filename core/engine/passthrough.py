"""A request that is passed through: one call, metered, and never tested."""

import time

from passgate.config import Config
from passgate.engine import accounts, backoff
from passgate.engine.accounts import Refused
from passgate.engine.attempt_runner import make_call
from passgate.engine.planner import plan
from passgate.engine.records import Result
from passgate.policy import Attempt
from passgate.telemetry import Telemetry
from passgate.upstream.caller import Calling, Relay


async def pass_through(
    config: Config, caller: Calling, watch: Telemetry, result: Result, name: str, relay: Relay | None
) -> None:
    request, model = result.request, config.model(name)
    assert model
    messages = request.body["messages"] if request.path == "chat/completions" else ()
    call = plan(request, Attempt(name, messages), model)
    call.passes_through = True
    try:
        accounts.require_permitted(request, call, route_allows_external=config.allows_external(request.route))
        if request.path != "embeddings" and (overflow := backoff.overflow(call)):
            raise Refused(overflow)
        if request.account:
            await request.account.reserve(request, call, [])
    except Refused as refused:
        result.client_fault = refused.fault
        return
    result.calls.append(call)
    began = time.monotonic()
    with watch.attempt(request, call):
        try:
            await make_call(caller, request, call, relay)
        finally:
            call.seconds += time.monotonic() - began
    if call.fault and call.fault.status:
        result.client_fault = call.fault
