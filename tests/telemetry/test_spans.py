import json
import secrets
import socket
import subprocess
import sys

import pytest

from passgate.telemetry.hub import Telemetry
from tests.support.proxy import ASK, CHAT, RIGHT, WRONG, until
from tests.support.upstream import Say, Upstream, refuse
from tests.telemetry.instruments import Collector, Watched

pytestmark = pytest.mark.slow

CLIENTS_SPAN = "00f067aa0ba902b7"


def traced(proxy, model, messages=ASK, flags="01", path="/chat/completions", **fields):
    trace = secrets.token_hex(16)
    headers = {"traceparent": f"00-{trace}-{CLIENTS_SPAN}-{flags}", "tracestate": "a=b", "baggage": "user=someone"}
    headers |= {"authorization": "Bearer the-clients-key"}
    body = json.dumps({"model": model, "messages": messages, **fields})
    return trace, proxy.http.post(path, content=body, headers=headers | {"content-type": "application/json"})


def test_spans_nest_join_the_clients_trace_and_go_on_upstream(proxy, upstream, collector):
    upstream.script(WRONG, refuse(500), RIGHT)
    trace, response = traced(proxy, "ladder", temperature=0.5, max_tokens=99)
    request, first, first_job, refused, last, last_job = collector.trace(trace, 6)

    assert (request.name, request.kind, request.parent) == ("POST /v1/chat/completions", "SERVER", CLIENTS_SPAN)
    assert (request.told["passgate.id"], request.told["passgate.verdict"]) == (
        response.json()["passgate"]["id"],
        "passed",
    )
    assert not [name for name in request.told if name.startswith("gen_ai.usage")]
    assert [span.parent for span in (first, refused, last)] == [request.id] * 3
    assert [(job.name, job.parent, job.told["passgate.verdict"]) for job in (first_job, last_job)] == [
        ("sandbox job", first.id, "failed"),
        ("sandbox job", last.id, "passed"),
    ]
    assert request.start <= first.start <= first_job.start <= first_job.end <= first.end <= last.end <= request.end
    assert (first.name, first.kind, last.told["passgate.action"]) == ("chat small-7b", "CLIENT", "escalate")
    assert first.told.items() >= {
        ("gen_ai.operation.name", "chat"),
        ("gen_ai.provider.name", "openai"),
        ("gen_ai.request.model", "small-7b"),
        ("gen_ai.request.temperature", 0.5),
        ("gen_ai.request.max_tokens", 99),
        ("gen_ai.usage.input_tokens", 100),
        ("gen_ai.usage.output_tokens", 20),
        ("server.address", "127.0.0.1"),
        ("passgate.failure", "wrong_answer"),
    }
    assert first.told["gen_ai.response.finish_reasons"] == ["stop"]
    assert [span.is_error for span in (request, first, refused)] == [False, False, True]
    assert refused.told["error.type"] == "500"
    assert not {"gen_ai.usage.input_tokens", "passgate.joules"} & refused.told.keys()

    sent = [received.headers for received in upstream.received]
    assert [each["traceparent"] for each in sent] == [f"00-{trace}-{span.id}-01" for span in (first, refused, last)]
    assert (sent[0]["tracestate"], sent[0].get("baggage")) == ("a=b", None)
    assert request.resource.items() >= {("service.name", "passgate"), ("deployment.environment.name", "test")}
    assert {(path, headers["x-tenant"]) for path, headers, _ in collector.received} == {("/v1/traces", "blue")}


def test_no_span_holds_text_or_keys(proxy, upstream, collector):
    asked = [{"role": "user", "content": f"CANARY {ASK[0]['content']}"}]
    upstream.script("```python\ndef add(a, b):\n    raise ValueError('CANARY')\n```", WRONG, refuse(400, "CANARY"))
    trace, response = traced(proxy, "single", asked, stop=["CANARY"], passgate={"tags": {"a": "CANARY"}})
    assert "CANARY" in response.json()["passgate"]["reason"]
    collector.trace(trace, 3)
    collector.trace(traced(proxy, "noisy", asked)[0], 3)
    collector.trace(traced(proxy, "small", asked)[0], 2)
    collector.trace(traced(proxy, "single", [{"role": "user", "content": "CANARY: break the reading"}])[0], 1)
    exported = b"".join(body for _, _, body in collector.received)
    assert [word for word in (b"CANARY", b"def add", b"providers-key", b"clients-key") if word in exported] == []


def test_a_request_that_is_refused_before_its_answer_still_has_its_span(proxy, collector):
    trace, response = traced(proxy, "single", passgate={"tests": "assert (", "language": "python"})
    [request] = collector.trace(trace, 1)
    assert response.status_code == request.told["http.response.status_code"] == 400
    assert not request.is_error


