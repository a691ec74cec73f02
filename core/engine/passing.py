"""A request that is passed through: one call, metered, and never tested."""

import time

from passgate.config import Config
from passgate.engine import accounts, obstacles
from passgate.engine.accounts import Refused
from passgate.engine.attempting import make_call
from passgate.engine.calls import Calling, Relay
from passgate.engine.planning import plan
from passgate.engine.records import Result
from passgate.engine.watching import Watch
from passgate.tasks import Attempt


async def pass_through(
    config: Config, caller: Calling, watch: Watch, result: Result, name: str, relay: Relay | None
) -> None:
    request, model = result.request, config.model(name)
    assert model
    messages = request.body["messages"] if request.path == "chat/completions" else ()
    call = plan(request, Attempt(name, messages), model)
    call.passes_through = True
    try:
        accounts.require_permitted(request, call, route_allows_external=config.allows_external(request.route))
        if request.path != "embeddings" and (overflow := obstacles.overflow(call)):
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
