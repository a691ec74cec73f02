"""Turns a call of any API's model route into a request for the gate."""

import json
from dataclasses import replace
from typing import Any
from urllib.parse import urlencode

from starlette.requests import Request as HttpRequest
from starlette.responses import Response

from passgate.config import Config
from passgate.config.validation import suggestion
from passgate.engine.traffic_split import assign
from passgate.metering.keys.account import KeyAccount
from passgate.proxy import affinity, body, forwarding, headers
from passgate.proxy.app_state import AppState
from passgate.proxy.auth import account_of, check_rate_limit
from passgate.proxy.errors import ApiError
from passgate.proxy.gated_response import GatedResponse, GatedStream
from passgate.proxy.other_workers import Handover
from passgate.proxy.streams import ChatOutput, NamedOutput
from passgate.records import Request
from passgate.upstream.wire.dialect import Dialect
from passgate.upstream.wire.dialects import CHAT, MESSAGES, RESPONSES, dialect_of_path
from passgate.upstream.wire.origin import Origin
from passgate.upstream.wire.values import Untranslatable, without
from passgate.verify.task import user_note

ENVELOPES: dict[str, type[body.Envelope]] = {
    CHAT.path: body.ChatEnvelope,
    RESPONSES.path: body.ResponsesEnvelope,
    MESSAGES.path: body.MessagesEnvelope,
    "completions": body.Envelope,
    "embeddings": body.Envelope,
}


async def handle(state: AppState, http: HttpRequest, path: str) -> Response:
    handover, dialect = Handover.of(http.scope), dialect_of_path(path)
    if dialect.codec and state.config.upstream and http.headers.get("content-encoding", "identity") != "identity":
        return await forwarding.handle(state, http)  # unread
    if not handover:  # else it is counted by the worker that answers it
        await check_rate_limit(http.scope)
    raw = await body.read_bytes(http)
    fields = decode(state, http, raw)
    envelope = body.validate(fields, ENVELOPES[path])
    if handover:
        if (number := _worker_for(state.config, http, handover, dialect, fields, envelope)) != handover.worker.number:
            return handover.response(number, http, raw)
        await check_rate_limit(http.scope)
    return await _answer(state, http, path, raw, fields, envelope)


def decode(state: AppState, http: HttpRequest, raw: bytes) -> dict[str, Any]:
    account = account_of(http.scope)
    return state.turns.parse(raw, account.name if account else "") or body.decode(raw)


def _worker_for(
    config: Config,
    http: HttpRequest,
    handover: Handover,
    dialect: Dialect,
    fields: dict[str, Any],
    envelope: body.Envelope,
) -> int:
    account, worker = account_of(http.scope), handover.worker
    session = (envelope.passgate and envelope.passgate.session) or headers.session(http.headers)
    sender = affinity.Sender(account.name if account else "", session, http.headers.get("idempotency-key"))
    number = affinity.worker_for(config, len(worker.sockets), dialect, fields, sender)
    return worker.number if number is None else number


async def _answer(
    state: AppState, http: HttpRequest, path: str, raw: bytes, fields: dict[str, Any], envelope: body.Envelope
) -> Response:
    gate, config, account, dialect = state.services.gate, state.config, account_of(http.scope), dialect_of_path(path)
    routed = resolve_name(config, envelope.model, account, gated=path == dialect.path)
    if isinstance(conversation := fields.get(dialect.prompt_field), list):
        fields[dialect.prompt_field] = user_note.without_notes(conversation)
    if previous_id := dialect.stores_replies and fields.get("previous_response_id"):
        fields["previous_response_id"] = state.response_ids.resolve(previous_id, account.name if account else "")
    try:
        request = _read_request(config, http, path, fields, envelope)
    except Untranslatable:
        if not config.upstream:
            raise
        if previous_id or "passgate" in fields:
            raw = json.dumps(without(fields, ["passgate"])).encode()
        return forwarding.forwarded(state, http, raw)  # the gate can do nothing with it, but the server may take it
    if account:
        account.config = config  # it may have changed while the body came in
    if routed and request.name in config.splits:
        split, agents = config.splits[request.name], config.registry.agents
        request = replace(request, assignment=assign(split, request, agents, gate.default_session))
    try:
        prepared = await gate.prepare(request)
    except ValueError as error:
        raise ApiError(400, str(error), "invalid_tests", "passgate.tests") from None
    codec, result = dialect.codec, prepared.result
    output = NamedOutput(result, codec, state.response_ids) if codec else ChatOutput(result)
    response = (GatedStream if envelope.stream and path != "embeddings" else GatedResponse)(gate, prepared, output)
    # A session that the proxy lends to a request that is passed through says nothing of who sent it.
    return state.singleflight.joinable(response, raw, result.request if result.route else request)


def resolve_name(config: Config, name: str, account: KeyAccount | None, *, gated: bool) -> bool:
    """Whether a route gates it. Raises ApiError unless the name is a route's or a model's, and the key may use it."""
    if not (name or config.upstream):  # a server with one model may need no name
        raise ApiError(400, "model: Field required.", "invalid_type", "model")
    if account and not account.allows_name(name):  # whether or not there is such a name
        hint = suggestion(name, names) if (names := account.usable_names()) else "it may use none"
        raise ApiError(403, f'This key may not use "{name}"; {hint}', "model_not_allowed", "model")
    routed = gated and (name in config.splits or config.route(name) is not None)
    if not routed and config.model(config.first_model(name)) is None:
        hint = suggestion(name, account.usable_names() if account else config.names)
        raise ApiError(404, f'There is no model "{name}"; {hint}', "model_not_found", "model")
    return routed


def origin_of(config: Config, http: HttpRequest, dialect: Dialect, fields: dict[str, Any]) -> Origin:
    """Raises Untranslatable."""
    origin = dialect.read_request(without(fields, ("model", "passgate")))
    origin.is_presumed = config.upstream is not None
    origin.is_beta = origin.is_converted and http.query_params.get("beta") == "true"
    return origin


def _read_request(
    config: Config, http: HttpRequest, path: str, fields: dict[str, Any], envelope: body.Envelope
) -> Request:
    extension, account = envelope.passgate or body.Extension(), account_of(http.scope)
    origin, sent = origin_of(config, http, dialect_of_path(path), fields), headers.received(http)
    query = http.scope["query_string"].decode() if config.upstream else ""
    if query and origin.is_beta:
        query = urlencode([pair for pair in http.query_params.multi_items() if pair[0] != "beta"])
    tests = "\n".join(extension.tests) if isinstance(extension.tests, list) else extension.tests
    tags = {key: tag if isinstance(tag, str) else json.dumps(tag) for key, tag in (extension.tags or {}).items()}
    return Request(
        name=envelope.model,
        body=origin.chat_body,
        origin=origin,
        path=path,
        client_headers=sent,
        headers=headers.for_upstream(sent, with_credentials=config.upstream is not None),
        query=query,
        given_tests=tests if tests and tests.strip() else None,
        language=extension.language,
        account=account,
        session=extension.session or headers.session(sent),
        task_id=None if extension.task_id is None else str(extension.task_id)[:256],  # Postgres indexes it
        tags=account.tagged(tags) if account else tags,
    )
