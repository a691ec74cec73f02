"""Turns a call of any API's model route into a request for the gate."""

import json
from dataclasses import dataclass, field
from typing import Any
from urllib.parse import urlencode

from starlette.requests import Request as HttpRequest
from starlette.responses import Response

from passgate.config import Config
from passgate.config.validation import suggestion
from passgate.engine.gate import Gate
from passgate.engine.records import Request, Result
from passgate.engine.traffic_split import assign
from passgate.metering.keys.account import KeyAccount
from passgate.plugins.providers.direct import DirectProvider
from passgate.proxy import body, headers
from passgate.proxy.auth import account_of, require_forwardable
from passgate.proxy.errors import ApiError
from passgate.proxy.forwarding import Forwarded
from passgate.proxy.response_ids import Aliases
from passgate.proxy.responses import Streamed, Whole
from passgate.proxy.singleflight import SingleFlight
from passgate.proxy.streams import ChatOutput, NamedOutput
from passgate.upstream.wire import Origin
from passgate.upstream.wire.chat import without
from passgate.upstream.wire.dialects import DIALECTS
from passgate.upstream.wire.values import Untranslatable

CHAT = "chat/completions"
ENVELOPES: dict[str, type[body.Envelope]] = {
    CHAT: body.ChatEnvelope,
    "responses": body.ResponsesEnvelope,
    "messages": body.MessagesEnvelope,
    "completions": body.Envelope,
    "embeddings": body.Envelope,
}


@dataclass
class AppState:
    """What the routes share."""

    gate: Gate
    """That of the latest config. A request reads this once, and keeps to what it got."""
    refused_config: bool = False
    underway: SingleFlight = field(default_factory=SingleFlight)
    forwarder: DirectProvider = field(default_factory=DirectProvider)
    aliases: Aliases = field(default_factory=Aliases)

    def forwarded(self, http: HttpRequest, raw: bytes, *, is_free: bool = False) -> Response:
        """`is_free` says that it can call no model."""
        assert self.gate.config.upstream
        owner = require_forwardable(http.scope, is_free=is_free)
        return Forwarded(self.forwarder, self.gate.config.upstream, http, raw, self.aliases, owner)


async def handle(front: AppState, http: HttpRequest, path: str) -> Response:
    raw = await body.read_bytes(http)
    gate, config, account = front.gate, front.gate.config, account_of(http.scope)
    if path in DIALECTS and config.upstream and http.headers.get("content-encoding", "identity") != "identity":
        return front.forwarded(http, raw)
    fields, envelope = body.parse(raw, ENVELOPES[path])
    routed = is_routed(config, envelope.model, account, gated=path == CHAT or path in DIALECTS)
    if aliased := path == "responses" and fields.get("previous_response_id"):
        fields["previous_response_id"] = front.aliases.resolve(aliased, account.name if account else "")
    try:
        request = _request(config, http, path, fields, envelope)
    except Untranslatable:
        if not config.upstream:
            raise
        if aliased or "passgate" in fields:
            raw = json.dumps(without(fields, ["passgate"])).encode()
        return front.forwarded(http, raw)  # the gate can do nothing with it, and the server may well take it
    if account:
        request.account, account.config = account, config  # it may have changed while the body came in
        request.tags = {**request.tags, **account.terms.tags}
    if routed and request.name in config.splits:
        request.assignment = assign(config.splits[request.name], request)
    if routed and request.origin and fields.get("conversation"):
        request.untested_because = "the upstream would add every attempt to the stored conversation"
    elif routed:
        await _find_tests(gate, request, envelope.passgate or body.Extension())
    result = Result(request=request)
    output = NamedOutput(result, request.origin, front.aliases) if request.origin else ChatOutput(result)
    response = (Streamed if envelope.stream and path != "embeddings" else Whole)(gate, result, output)
    return front.underway.joinable(response, path, raw, request)


def is_routed(config: Config, name: str, account: KeyAccount | None, *, gated: bool) -> bool:
    """Raises ApiError unless the name is a route's or a model's, and the key may use it."""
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


def origin_of(config: Config, http: HttpRequest, path: str, sent: dict[str, Any]) -> Origin:
    """Raises Untranslatable."""
    origin = DIALECTS[path].read(sent)
    origin.presumed, origin.is_beta = config.upstream is not None, http.query_params.get("beta") == "true"
    return origin


def _request(config: Config, http: HttpRequest, path: str, fields: dict[str, Any], envelope: body.Envelope) -> Request:
    extension = envelope.passgate or body.Extension()
    sent = without(fields, ("model", "passgate"))
    origin = origin_of(config, http, path, sent) if path in DIALECTS else None
    query = http.url.query if config.upstream else ""
    if query and origin and origin.is_beta:
        query = urlencode([pair for pair in http.query_params.multi_items() if pair[0] != "beta"])
    return Request(
        name=envelope.model,
        body=origin.chat_body if origin else sent,
        path=CHAT if origin else path,
        origin=origin,
        client_headers=http.headers,
        headers=headers.going_up(http.headers, with_credentials=config.upstream is not None),
        query=query,
        session=extension.session or headers.session(http.headers),
        task_id=None if extension.task_id is None else str(extension.task_id),
        tags={key: tag if isinstance(tag, str) else json.dumps(tag) for key, tag in (extension.tags or {}).items()},
    )


async def _find_tests(gate: Gate, request: Request, extension: body.Extension) -> None:
    if not request.body["messages"]:  # the upstream has stored all of them
        return
    tests = "\n".join(extension.tests) if isinstance(extension.tests, list) else extension.tests
    try:
        await gate.find_tests(request, tests if tests and tests.strip() else None, extension.language)
    except ValueError as error:
        raise ApiError(400, str(error), "invalid_tests", "passgate.tests") from None
