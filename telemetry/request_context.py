"""Which request the running code works for, so that a log line can name it."""

import re
from collections.abc import Mapping
from contextvars import ContextVar
from dataclasses import dataclass
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from opentelemetry.trace import Span

_TRACEPARENT = re.compile(r"[0-9a-f]{2}-(?!0{32})([0-9a-f]{32})-[0-9a-f]{16}-[0-9a-f]{2}")


@dataclass(slots=True)
class RequestContext:
    """One HTTP request. The tasks that it starts share this, so each sees what another has filled in."""

    request_id: str | None = None
    client_headers: Mapping[str, str] | None = None
    span: "Span | None" = None
    is_answered: bool = False
    """The gate has begun to answer it, and will end its span."""
    went_upstream: bool = False

    @property
    def trace_id(self) -> str | None:
        """Without spans of our own, the client's."""
        if self.span:
            return f"{self.span.get_span_context().trace_id:032x}"
        named = _TRACEPARENT.match(self.client_headers.get("traceparent", "")) if self.client_headers else None
        return named[1] if named else None


current: ContextVar[RequestContext | None] = ContextVar("request_context", default=None)


def note_upstream() -> None:
    """Whatever its status, this request was not refused here."""
    if ctx := current.get():
        ctx.went_upstream = True
