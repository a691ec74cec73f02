"""`POST /v1/messages/count_tokens`: the model's own count where it has that route, else an estimate."""

from starlette.requests import Request
from starlette.responses import JSONResponse, Response
from yarl import URL

from passgate import redaction
from passgate.metering import tokens
from passgate.providers import UpstreamError
from passgate.proxy import body, headers
from passgate.proxy.app_state import AppState
from passgate.proxy.auth import account_of, check_rate_limit
from passgate.proxy.errors import ApiError, translate_error
from passgate.proxy.model_endpoints import decode, origin_of, resolve_name
from passgate.telemetry import request_context
from passgate.upstream import faults
from passgate.upstream.transfer import read_body
from passgate.upstream.wire.dialect import Outbound
from passgate.upstream.wire.dialects import MESSAGES
from passgate.upstream.wire.values import pick

PATH = "messages/count_tokens"


async def handle(state: AppState, http: Request) -> Response:
    await check_rate_limit(http.scope)
    config, account = state.config, account_of(http.scope)
    fields = decode(state, http, await body.read_bytes(http))
    envelope = body.validate(fields, body.MessagesEnvelope)
    resolve_name(config, envelope.model, account, gated=True)
    origin = origin_of(config, http, MESSAGES, fields)
    model = config.model(config.first_model(envelope.model))
    deployed = state.services.load_balancer.healthy_first(config.first_model(envelope.model), model) if model else ()
    if not (config.allows_external(envelope.model) and (account is None or account.allows_external)):
        deployed = [each for each in deployed if each.local]
    able = [
        each
        for each in deployed
        if each.provider_name == "openai" and (MESSAGES.name in each.api or origin.is_presumed)
    ]
    for place, model in enumerate(able, 1):
        query = http.url.query if origin.is_presumed else "beta=true" if origin.is_beta else ""
        model = model.model_copy(update={"base_url": str(URL(model.base_url or "").update_query(query))})
        going = headers.for_upstream(http.headers, with_credentials=origin.is_presumed)
        going |= pick(http.headers, *MESSAGES.feature_headers)
        outbound = Outbound(origin=origin, messages=origin.messages, params=origin.params)
        asked = {"model": model.model, **MESSAGES.write_request(outbound)}
        request_context.note_upstream()
        try:
            async with state.http_client.post(model, PATH, asked, going) as got:
                content = await read_body(got)
        except UpstreamError as error:
            if place < len(able):
                continue
            raise ApiError(502, f"The upstream failed: {error}", "no_reply") from None
        if got.status < 300:
            return Response(redaction.redact_error(content), got.status, headers.for_client(got.headers))
        fault = faults.from_response(got.status, got.headers, content, MESSAGES).without_keys(model, going)
        if not fault.is_no_such_route and (place == len(able) or fault.kind in ("bad_request", "overflow")):
            if translated := translate_error(fault, MESSAGES):
                return JSONResponse(translated[1], translated[0])
            return Response(fault.body, got.status, headers.for_client(got.headers))
    estimate = tokens.estimate_prompt(origin.chat_body)
    return JSONResponse({"input_tokens": estimate}, headers={"x-passgate-estimated": "true"})
