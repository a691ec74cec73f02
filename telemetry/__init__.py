"""Metrics, spans and the request's id in the log."""

import logging
import os
from contextlib import AbstractContextManager, nullcontext
from types import TracebackType
from typing import TYPE_CHECKING

from passgate.engine.records import Call, Request, Result
from passgate.jobs import Sandbox
from passgate.telemetry import request_context
from passgate.telemetry.instrumented_sandbox import InstrumentedSandbox
from passgate.telemetry.metrics import Counts
from passgate.telemetry.request_context import RequestContext

if TYPE_CHECKING:
    from passgate.telemetry.tracing import Tracing

log = logging.getLogger("passgate")

_NOTHING = nullcontext()


class Telemetry:
    """One for the life of the process, whatever becomes of its config."""

    def __init__(self) -> None:
        self.counts = Counts()
        self._tracing = _tracing()

    def intake(self, request: Request) -> AbstractContextManager[None]:
        """Around the search for a request's tests."""
        visit = _visit_of(request)
        return _InFlight(self.counts, self._tracing.intake(visit, request) if self._tracing else None)

    def request(self, result: Result) -> AbstractContextManager[None]:
        """Around the answering of a request. The result is whole when this is left, also by cancellation."""
        visit = _visit_of(result.request)
        visit.is_answered = True
        return _InFlight(self.counts, self._tracing.request(visit, result) if self._tracing else None)

    def attempt(self, request: Request, call: Call) -> AbstractContextManager[None]:
        """Around a call and its check."""
        request_context.note_upstream()
        return self._tracing.attempt(request, call) if self._tracing else _NOTHING

    def sandbox(self, sandbox: Sandbox) -> InstrumentedSandbox:
        return InstrumentedSandbox(sandbox, self.counts, self._tracing)

    def leave(self, visit: RequestContext, status: int | None) -> None:
        """The HTTP request is over."""
        if self._tracing and visit.span and not visit.is_answered:
            self._tracing.abandon(visit.span, status)

    def close(self) -> None:
        """This may block."""
        if self._tracing:
            self._tracing.close()


class _InFlight:
    """A class, since a generator is slower, and this is on every request's path."""

    def __init__(self, counts: Counts, span: AbstractContextManager[None] | None) -> None:
        self._counts = counts
        self._span = span

    def __enter__(self) -> None:
        if self._span:
            self._span.__enter__()
        self._counts.requests_in_flight += 1

    def __exit__(
        self, kind: type[BaseException] | None, error: BaseException | None, trace: TracebackType | None
    ) -> None:
        self._counts.requests_in_flight -= 1
        if self._span:
            self._span.__exit__(kind, error, trace)


def _visit_of(request: Request) -> RequestContext:
    visit = request_context.current.get()
    if visit is None or visit.request_id not in (None, request.id):  # it did not come over HTTP
        request_context.current.set(visit := RequestContext())
    visit.request_id, visit.client_headers = request.id, request.client_headers
    return visit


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
