"""Which headers cross the proxy."""

from collections.abc import Mapping

from starlette.requests import Request

from passgate import redaction

_OF_THIS_HOP = frozenset(
    {
        "accept-encoding",
        "connection",
        "content-encoding",
        "content-length",
        "date",
        "expect",
        "host",
        "keep-alive",
        "proxy-authenticate",
        "proxy-authorization",
        "server",
        "te",
        "trailer",
        "transfer-encoding",
        "upgrade",
    }
)
# Any other header might be a credential, and a configured model never gets the client's.
_HARMLESS = frozenset({"user-agent", "x-request-id", "traceparent", "tracestate"})
# As agents name their sessions.
_SESSION = ("x-session-id", "session-id", "x-claude-code-session-id", "x-litellm-session-id", "agent-session-id")


def received(request: Request) -> dict[str, str]:
    """Starlette's own mapping goes through them all for each name. The first of a name counts."""
    pairs = request.headers.items()
    return dict(pairs) | dict(reversed(pairs))


def session(headers: Mapping[str, str]) -> str | None:
    return next((headers[name][:256] for name in _SESSION if headers.get(name)), None)


def for_upstream(headers: Mapping[str, str], *, with_credentials: bool) -> dict[str, str]:
    if with_credentials:
        return {name: value for name, value in headers.items() if name not in _OF_THIS_HOP}
    return {name: value for name, value in headers.items() if name in _HARMLESS}


def for_client(headers: Mapping[str, str]) -> dict[str, str]:
    return {
        name: redaction.redact(value)
        for name, value in headers.items()
        if name not in _OF_THIS_HOP and name != "set-cookie" and not name.startswith("x-passgate-") and value.isascii()
    }
