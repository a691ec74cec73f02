"""Errors in the shape of the API that was called."""

import json
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from starlette.responses import Response
from starlette.types import Scope

from passgate.upstream.faults import Fault
from passgate.upstream.wire import errors
from passgate.upstream.wire.values import Json, json_object


@dataclass
class ApiError(Exception):
    status: int
    message: str
    code: str | None = None
    param: str | None = None
    headers: Mapping[str, str] = field(default_factory=dict)

    def body(self, api: str = "chat") -> dict[str, Any]:
        return errors.body(api, self.status, self.message, self.code, self.param)

    def response(self, api: str = "chat", **beside: object) -> Response:
        return Response(json.dumps(self.body(api) | beside), self.status, self.headers, "application/json")


BROKE = ApiError(500, "passgate broke on this request; its log has the cause.")


def api_of(scope: Scope) -> str:
    """As far as errors go, Responses is Chat."""
    path = scope["path"].removeprefix("/v1")
    is_anthropics = path.startswith("/messages") or any(name == b"anthropic-version" for name, _ in scope["headers"])
    return "messages" if is_anthropics and not path.startswith(("/chat/", "/responses")) else "chat"


def reworded(fault: Fault, api: str) -> tuple[int, Json] | None:
    """The status and the body for a client of this API, or None if the upstream's own will do."""
    if fault.api == api == "chat":
        return None
    detail, status = fault.detail, fault.status or 502
    message = str(detail.get("message") or fault.message)
    body = json_object(fault.body) or {}
    has_shape = isinstance(body.get("error"), dict) and (body.get("type") == "error") == (api == "messages")
    # Claude Code asks for a shorter reply on Anthropic's own words about max_tokens.
    is_known = errors.names_overflow(api, detail) or (fault.api == api and "max_tokens" in message)
    if fault.kind == "overflow" and not (has_shape and is_known):
        return 400, errors.overflow(api, message)
    if has_shape:
        return None
    code = detail.get("code") or detail.get("type")
    return status, errors.body(api, status, message, code if isinstance(code, str) else None)
