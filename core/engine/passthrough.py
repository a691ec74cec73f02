"""A request that is passed through: one call, metered, and never retried."""

from passgate.config import Config
from passgate.engine import limits
from passgate.engine.budgeted_call import make_call, open_call, require_permitted, timed
from passgate.engine.planner import plan_call
from passgate.policy import Attempt
from passgate.records import Refused, Result
from passgate.telemetry.hub import Telemetry
from passgate.upstream.caller import CallModel, Relay


async def pass_through(
    config: Config, call_model: CallModel, telemetry: Telemetry, result: Result, relay: Relay | None
) -> None:
    request, route = result.request, result.route
    name = route.models[0] if route and route.models else config.first_model(request.name)
    model = config.model(name)
    assert model
    attempt = Attempt(name, request.body["messages"] if request.is_conversation else ())
    plan = plan_call(request, attempt, model, is_passthrough=True)
    try:
        require_permitted(request, plan, route_allows_external=config.allows_external(request.route))
        call = await open_call(result, plan if request.path == "embeddings" else limits.fit_context(plan))
    except Refused as refused:
        result.client_fault = refused.fault
        return
    with telemetry.attempt(request, call) as trace_headers, timed(call):
        await make_call(call_model, result, call, trace_headers, relay)
    if call.fault and call.fault.status:
        result.client_fault = call.fault
