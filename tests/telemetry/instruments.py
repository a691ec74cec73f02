"""The other ends of what the proxy tells: an OTLP receiver, and readers of its metrics and its JSON lines."""

import json
import threading
from dataclasses import dataclass
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest
from prometheus_client.parser import text_string_to_metric_families

from tests.support.proxy import Proxy, until


@dataclass
class Span:
    name: str
    trace: str
    id: str
    parent: str
    kind: str
    is_error: bool
    told: dict
    resource: dict
    start: int
    end: int


def _value(wrapped):
    value = getattr(wrapped, wrapped.WhichOneof("value"))
    return [_value(each) for each in value.values] if wrapped.HasField("array_value") else value


def _attributes(holder):
    return {pair.key: _value(pair.value) for pair in holder.attributes}


class Collector(ThreadingHTTPServer):
    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Receiving)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.received = []
        threading.Thread(target=self.serve_forever, args=(0.02,), daemon=True).start()

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()

    @property
    def spans(self):
        return [
            Span(
                span.name,
                span.trace_id.hex(),
                span.span_id.hex(),
                span.parent_span_id.hex(),
                span.SpanKind.Name(span.kind).removeprefix("SPAN_KIND_"),
                span.status.code == span.status.STATUS_CODE_ERROR,
                _attributes(span),
                _attributes(of_resource.resource),
                span.start_time_unix_nano,
                span.end_time_unix_nano,
            )
            for _, _, body in list(self.received)
            for of_resource in ExportTraceServiceRequest.FromString(body).resource_spans
            for of_scope in of_resource.scope_spans
            for span in of_scope.spans
        ]

    def trace(self, trace_id, count):
        """In the order of their starts, once so many have come."""

        def spans():
            return sorted((span for span in self.spans if span.trace == trace_id), key=lambda span: span.start)

        until(lambda: len(spans()) >= count)
        return spans()


class _Receiving(BaseHTTPRequestHandler):
    def do_POST(self):
        self.server.received.append((self.path, self.headers, self.rfile.read(int(self.headers["content-length"]))))
        self.send_response(200)
        self.send_header("content-length", "0")
        self.end_headers()

    def log_message(self, *_):
        pass


class Page:
    def __init__(self, text):
        self.text = text
        self.samples = [sample for family in text_string_to_metric_families(text) for sample in family.samples]

    def __call__(self, name, **labels):
        """The sum over the series that have these labels, or None if there is none."""
        found = [s.value for s in self.samples if s.name == f"passgate_{name}" and labels.items() <= s.labels.items()]
        return sum(found) if found else None


class Watched(Proxy):
    """A proxy that prints JSON."""

    def __init__(self, folder, config=None, arguments=(), env=None):
        super().__init__(folder, config, arguments, {"PASSGATE_LOG_FORMAT": "json"} | (env or {}))

    @property
    def lines(self):
        return [json.loads(line) for line in list(self.output)]

    def wait_for(self, pattern, seconds=60):
        """The pattern is for a message."""
        return super().wait_for(pattern.replace("^", '"message": "').replace(r"\S+", r'[^"]+'), seconds)

    def get(self, path):
        return self.http.get(self.url.removesuffix("/v1") + path)

    def page(self):
        response = self.get("/metrics")
        assert (response.status_code, response.headers["content-type"][:25]) == (200, "text/plain; version=0.0.4")
        return Page(response.text)
