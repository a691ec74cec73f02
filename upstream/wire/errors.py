"""Errors in the shape, and the words, that a client of each API knows."""

import re
from collections.abc import Mapping
from typing import Any

from passgate.upstream.wire.values import Json

_ANTHROPIC_TYPES = {
    401: "authentication_error",
    402: "billing_error",
    403: "permission_error",
    404: "not_found_error",
    413: "request_too_large",
    429: "rate_limit_error",
    504: "timeout_error",
    529: "overloaded_error",
}
STATUSES = {kind: status for status, kind in _ANTHROPIC_TYPES.items()} | {
    "invalid_request_error": 400,
    "invalid_prompt": 400,
    "rate_limit_exceeded": 429,
}
"""For an error that came in a stream, by its type or its code."""
_TOO_LONG = "prompt is too long"
_TOKENS = re.compile(r"(?<![\d.])(\d{3,9}) (?:tokens|maximum)")


def body(api: str, status: int, message: str, code: str | None = None, param: str | None = None) -> Json:
    kind = "invalid_request_error" if status < 500 else "api_error"
    if api == "messages":
        return {"type": "error", "error": {"type": _ANTHROPIC_TYPES.get(status, kind), "message": message}}
    return {"error": {"message": message, "type": kind, "param": param, "code": code}}


def overflow(api: str, message: str) -> Json:
    """Agents shorten their history on seeing these words, and Claude Code goes by the figures."""
    if api != "messages":
        said = message if "maximum context length" in message else f"Over the maximum context length: {message}"
        return body(api, 400, said, "context_length_exceeded", "input" if api == "responses" else "messages")
    if not message.startswith(_TOO_LONG):
        figures = sorted(map(int, _TOKENS.findall(message)))
        sizes = f"{figures[1]} tokens > {figures[0]} maximum" if len(figures) == 2 else message
        message = f"{_TOO_LONG}: {sizes}"
    return body(api, 400, message)


def names_overflow(api: str, error: Mapping[str, Any]) -> bool:
    if api == "messages":
        return _TOO_LONG in str(error.get("message")) or error.get("type") == "request_too_large"
    return error.get("code") == "context_length_exceeded"
