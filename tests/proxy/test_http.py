"""What crosses the proxy, in each direction."""

import json
import socket
import threading

import pytest

from passgate.json_codec import MAX_DEPTH
from passgate.proxy.body import MAX_BYTES
from tests.support.proxy import ASK, CHAT, ENDLESS, RIGHT, WRONG, events, until
from tests.support.upstream import USAGE, Raw, Say, refuse

pytestmark = pytest.mark.slow


def test_health_and_models(proxy):
    assert proxy.http.get(proxy.url.replace("/v1", "/health")).json() == {"status": "ok"}
    assert {"small", "ladder"} <= {model.id for model in proxy.client.models.list()}
    assert proxy.client.models.retrieve("ladder").id == "ladder"


def test_a_plain_model_name_passes_through_untouched(proxy, upstream):
    raw = b'{"choices": [{"message": {"tool_calls": [{"id": "1"}], "reasoning_content": "hm"}}],  "novel": 1.10}'
    upstream.script(Raw(raw, headers={"x-ratelimit-remaining-requests": "9"}))
    body = {"model": "small", "messages": [*ASK, {"role": "user", "content": "cut \ud83d"}], "novel": {"big": 2**70}}
    response = proxy.http.post("/chat/completions", content=json.dumps(body | {"passgate": {"tags": {"team": "a"}}}))
    assert upstream.bodies == [body | {"model": "small-7b"}]
    assert (response.content, response.headers["x-ratelimit-remaining-requests"]) == (raw, "9")
    assert "x-passgate-verdict" not in response.headers
    row, _ = proxy.story(response.headers["x-passgate-id"])
    assert (row["verdict"], row["policy"], row["tags"], row["prompt"]) == (None, None, {"team": "a"}, None)


@pytest.mark.parametrize("asks_for_usage", [False, True])
@pytest.mark.parametrize("name", ["small", "blind"])
def test_a_stream_is_metered_and_shows_usage_only_if_asked(proxy, upstream, name, asks_for_usage):
    upstream.script(Say("A monoid in a category.", beside={"novel": 1}))
    response = proxy.post(name, CHAT, stream=True, stream_options={"include_usage": asks_for_usage})
    *chunks, done = events(response)
    assert done == "[DONE]"
    assert all(chunk["novel"] == 1 for chunk in chunks)
    assert [chunk["usage"] for chunk in chunks if not chunk["choices"]] == [USAGE] * asks_for_usage
    assert ["passgate" in chunk for chunk in chunks] == [False] * (len(chunks) - 1) + [name == "blind"]
    row, _ = proxy.story(response.headers["x-passgate-id"])
    assert (row["prompt_tokens"], row["completion_tokens"]) == (100, 20)


def test_an_upstreams_error_passes_through(proxy, upstream):
    upstream.script(refuse(429, headers={"retry-after": "7"}))
    response = proxy.post("small")
    assert (response.status_code, response.headers["retry-after"], len(upstream.received)) == (429, "7", 1)


@pytest.mark.parametrize("name", ["small", "ladder"])
def test_completions_and_embeddings_are_metered_and_never_gated(proxy, upstream, name):
    upstream.script(
        Raw({"choices": [{"index": 0, "text": "return a * b"}], "usage": USAGE}),
        Raw({"data": [{"index": 0, "embedding": [0.5]}], "usage": {"prompt_tokens": 4, "total_tokens": 4}}),
    )
    assert proxy.client.completions.create(model=name, prompt=ASK[0]["content"]).choices[0].text == "return a * b"
    assert proxy.client.embeddings.create(model=name, input="hi").data[0].embedding == [0.5]
    assert [received.path for received in upstream.received] == ["/v1/completions", "/v1/embeddings"]
    assert [(row["verdict"], row["usd"]) for row in proxy.rows(2)] == [(None, 140e-6), (None, 4e-6)]


def test_a_model_gets_its_own_key_and_never_the_clients(proxy, upstream):
    upstream.script(WRONG, RIGHT)
    proxy.ask("mixed", extra_headers={"x-api-key": "the-clients-key", "cookie": "the-clients-key"})
    assert [got.headers.get("authorization") for got in upstream.received] == [None, "Bearer the-models-key"]
    assert "the-clients-key" not in str(upstream.received)


def test_the_served_reply_is_the_attempts_own(proxy, upstream):
    upstream.script(WRONG, Say(RIGHT, beside={"novel": [1]}, message={"reasoning_content": "hm"}))
    response = proxy.post("blind")
    body = response.json()
    assert body.pop("passgate")["id"] == response.headers["x-passgate-id"]
    message = {"role": "assistant", "content": RIGHT, "reasoning_content": "hm"}
    assert (body["novel"], body["usage"], body["choices"][0]["message"]) == ([1], USAGE, message)


def test_a_request_with_no_tests_streams_live(proxy, upstream):
    upstream.script(Say("A monoid in a category.", hold=(hold := threading.Event())))
    stream = proxy.client.chat.completions.create(model="ladder", messages=CHAT, stream=True)
    assert next(stream).choices[0].delta.content == "A monoid"  # while the upstream holds the rest back
    hold.set()
    assert list(stream)[-1].model_extra["passgate"]["verdict"] == "unverified"


