"""Why a call brought no reply, and what that means for the next one."""

import json
import math
import re
import time
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field, replace
from email.utils import parsedate_to_datetime
from typing import Literal

from passgate import redaction
from passgate.providers import ModelSettings
from passgate.reasons import Reason, ReasonCode
from passgate.upstream.wire.dialect import Dialect
from passgate.upstream.wire.dialects import CHAT

_OVERFLOW = re.compile(
    r"context[ _](?:length|size|window|limit)|prompt is too long|input (?:is )?too long"
    r"|maximum (?:model|input) length|exceeds the maximum number of tokens|`inputs` tokens",
    re.IGNORECASE,
)
_CODES: dict[str, ReasonCode] = {"overflow": "context_overflow", "denied": "forbidden"}
_JSON = {"content-type": "application/json"}
_NAMES_A_THING = re.compile(r"\bmodel\b|\bwith id\b|previous.response", re.IGNORECASE)


@dataclass(frozen=True, kw_only=True)
class Fault:
    kind: Literal["transient", "overflow", "bad_request", "denied"]
    message: str
    status: int | None = None
    headers: Mapping[str, str] = field(default_factory=dict)
    body: bytes = b""
    api: str = CHAT.name
    """Whose shape the body has."""
    code: ReasonCode | None = None
    """Where it says more than `kind`."""

    @property
    def reason(self) -> Reason:
        return Reason(self.code or _CODES.get(self.kind, "upstream"), self.message)

    @property
    def detail(self) -> Mapping[str, object]:
        """The `error` object of the server's answer."""
        return _error(self.body)

    @property
    def is_no_such_route(self) -> bool:
        """A 404 that names a model or an id came from a route that exists."""
        return self.status in (405, 501) or (self.status == 404 and not _NAMES_A_THING.search(self.message))

    @property
    def retry_after(self) -> float | None:
        """Seconds to wait, from `Retry-After` (a number or a date) or OpenAI's `retry-after-ms`."""
        for name, scale in (("retry-after-ms", 0.001), ("retry-after", 1.0)):
            try:
                seconds = float(self.headers[name]) * scale
            except (KeyError, ValueError):
                continue
            if math.isfinite(seconds):
                return max(seconds, 0)
        try:
            return max(parsedate_to_datetime(self.headers["retry-after"]).timestamp() - time.time(), 0)
        except (KeyError, ValueError, OverflowError):
            return None

    def blamed_param(self, params: Collection[str]) -> str | None:
        """The parameter that the error names, among these."""
        if self.kind != "bad_request" or not params:
            return None
        error = self.detail
        if isinstance(param := error.get("param"), str) and param in params:
            return param
        text = str(error.get("message") or self.body.decode(errors="replace"))
        return next((word for word in re.findall(r"\w+", text[:2000]) if word in params), None)

    def without_keys(self, model: ModelSettings, headers: Mapping[str, str]) -> "Fault":
        """Some servers quote the key that they refuse. The client may see its own, but the ledger may not."""
        message, body = self.message, self.body
        if model.api_key and len(key := model.api_key.get_secret_value().strip()) >= redaction.MIN_KEY_LENGTH:
            message, body = message.replace(key, "[api_key]"), body.replace(key.encode(), b"[api_key]")
        for name in ("authorization", "api-key", "x-api-key"):
            if len(key := headers.get(name, "").rpartition(" ")[2]) >= redaction.MIN_KEY_LENGTH:
                message = message.replace(key, "[api_key]")
        return replace(self, message=message, body=body)


def from_response(status: int, headers: Mapping[str, str], body: bytes, dialect: Dialect = CHAT) -> Fault:
    body = redaction.redact_error(body)  # before the message is cut, which could leave half a key
    error = _error(body)
    text = " ".join(str(error.get("message") or body[:300].decode(errors="replace")).split())[:500]
    kind: Literal["transient", "overflow", "bad_request", "denied"] = "denied"
    if "insufficient_quota" in (error.get("code"), error.get("type")):  # a 429 that no wait will fix
        kind = "denied"
    elif status in (408, 409, 425, 429):
        kind = "transient"
    elif status == 413 or _OVERFLOW.search(f"{error.get('code')} {error.get('type')} {text}"):
        kind = "overflow"
    elif status >= 500:
        kind = "transient"
    elif status in (400, 422):
        kind = "bad_request"
    return Fault(
        kind=kind, message=f"status {status}: {text}", status=status, headers=headers, body=body, api=dialect.name
    )


def from_error_in_reply(error: Mapping[str, object], dialect: Dialect) -> Fault:
    """An error inside a reply with status 200, as if it had come with the status that fits it."""
    code = error.get("code")
    status = 400 if error.get("type") == "invalid_request_error" or _OVERFLOW.search(str(code)) else 502
    status = code if isinstance(code, int) and 400 <= code < 600 else status
    status = dialect.error_statuses.get(str(code)) or dialect.error_statuses.get(str(error.get("type"))) or status
    return from_response(status, _JSON, json.dumps(dialect.wrap_error(error)).encode(), dialect)


def own(status: int, message: str, code: str, param: str | None = None) -> Fault:
    """One that no server sent."""
    return from_response(status, _JSON, json.dumps(CHAT.error_body(status, message, code, param)).encode())


def overflow(model: str, prompt_tokens: int, context: int) -> Fault:
    """Ollama cuts a long prompt silently, so this is found out before the call, in the words agents expect."""
    message = (
        f"This model's maximum context length is {context} tokens. "
        f"The messages for {model} come to about {prompt_tokens} tokens."
    )
    return own(400, message, "context_length_exceeded", "messages")


def _error(body: bytes) -> Mapping[str, object]:
    try:
        parsed = json.loads(body)
    except (ValueError, RecursionError):
        return {}
    error = parsed.get("error", parsed) if isinstance(parsed, dict) else {}
    return error if isinstance(error, dict) else {"message": error}