def test_a_check_that_follows_the_reply_is_in_its_trace(proxy, upstream, collector):
    upstream.script(RIGHT)
    request, _, job = collector.trace(traced(proxy, "observed")[0], 3)
    assert (job.parent, job.told["passgate.verdict"]) == (request.id, "passed")
    assert "passgate.verdict" not in request.told


def test_odd_values_cost_no_span_and_an_unsampled_trace_sends_none(proxy, upstream, collector):
    upstream.script("Hm.", Say("Hm.", usage=None, finish_reason="\ud800"))
    unsampled, _ = traced(proxy, "small", CHAT, flags="00")
    odd = {"seed": 2**70, "temperature": 1e300, "top_p": 10**400}
    trace, response = traced(proxy, "small", CHAT, stream=True, **odd)
    assert response.status_code == 200, response.text
    _, attempt = collector.trace(trace, 2)
    assert {name for name in attempt.told if name.startswith(("gen_ai.request", "gen_ai.usage"))} == {
        "gen_ai.request.model",
        "gen_ai.request.stream",
    }
    assert upstream.received[0].headers["traceparent"].startswith(f"00-{unsampled}-")
    assert unsampled not in {span.trace for span in collector.spans}


@pytest.mark.parametrize("provider", ["openai", "litellm"])
def test_spans_are_flushed_at_exit(tmp_path, provider):
    with Collector() as collector, Upstream(lambda _: Say("Hm.")) as upstream:
        env = {"OTEL_EXPORTER_OTLP_ENDPOINT": collector.url, "OTEL_BSP_SCHEDULE_DELAY": "600000"}
        config = {
            "models": {"m": {"model": "openai/m", "provider": provider, "base_url": upstream.url, "api_key": "k"}}
        }
        with Watched(tmp_path, config, env=env | {"OTEL_SERVICE_NAME": "gate"}) as proxy:
            proxy.post("m", CHAT)
            assert not collector.received
        attempt, request = collector.spans
    assert (request.parent, request.resource["service.name"]) == ("", "gate")
    assert upstream.received[0].headers["traceparent"].startswith(f"00-{request.trace}-{attempt.id}-")


def test_a_collector_that_never_answers_holds_up_neither_replies_nor_the_exit(tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as mute, Upstream(lambda _: Say("Hm.")) as upstream:
        env = {
            "OTEL_EXPORTER_OTLP_ENDPOINT": f"http://127.0.0.1:{mute.getsockname()[1]}",
            "OTEL_EXPORTER_OTLP_TIMEOUT": "600",
            "OTEL_BSP_MAX_QUEUE_SIZE": "8",
            "OTEL_BSP_MAX_EXPORT_BATCH_SIZE": "2",
        }
        with Watched(tmp_path, {"models": {"m": {"base_url": upstream.url}}}, env=env) as proxy:
            assert {proxy.post("m", CHAT).status_code for _ in range(20)} == {200}
            until(lambda: any(line["logger"].startswith("opentelemetry") for line in proxy.lines))
    assert proxy.process.returncode == 0
    assert "the last spans are lost" in proxy.lines[-1]["message"]


@pytest.mark.parametrize(
    ("name", "value", "warning"),
    [
        ("OTEL_SDK_DISABLED", "TRUE", None),
        ("OTEL_TRACES_EXPORTER", "none", None),
        ("OTEL_TRACES_EXPORTER", "zipkin", "should be otlp or none"),
        ("OTEL_EXPORTER_OTLP_PROTOCOL", "grpc", "needs the package opentelemetry-exporter-otlp-proto-grpc"),
        ("OTEL_EXPORTER_OTLP_PROTOCOL", "http/json", "should be one of http/protobuf, grpc"),
        ("OTEL_BSP_MAX_QUEUE_SIZE", "-1", "max_queue_size"),
    ],
)
def test_settings_that_send_nothing(monkeypatch, caplog, closed_url, name, value, warning):
    monkeypatch.setenv("OTEL_EXPORTER_OTLP_ENDPOINT", closed_url)
    monkeypatch.setenv(name, value)
    assert Telemetry()._tracing is None
    assert warning in caplog.text if warning else not caplog.text


def test_nothing_heavy_is_imported_unasked():
    program = (
        "import sys, passgate.proxy.server, passgate.telemetry.hub as hub; hub.Telemetry();"
        "print([m for m in sys.modules if m.startswith(('opentelemetry.sdk', 'google.protobuf'))])"
    )
    assert subprocess.run([sys.executable, "-c", program], capture_output=True, text=True).stdout == "[]\n"