def test_a_request_with_tests_gets_empty_deltas_while_it_waits(proxy, upstream):
    upstream.script(Say(WRONG, hold=(hold := threading.Event())), RIGHT)
    with proxy.client.chat.completions.stream(model="blind", messages=ASK) as stream:
        chunks = (event.chunk for event in stream if event.type == "chunk")
        waiting = [next(chunks), next(chunks)]
        hold.set()
        assert [chunk.choices[0].delta.to_dict() for chunk in waiting] == [{}, {}]
        assert {chunk.id for chunk in chunks} == {waiting[0].id}
        message = stream.get_final_completion().choices[0].message
    assert (message.role, message.content) == ("assistant", RIGHT)


def _open_request(proxy, **body):
    connection = socket.create_connection(("127.0.0.1", proxy.http.base_url.port))
    data = json.dumps(body).encode()
    connection.sendall(b"POST /v1/chat/completions HTTP/1.1\r\nHost: localhost\r\n")
    connection.sendall(b"Content-Length: %d\r\n\r\n%s" % (len(data), data))
    return connection


def _cancelled(proxy, task_id):
    row = until(lambda: next((row for row in proxy.rows(5) if row["task_id"] == task_id), None))
    assert (row["verdict"], row["reason"], row["attempts"]) == (None, "cancelled: the client left", 1)
    return proxy.story(row["id"])[1][0]


@pytest.mark.parametrize("stream", [False, True])
@pytest.mark.parametrize("name", ["small", "blind"])
def test_the_upstream_call_stops_when_the_client_leaves(proxy, upstream, name, stream):
    upstream.script(Say(RIGHT, delay=60))
    with _open_request(proxy, model=name, messages=ASK, stream=stream, passgate={"task_id": f"{name}{stream}"}):
        until(lambda: upstream.received)
    assert upstream.received[0].dropped.wait(10)
    assert _cancelled(proxy, f"{name}{stream}")["tokens_source"] == "estimated"


def test_the_sandbox_job_stops_when_the_client_leaves(proxy, upstream):
    upstream.script(ENDLESS, RIGHT)
    with _open_request(proxy, model="blind", messages=ASK, stream=True, passgate={"task_id": "left"}) as connection:
        connection.recv(1)  # the first empty delta: by now the code is running
    attempt = _cancelled(proxy, "left")
    assert (attempt["verdict"], attempt["completion_tokens"], len(upstream.received)) == (None, 20, 1)


def _chat(**fields):
    return json.dumps({"model": "blind", "messages": ASK} | fields)


@pytest.mark.parametrize(
    ("body", "status", "said"),
    [
        ("{not json", 400, "not valid JSON"),
        (b"\xff\xfe\xfd", 400, "not valid JSON"),
        ("", 400, "not valid JSON"),
        ("[]", 400, "JSON object"),
        (_chat(temperature=float("nan")), 400, "finite"),
        (_chat(model=7), 400, "model:"),
        (_chat(model="blnd"), 404, 'did you mean "blind"'),
        (_chat(messages="hi"), 400, "messages:"),
        (_chat(messages=[]), 400, "messages:"),
        (_chat(messages=["hi"]), 400, "messages.0:"),
        (_chat(messages=[{"role": "user", "content": 7}]), 400, "messages.0.content:"),
        (_chat(stream="yes"), 400, "stream:"),
        (_chat(stream_options=[]), 400, "stream_options:"),
        (_chat(max_tokens="many"), 400, "max_tokens:"),
        (_chat(passgate={"tests": 7}), 400, "passgate.tests:"),
        (_chat(passgate={"tests": "assert (("}), 400, "passgate.tests"),
        (_chat(passgate={"test": "assert f()"}), 400, "passgate.test:"),
        (_chat(deep=json.loads("[" * MAX_DEPTH + "]" * MAX_DEPTH)), 400, "nested"),
        ("[" * 1_000_000, 400, "nested"),
        (b" " * (MAX_BYTES + 1), 413, "32 MiB"),
        (lambda: (b" " * 2**20 for _ in range(33)), 413, "32 MiB"),
    ],
    ids=lambda value: value if isinstance(value, str) and len(value) < 25 else "",
)
def test_bad_requests_get_a_4xx_in_openais_shape(proxy, upstream, body, status, said):
    upstream.script()
    response = proxy.http.post("/chat/completions", content=body() if callable(body) else body)
    error = response.json()["error"]
    assert (response.status_code, set(error)) == (status, {"message", "type", "param", "code"})
    assert said in error["message"]
    assert upstream.received == []


def test_a_base_url_without_v1_is_told_so(proxy):
    response = proxy.http.get(proxy.url.replace("/v1", "/models"))
    assert (response.status_code, "should end in /v1" in response.json()["error"]["message"]) == (404, True)
