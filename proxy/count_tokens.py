"""`POST /v1/messages/count_tokens`: the model's own count where it has that route, else an estimate."""

from starlette.requests import Request
from starlette.responses import JSONResponse, Response
from yarl import URL

from passgate import redaction
from passgate.metering import tokens
from passgate.providers import UpstreamError
from passgate.proxy import body, headers
from passgate.proxy.auth import account_of
from passgate.proxy.completions import AppState, is_routed, origin_of
from passgate.proxy.errors import ApiError, reworded
from passgate.telemetry import request_context
from passgate.upstream import faults
from passgate.upstream.caller import read_body, without_keys
from passgate.upstream.wire.chat import without
from passgate.upstream.wire.dialects import DIALECTS
from passgate.upstream.wire.upstream_body import UpstreamBody
from passgate.upstream.wire.values import present

PATH = "messages/count_tokens"


async def handle(front: AppState, http: Request) -> Response:
    config, account = front.gate.config, account_of(http.scope)
    fields, envelope = body.parse(await body.read_bytes(http), body.MessagesEnvelope)
    is_routed(config, envelope.model, account, gated=True)
    origin = origin_of(config, http, "messages", without(fields, ("model", "passgate")))
    model = config.model(config.first_model(envelope.model))
    deployed = front.gate.deployments.healthy_first(config.first_model(envelope.model), model) if model else ()
    if not (config.allows_external(envelope.model) and (account is None or account.allows_external)):
        deployed = [each for each in deployed if each.local]
    able = [each for each in deployed if each.provider_name == "openai" and ("messages" in each.api or origin.presumed)]
    for place, model in enumerate(able, 1):
        query = http.url.query if origin.presumed else "beta=true" if origin.is_beta else ""
        model = model.model_copy(update={"base_url": str(URL(model.base_url or "").update_query(query))})
        going = headers.going_up(http.headers, with_credentials=origin.presumed)
        going |= present(http.headers, *DIALECTS["messages"].headers)
        asked = {
            "model": model.model,
            **UpstreamBody(origin=origin, api="messages").body(origin.messages, origin.params, {}),
        }
        request_context.note_upstream()
        try:
            async with front.forwarder.post(model, PATH, asked, going) as got:
                content = await read_body(got)
        except UpstreamError as error:
            if place < len(able):
                continue
            raise ApiError(502, f"The upstream failed: {error}", "no_reply") from None
        if got.status < 300:
            return Response(redaction.redact_error(content), got.status, headers.coming_back(got.headers))
        fault = without_keys(faults.refusal(got.status, got.headers, content, "messages"), model, going)
        if not fault.is_no_such_route and (place == len(able) or fault.kind in ("bad_request", "overflow")):
            if told := reworded(fault, "messages"):
                return JSONResponse(told[1], told[0])
            return Response(fault.body, got.status, headers.coming_back(got.headers))
    estimate = tokens.estimate_prompt(origin.chat_body)
    return JSONResponse({"input_tokens": estimate}, headers={"x-passgate-estimated": "true"})
