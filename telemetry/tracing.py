"""OpenTelemetry spans for requests, attempts and sandbox jobs."""

import asyncio
import logging
import os
import threading
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from importlib.metadata import entry_points, version

from opentelemetry import context, trace
from opentelemetry.sdk.resources import OTELResourceDetector, Resource
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import BatchSpanProcessor, SpanExporter
from opentelemetry.trace import Span, SpanKind, StatusCode
from opentelemetry.trace.propagation.tracecontext import TraceContextTextMapPropagator

from passgate.checks import Check
from passgate.jobs import Job
from passgate.records import Call, Request, Result
from passgate.telemetry import span_attributes
from passgate.telemetry.request_context import RequestContext

log = logging.getLogger("passgate")

FLUSH_SECONDS = 2
_EXPORTERS = {"http/protobuf": "otlp_proto_http", "grpc": "otlp_proto_grpc"}
# No baggage: it may hold anything, and would go on to the provider.
_W3C = TraceContextTextMapPropagator()


def _exporter() -> SpanExporter:
    protocol = os.environ.get("OTEL_EXPORTER_OTLP_TRACES_PROTOCOL") or os.environ.get("OTEL_EXPORTER_OTLP_PROTOCOL")
    name = _EXPORTERS.get(protocol or "http/protobuf")
    if name is None:
        raise ValueError(f'the OTLP protocol is "{protocol}", and should be one of {", ".join(_EXPORTERS)}')
    for point in entry_points(group="opentelemetry_traces_exporter", name=name):
        exporter: SpanExporter = point.load()()
        return exporter
    raise ValueError(f"{protocol} needs the package opentelemetry-exporter-{name.replace('_', '-')}")


class Tracing:
    def __init__(self) -> None:
        """Raises ValueError for settings that cannot work."""
        own = Resource.create({"service.name": "passgate", "service.version": version("passgate")})
        # Never the global provider: FastAPI would then export spans of its own, with exceptions' messages.
        self._provider = TracerProvider(resource=own.merge(OTELResourceDetector().detect()), shutdown_on_exit=False)
        self._provider.add_span_processor(BatchSpanProcessor(_exporter()))
        self._tracer = self._provider.get_tracer("passgate", version("passgate"))

    @contextmanager
    def preparing(self, ctx: RequestContext, request: Request) -> Iterator[None]:
        """An exception here is judged by the status that it leads to: bad tests are the client's fault."""
        span = self._span_of(ctx, request)
        with trace.use_span(span, record_exception=False, set_status_on_exception=False):
            yield

    @contextmanager
    def request(self, ctx: RequestContext, result: Result) -> Iterator[None]:
        span = self._span_of(ctx, result.request)
        try:
            with _inside(span):
                yield
                if result.reply is None:
                    status = (result.client_fault.status or 400) if result.client_fault else 502
                    _note_status(span, status)
        finally:
            if span.is_recording():
                span.set_attributes(span_attributes.of_result(result))
            span.end()

    def abandon(self, span: Span, status: int | None) -> None:
        """The request was refused while its tests were looked for, or has joined an equal one."""
        if status:
            _note_status(span, status)
        span.end()

    @contextmanager
    def attempt(self, request: Request, call: Call) -> Iterator[Mapping[str, str]]:
        attributes = span_attributes.of_call(request, call)
        name = f"{attributes['gen_ai.operation.name']} {attributes.get('gen_ai.request.model', '')}".strip()
        span = self._tracer.start_span(name, kind=SpanKind.CLIENT, attributes=attributes)
        try:
            with _inside(span):
                headers: dict[str, str] = {}
                _W3C.inject(headers)
                yield headers
        finally:
            if call.fault:
                _fail(span, str(call.fault.status or call.fault.kind))
            if span.is_recording():
                span.set_attributes(span_attributes.of_outcome(call))
            span.end()

    @contextmanager
    def job(self, job: Job) -> Iterator[Callable[[Check], None]]:
        span = self._tracer.start_span("sandbox job", attributes=span_attributes.of_job(job))
        try:
            with _inside(span):
                yield lambda check: span.set_attributes(span_attributes.of_check(check))
        finally:
            span.end()

    def _span_of(self, ctx: RequestContext, request: Request) -> Span:
        if ctx.span is None:
            attributes = span_attributes.of_request(request)
            ctx.span = self._tracer.start_span(
                f"POST {attributes['http.route']}",
                _W3C.extract(request.client_headers, context.Context()),
                SpanKind.SERVER,
                attributes,
                start_time=int(request.started_at * 1e9),
            )
        return ctx.span

    def close(self) -> None:
        """The SDK would wait half a minute for a collector that does not answer."""
        flushing = threading.Thread(target=self._provider.shutdown, name="spans", daemon=True)
        flushing.start()
        flushing.join(FLUSH_SECONDS)
        if flushing.is_alive():
            log.warning("the last spans are lost: the collector did not take them within %d s", FLUSH_SECONDS)


@contextmanager
def _inside(span: Span) -> Iterator[None]:
    """Of an exception, only the type is recorded."""
    token = context.attach(trace.set_span_in_context(span))
    try:
        yield
    except asyncio.CancelledError:
        span.set_attribute("passgate.cancelled", True)
        raise
    except Exception as error:
        _fail(span, type(error).__name__)
        raise
    finally:
        context.detach(token)


def _note_status(span: Span, status: int) -> None:
    span.set_attribute("http.response.status_code", status)
    if status >= 500:
        _fail(span, str(status))


def _fail(span: Span, kind: str) -> None:
    span.set_attribute("error.type", kind)
    span.set_status(StatusCode.ERROR)
