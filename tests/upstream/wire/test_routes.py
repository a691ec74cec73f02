"""What the Responses and Messages routes do beyond a plain exchange."""

import asyncio
import json

import anthropic
import openai
import pytest
from aiohttp import web

from tests.support.proxy import ASK, CHAT, RIGHT, WRONG, Proxy, steps
from tests.support.upstream import Raw, refuse
from tests.upstream.wire.clients import APIS, SCHEMA, client_of
from tests.upstream.wire.servers import Messages, Responses, Turn, encoded

pytestmark = pytest.mark.slow

TASK = ASK[0]["content"]
CACHE = {"cache_control": {"type": "ephemeral"}}
ASKED = {
    "messages": {
        "max_tokens": 99,
        "system": [{"type": "text", "text": "Be brief.", **CACHE}],
        "messages": [
            {"role": "user", "content": "Hi", "novel": 1},
            {"role": "assistant", "content": [{"type": "redacted_thinking", "data": "x"}, {"type": "novel_block"}]},
            {"role": "user", "content": [{"type": "text", "text": TASK, **CACHE}]},
        ],
        "tools": [{"type": "web_search_20250305", "name": "web_search"}],
        "novel": {"a": None},
    },
    "responses": {
        "instructions": "Be brief.",
        "input": [
            {"type": "additional_tools", "role": "developer", "tools": []},
            {"type": "compaction", "encrypted_content": "x"},
            {"role": "user", "content": [{"type": "input_text", "text": TASK, "novel": 1}]},
        ],
        "tools": [{"type": "file_search"}],
        "stream_options": {"include_obfuscation": False},
        "novel": {"a": None},
    },
}
BRIEF = {"messages": {"messages": CHAT, "max_tokens": 99}, "responses": {"input": "Hi"}}
SERVERS = {"messages": Messages, "responses": Responses}
each_new_api = pytest.mark.parametrize("api", list(SERVERS))


def stream_of(events):
    return Raw(b"".join(map(encoded, events)), headers={"content-type": "text/event-stream"})


def haltingly(first, then):
    async def answer(request, _body):
        response = web.StreamResponse(headers={"content-type": "text/event-stream"})
        await response.prepare(request)
        await response.write(stream_of(first).body)
        await asyncio.sleep(0.3)
        await response.write(encoded(then))
        return response

    return answer


def events_of(response):
    return [json.loads(line[6:]) for line in response.text.splitlines() if line.startswith("data: ")]


