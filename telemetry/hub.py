"""What the engine reports to: it keeps the metrics, the spans and the request's id in the log."""

import logging
import os
from collections.abc import Mapping
from contextlib import AbstractContextManager, nullcontext
from types import TracebackType
from typing import TYPE_CHECKING

from passgate.jobs import Sandbox
from passgate.records import Call, Request, Result
from passgate.telemetry import request_context
from passgate.telemetry.instrumented_sandbox import InstrumentedSandbox
from passgate.telemetry.metrics import Metrics
from passgate.telemetry.request_context import RequestContext

if TYPE_CHECKING:
    from passgate.telemetry.tracing import Tracing

log = logging.getLogger("passgate")

_NO_HEADERS: AbstractContextManager[Mapping[str, str]] = nullcontext({})


class Telemetry:
    """One for the life of the process, whatever becomes of its config."""

    def __init__(self) -> None:
        self.metrics = Metrics()
        self._tracing = _tracing()

    def preparing(self, request: Request) -> AbstractContextManager[None]:
        """Around the search for a request's tests."""
        ctx = _context_of(request)
        return _InFlight(self.metrics, self._tracing.preparing(ctx, request) if self._tracing else None)

    def request(self, result: Result) -> AbstractContextManager[None]:
        """Around the answering of a request. The result is whole when this is left, also by cancellation."""
        ctx = _context_of(result.request)
        ctx.is_answered = True
        return _InFlight(self.metrics, self._tracing.request(ctx, result) if self._tracing else None)

    def attempt(self, request: Request, call: Call) -> AbstractContextManager[Mapping[str, str]]:
        """Around a call and its check. It gives the headers that name the attempt's span to the upstream."""
        request_context.note_upstream()
        return self._tracing.attempt(request, call) if self._tracing else _NO_HEADERS

    def instrument(self, sandbox: Sandbox) -> InstrumentedSandbox:
        return InstrumentedSandbox(sandbox, self.metrics, self._tracing)

    def end_http_request(self, ctx: RequestContext, status: int | None) -> None:
        """The HTTP request is over."""
        if self._tracing and ctx.span and not ctx.is_answered:
            self._tracing.abandon(ctx.span, status)

    def close(self) -> None:
        """This may block."""
        if self._tracing:
            self._tracing.close()


class _InFlight:
    """A class, since a generator is slower, and this is on every request's path."""

    def __init__(self, metrics: Metrics, span: AbstractContextManager[None] | None) -> None:
        self._metrics = metrics
        self._span = span

    def __enter__(self) -> None:
        if self._span:
            self._span.__enter__()
        self._metrics.requests_in_flight += 1

    def __exit__(
        self, kind: type[BaseException] | None, error: BaseException | None, trace: TracebackType | None
    ) -> None:
        self._metrics.requests_in_flight -= 1
        if self._span:
            self._span.__exit__(kind, error, trace)


def _context_of(request: Request) -> RequestContext:
    ctx = request_context.current.get()
    if ctx is None or ctx.request_id not in (None, request.id):  # it did not come over HTTP
        request_context.current.set(ctx := RequestContext())
    ctx.request_id, ctx.client_headers = request.id, request.client_headers
    return ctx


def _tracing() -> "Tracing | None":
    """The variables may be meant for an agent that `passgate run` starts, so a bad one stops nothing."""
    exporters = [name.strip() for name in os.environ.get("OTEL_TRACES_EXPORTER", "").lower().split(",") if name.strip()]
    has_endpoint = os.environ.get("OTEL_EXPORTER_OTLP_TRACES_ENDPOINT") or os.environ.get("OTEL_EXPORTER_OTLP_ENDPOINT")
    is_off = os.environ.get("OTEL_SDK_DISABLED", "").strip().lower() == "true" or exporters == ["none"]
    if is_off or not (exporters or has_endpoint):
        return None
    try:
        if exporters and "otlp" not in exporters:
            raise ValueError("OTEL_TRACES_EXPORTER should be otlp or none")
        from passgate.telemetry.tracing import Tracing

        return Tracing()
    except ValueError as error:
        log.warning("no spans will be sent: %s", error)
        return None