@each_new_api
def test_matching_apis_pass_unknown_fields_events_and_beta_headers(proxy, upstream, api):
    events = list(SERVERS[api](Turn("Hello.", "Hmm.")).events({"model": "m"}))
    events.insert(3, {"type": "novel_event", "x": 1})
    upstream.script(scripted := stream_of(events))
    beta = {"anthropic-beta" if api == "messages" else "openai-beta": "novel-2030"}
    asked = ASKED[api] | {"model": api, "stream": True}
    response = proxy.http.post(f"/{api}?beta=true", json=asked | {"passgate": {"task_id": "a"}}, headers=beta)
    assert upstream.bodies == [asked]
    assert beta.items() <= upstream.received[0].headers.items()
    assert upstream.received[0].path == f"/v1/{api}?beta=true"
    assert events_of(response) == events
    assert response.content.startswith(scripted.body[: len(scripted.body) // 2])


@each_new_api
def test_a_repair_leaves_the_clients_own_messages_as_they_were(proxy, upstream, api):
    upstream.script(*(Raw(SERVERS[api](Turn(text)).whole({"model": "m"}) | {"novel": 1}) for text in (WRONG, RIGHT)))
    asked = ASKED[api] | {"model": f"repair-{api}", "passgate": {"tests": "assert add(2, 3) == 5"}}
    reply = proxy.http.post(proxy.url.removesuffix("v1") + api, json=asked).json()
    assert (reply["passgate"]["verdict"], reply["novel"]) == ("passed", 1)
    key, repair = "input" if api == "responses" else "messages", upstream.bodies[1]
    assert repair | {key: repair[key][:3]} == ASKED[api] | {"model": api}
    assert [message["role"] for message in repair[key][3:]] == ["assistant", "user"]


@pytest.mark.parametrize(
    ("api", "model", "fields", "said"),
    [
        ("responses", "chat", {"previous_response_id": "resp_1"}, "previous_response_id"),
        ("responses", "responses", {"background": True}, "background"),
        ("responses", "messages", {"tools": [{"type": "file_search"}]}, "tools.0: the tool file_search"),
        ("responses", "chat", {"tools": [{"type": "web_search"}]}, "web_search"),
        ("responses", "chat", {"input": [{"type": "compaction", "encrypted_content": "x"}]}, "compaction"),
        (
            "responses",
            "chat",
            {"input": [{"role": "user", "content": [{"type": "input_image", "file_id": "f"}]}]},
            "inline",
        ),
        (
            "responses",
            "chat",
            {"input": [{"type": "function_call", "name": "f", "arguments": ""}]},
            "input.0: the field 'call_id'",
        ),
        ("responses", "chat", {"input": None}, "input: Field required"),
        ("messages", "chat", {"mcp_servers": [{}]}, "mcp_servers"),
        ("messages", "responses", {"stop_sequences": ["x"]}, "no stop sequences"),
        (
            "messages",
            "chat",
            {"messages": [{"role": "user", "content": [{"type": "text", "text": 1}]}]},
            "messages.0: text",
        ),
        ("chat/completions", "messages", {"messages": CHAT, "n": 2}, "n: "),
        (
            "chat/completions",
            "responses",
            {"messages": [{"role": "user", "content": [{"type": "input_audio"}]}]},
            "audio",
        ),
    ],
)
def test_what_cannot_be_read_or_translated_is_refused_by_name(proxy, upstream, api, model, fields, said):
    upstream.script()
    response = proxy.http.post(f"/{api}", json=BRIEF.get(api, {}) | {"model": f"repair-{model}"} | fields)
    assert (response.status_code, response.json()["error"]["type"]) == (400, "invalid_request_error")
    assert said in response.json()["error"]["message"]
    assert ("type" in response.json(), upstream.received) == (api == "messages", [])


@pytest.mark.parametrize("model", ["chat", "messages"])
def test_codexs_custom_and_namespaced_tools_come_back_as_it_sent_them(proxy, upstream, model):
    patch = {
        "type": "custom",
        "name": "apply_patch",
        "format": {"type": "grammar", "syntax": "lark", "definition": "g"},
    }
    goals = {
        "type": "namespace",
        "name": "goals",
        "description": "",
        "tools": [{"type": "function", "name": "get", "parameters": SCHEMA}],
    }
    calls = [("a", "apply_patch", {"input": '*** "x"\n'}), ("b", "goals__get", {})]
    upstream.script(Turn(calls=calls), Turn("Done."))
    history, tools = [{"role": "user", "content": "Go."}], [patch, goals, {"type": "web_search"}]
    with proxy.client.responses.stream(model=model, input=history, tools=tools) as stream:
        custom, function = stream.get_final_response().output
    assert (custom.type, custom.name, custom.input) == ("custom_tool_call", "apply_patch", '*** "x"\n')
    assert (function.type, function.namespace, function.name) == ("function_call", "goals", "get")

    history += [custom.to_dict(), function.to_dict(), {"type": "custom_tool_call_output", "call_id": "a", "output": ""}]
    history.append({"type": "function_call_output", "call_id": "b", "output": "none"})
    response = proxy.http.post("/responses", json={"model": model, "input": history, "tools": tools})
    assert (response.status_code, response.headers["x-passgate-left-out"]) == (200, "web_search")
    assert "goals__get" in json.dumps(upstream.bodies[1]["messages"])


@each_new_api
def test_a_held_stream_gets_its_own_signs_of_life_and_a_late_error_is_an_event(proxy, upstream, api):
    upstream.script(Turn(WRONG, delay=2.3))
    asked = BRIEF[api] | {"model": "strict", "stream": True, "passgate": {"tests": "assert add(2, 3) == 5"}}
    events = events_of(proxy.http.post(f"/{api}", json=asked))
    kinds = [event["type"] for event in events]
    assert kinds.count("ping" if api == "messages" else "response.in_progress") >= 2
    assert kinds[kinds.index("error") :] == (["error"] if api == "messages" else ["error", "response.failed"])
    assert events[kinds.index("error")]["passgate"]["verdict"] == "failed"


@pytest.mark.parametrize("api", APIS)
@pytest.mark.parametrize("model", list(SERVERS))
def test_a_stream_that_fails_is_retried_unless_the_client_has_seen_some_of_it(proxy, upstream, api, model):
    events = list(SERVERS[model](Turn("Hello.")).events({"model": "m"}))
    failure = {"type": "error", "error": {"type": "overloaded_error", "message": "Overloaded"}}
    if model == "responses":
        failure = {"type": "response.failed", "response": {"error": {"code": "server_error", "message": "Overloaded"}}}
    upstream.script(haltingly(events[:1], failure), Turn("Hello."), haltingly(events[:5], failure))
    heard = client_of(api, proxy).say("Hi").ask(f"repair-{model}", True)
    assert [outcome for _, _, outcome in steps(heard.told)] == ["upstream", "unverified"]
    with pytest.raises((openai.APIError, anthropic.APIError), match="Overloaded"):
        client_of(api, proxy).say("Hi").ask(f"repair-{model}", True)


@pytest.mark.parametrize("api", APIS)
@pytest.mark.parametrize("model", [*APIS, "narrow"])
def test_an_overflow_is_told_in_the_clients_words(proxy, upstream, api, model):
    anthropics = {"type": "invalid_request_error", "message": "prompt is too long: 254 tokens > 100 maximum"}
    openais = "This model's maximum context length is 100 tokens. However, your messages resulted in 254 tokens."
    upstream.script(
        Raw({"type": "error", "error": anthropics}, 400)
        if model == "messages"
        else refuse(400, openais, code="context_length_exceeded")
    )
    with pytest.raises((openai.BadRequestError, anthropic.BadRequestError)) as caught:
        client_of(api, proxy).say("word " * 200).ask(model, True)
    if api == "messages":
        assert caught.value.body == {"type": "error", "error": anthropics}
    else:
        assert caught.value.code == "context_length_exceeded"


def test_codex_is_told_of_an_overflow_in_the_stream(proxy):
    asked = {"model": "narrow", "input": "word " * 200, "stream": True}
    last = events_of(proxy.http.post("/responses", json=asked, headers={"originator": "codex_exec"}))[-1]
    assert (last["type"], last["response"]["error"]["code"]) == ("response.failed", "context_length_exceeded")


def test_other_errors_have_anthropics_shape(proxy, upstream):
    upstream.script(refuse(429, "slow down", {"retry-after": "7"}), Raw(b"<html>", 503))
    responses = [
        proxy.http.post("/messages", json=BRIEF["messages"] | {"model": "chat"}),
        proxy.http.post("/messages", json=BRIEF["messages"] | {"model": "messages"}),
        proxy.http.post("/messages", json=BRIEF["messages"] | {"model": "nobody"}),
        proxy.http.post("/messages/batches", json={}),
        proxy.http.post("/messages", content=iter([b" " * 2**20] * 33)),
    ]
    assert [(each.status_code, each.json()["type"], each.json()["error"]["type"]) for each in responses] == [
        (429, "error", "rate_limit_error"),
        (503, "error", "api_error"),
        (404, "error", "not_found_error"),
        (404, "error", "not_found_error"),
        (413, "error", "request_too_large"),
    ]
    assert responses[0].headers["retry-after"] == "7"


def test_a_length_that_only_the_api_demanded_is_given_up(proxy, upstream):
    crowded = "This model's maximum context length is 4000 tokens. You requested 4002 tokens (4000 in the completion)."
    upstream.script(refuse(400, crowded), Turn("Hello."))
    assert client_of("messages", proxy).say("Hi").ask("chat", False).text == "Hello."
    assert ["max_tokens" in body for body in upstream.bodies] == [True, False]


def test_cache_marks_and_thinking_reach_claude_through_litellm(proxy, upstream):
    upstream.script(Turn("Hello."))
    thinking = {"type": "enabled", "budget_tokens": 1500}
    client_of("messages", proxy).say("Hi").ask("litellm", False, system=ASKED["messages"]["system"], thinking=thinking)
    sent = upstream.bodies[0]
    assert (sent["thinking"], sent["system"]) == (thinking, ASKED["messages"]["system"])
    assert CACHE.items() <= sent["messages"][-1]["content"][-1].items()


def test_tokens_are_counted_by_the_model_where_it_can_and_else_estimated(proxy, upstream):
    upstream.script(Raw({"input_tokens": 1234}))
    sdk, messages = client_of("messages", proxy).sdk, [{"role": "user", "content": "word " * 200}]
    assert sdk.messages.count_tokens(model="repair-messages", messages=messages).input_tokens == 1234
    estimated = sdk.messages.with_raw_response.count_tokens(model="repair-chat", messages=messages)
    assert (estimated.parse().input_tokens, estimated.headers["x-passgate-estimated"]) == (254, "true")
    assert [(got.path, got.headers["x-api-key"], got.body["model"]) for got in upstream.received] == [
        ("/v1/messages/count_tokens", "the-models-key", "messages")
    ]


def test_both_sdks_list_the_models(proxy):
    sdk = client_of("messages", proxy).sdk
    listed = [anthropic.types.ModelInfo.model_validate(model.to_dict()).id for model in sdk.models.list()]
    assert listed == [model.id for model in proxy.client.models.list()]
    assert sdk.models.retrieve("strict").display_name == "strict"


class TestWithAnUpstreamFlag:
    @pytest.fixture(scope="class")
    @staticmethod
    def front(upstream, tmp_path_factory):
        with Proxy(tmp_path_factory.mktemp("front"), arguments=["--upstream", upstream.origin]) as running:
            yield running

    @each_new_api
    def test_it_gates_in_the_clients_api_with_the_clients_key(self, front, upstream, api):
        upstream.script(Turn(WRONG), Turn(RIGHT))
        assert client_of(api, front).say(TASK).ask("any", True).told["verdict"] == "passed"
        assert [got.path for got in upstream.received] == [f"/v1/{api}"] * 2
        assert "the-clients-key" in str(upstream.received[1].headers)

    @each_new_api
    def test_it_translates_for_a_server_without_the_route(self, front, upstream, api):
        upstream.script(Raw(b"Not Found", 404), Turn(RIGHT))
        heard = client_of(api, front).say(TASK).ask("any", True)
        assert steps(heard.told) == [("any", "first", "passed")]
        assert upstream.received[1].path == "/v1/chat/completions"
        assert upstream.received[1].headers["authorization"] == "Bearer the-clients-key"

    def test_a_stored_response_is_found_by_the_id_that_a_held_stream_gave(self, front, upstream):
        upstream.script(Turn(RIGHT, delay=1.3), Turn("More."), Raw({"id": "resp_acme"}))
        client = client_of("responses", front).say(TASK)
        assert client.ask("any", True).told["id"] in client.id
        assert (
            front.client.responses.create(model="any", input="And?", previous_response_id=client.id).output_text
            == "More."
        )
        front.client.responses.retrieve(client.id)
        assert upstream.bodies[1] == {"model": "any", "input": "And?", "previous_response_id": "resp_acme"}
        assert upstream.received[2].path == "/v1/responses/resp_acme"

    def test_what_the_server_keeps_is_called_once(self, front, upstream):
        lost = refuse(404, "Previous response with id 'resp_0' not found.")
        upstream.script(Raw({"id": "resp_1", "status": "queued"}), Turn(WRONG), lost)
        create = front.client.responses.create
        assert create(model="any", input=TASK, background=True).status == "queued"
        assert create(model="any", input=TASK, conversation="conv_1").model_extra["passgate"]["verdict"] == "unverified"
        with pytest.raises(openai.NotFoundError, match="resp_0"):
            create(model="any", input=TASK, previous_response_id="resp_0")
        assert len(upstream.received) == 3
