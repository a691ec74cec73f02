"""Each official SDK against a scripted model of each API, and of Anthropic's through the real litellm."""

import json
import threading
from concurrent.futures import ThreadPoolExecutor
from itertools import product

import pytest

from tests.support.proxy import ASK, RIGHT, WRONG, steps
from tests.upstream.wire.clients import APIS, PIXEL, client_of
from tests.upstream.wire.servers import CACHED, COMPLETION, PROMPT, REASONING, WRITTEN, Turn

pytestmark = pytest.mark.slow

MODELS = (*APIS, "litellm")
CALLS = [("call_1", "look", {"path": "é.png"}), ("call_2", "look", {})]
SIGNED = {"chat": "Hmm.", "responses": "acme-encrypted", "messages": "acme-signed-4", "litellm": "acme-signed-4"}
TASK = ASK[0]["content"]

each_client = pytest.mark.parametrize("api", APIS)
each_model = pytest.mark.parametrize("model", MODELS)
either_way = pytest.mark.parametrize("stream", [False, True])


@each_client
@each_model
@either_way
def test_tools_images_and_signed_reasoning_survive_a_round_trip(proxy, upstream, api, model, stream):
    upstream.script(Turn("Let me look.", "Hmm.", CALLS), Turn("A dot."))
    client = client_of(api, proxy).say("What is this?", image=True)
    heard = client.ask(model, stream, tools=True)
    assert (heard.text, heard.thought, heard.calls, heard.told) == ("Let me look.", "Hmm.", CALLS, None)
    assert heard.usage == (PROMPT, CACHED, COMPLETION)

    client.answer(heard.calls)
    assert client.ask(model, stream, tools=True).text == "A dot."
    sent = json.dumps(upstream.bodies[1])
    assert sent.count(PIXEL) == (1 if api == "chat" else 3)
    assert SIGNED[model] in sent
    assert "saw {}" in sent
    assert "passgate" not in sent
    assert "the-clients-key" not in str(upstream.received[1].headers)


@pytest.mark.parametrize("model", ["responses", "messages", "litellm"])
def test_signed_reasoning_is_kept_for_a_chat_client_that_does_not_send_it_back(proxy, upstream, model):
    upstream.script(Turn("", "Hmm.", CALLS), Turn("Done."), Turn("Done."))
    client = client_of("chat", proxy).say("Forget it.")
    client.answer(client.ask(model, True, tools=True).calls)
    client.history[1] = {key: client.history[1][key] for key in ("role", "tool_calls")}
    client.ask(model, True, tools=True)
    client.history[0]["content"] = "Another conversation."
    client.history.pop()
    client.ask(model, True, tools=True)
    assert [SIGNED[model] in json.dumps(body) for body in upstream.bodies] == [False, True, False]


@each_client
@each_model
@either_way
def test_a_wrong_reply_is_repaired_and_both_calls_are_priced(proxy, upstream, api, model, stream):
    upstream.script(Turn(WRONG, "Hmm."), Turn(RIGHT, "Oh."))
    extension = {"tests": "assert add(2, 3) == 5", "tags": {"team": "a"}}
    heard = client_of(api, proxy).say("Write add(a, b).").ask(f"repair-{model}", stream, passgate=extension)
    assert (heard.text, heard.thought) == (RIGHT, "Oh.")
    assert steps(heard.told) == [(model, "first", "wrong_answer"), (model, "repair", "passed")]
    assert "add(2, 3)" in json.dumps(upstream.bodies[1])

    request, attempts = proxy.story(heard.told["id"])
    assert (request["path"], request["tags"]) == (api.replace("chat", "chat/completions"), {"team": "a"})
    figures = ("prompt_tokens", "cached_tokens", "cache_write_tokens", "completion_tokens", "reasoning_tokens")
    assert [attempts[1][name] for name in figures] == [PROMPT, CACHED, WRITTEN, COMPLETION, REASONING]
    assert heard.told["usd"] == pytest.approx(2 * (60 * 1 + 30 * 0.1 + 10 * 1.5 + 15 * 2 + 5 * 4) / 1e6)


@each_client
@pytest.mark.parametrize(("first", "second"), [pair for pair in product(APIS, MODELS) if pair[0] != pair[1]])
def test_escalating_to_another_api_in_the_middle_of_a_tool_loop(proxy, upstream, api, first, second):
    odd_id = "functions.look:0" if first == "chat" else "call_" + "x" * 50
    upstream.script(Turn("", "Hmm.", [(odd_id, "look", {})]), Turn(WRONG), *[Turn(RIGHT, signer="other")] * 3)
    client, route = client_of(api, proxy).say(TASK), f"{first}-then-{second}"
    thinking = {"thinking": {"type": "enabled", "budget_tokens": 2000}} if api == "messages" else {}
    client.answer(client.ask(route, True, tools=True, **thinking).calls)
    heard = client.ask(route, True, tools=True, passgate={"tests": "assert add(2, 3) == 5"}, **thinking)
    assert steps(heard.told) == [(first, "first", "wrong_answer"), (second, "escalate", "passed")]
    assert "acme" not in json.dumps(upstream.bodies[-1])


@each_client
@pytest.mark.parametrize("model", ["responses", "messages", "litellm"])
def test_another_providers_signature_in_the_same_api_is_given_up(proxy, upstream, api, model):
    upstream.script(Turn("", "Hmm.", CALLS), *[Turn("Done.", signer="other")] * 3)
    client = client_of(api, proxy).say("Look.")
    thinking = {"thinking": {"type": "enabled", "budget_tokens": 2000}} if api == "messages" else {}
    client.answer(client.ask(f"repair-{model}", False, tools=True, **thinking).calls)
    heard = client.ask(f"repair-{model}", False, tools=True, **thinking)
    assert (heard.text, len(heard.told["attempts"]), heard.told["prompt_tokens"]) == ("Done.", 1, PROMPT)
    assert SIGNED[model] in json.dumps(upstream.bodies[1])
    assert SIGNED[model] not in json.dumps(upstream.bodies[-1])


@each_client
@pytest.mark.parametrize("model", APIS)
def test_a_translated_stream_is_live(proxy, upstream, api, model):
    upstream.script(Turn("FirstLater", hold=(hold := threading.Event())))
    body = {"model": f"repair-{model}", "stream": True, "max_tokens": 99}
    body |= (
        {"input": "Hi", "max_tokens": None} if api == "responses" else {"messages": [{"role": "user", "content": "Hi"}]}
    )
    body = {key: value for key, value in body.items() if value is not None}
    with proxy.http.stream("POST", "/" + api.replace("chat", "chat/completions"), json=body, timeout=10) as response:
        lines = response.iter_lines()
        assert any("First" in line for line in lines)
        hold.set()
        assert any("Later" in line for line in lines)


def test_a_gate_slower_than_the_clients_idle_limit_does_not_drop_it(proxy, upstream):
    cases = list(product(APIS, APIS))
    upstream.script(*[Turn(RIGHT, "Hmm.", delay=4.5)] * len(cases))

    def ask(case):
        return client_of(case[0], proxy, timeout=3).say(TASK).ask(f"repair-{case[1]}", True)

    with ThreadPoolExecutor(len(cases)) as pool:
        heard = {(each.text, each.thought, each.usage, each.told["verdict"]) for each in pool.map(ask, cases)}
    assert heard == {(RIGHT, "Hmm.", (PROMPT, CACHED, COMPLETION), "passed")}


@each_client
@each_model
def test_a_limit_shortens_the_reply_and_any_thinking(proxy, upstream, api, model):
    upstream.script(Turn("Cut", cut_off=True))
    thinking = {"thinking": {"type": "enabled", "budget_tokens": 3000}} if api == "messages" else {}
    assert client_of(api, proxy).say("Hi").ask(f"limited-{model}", True, **thinking).cut_off
    assert 1700 < upstream.bodies[0]["max_output_tokens" if model == "responses" else "max_tokens"] < 1800


@each_client
@pytest.mark.parametrize(
    ("model", "expected"),
    [
        ("chat", {"reasoning_effort": "low", "max_tokens": 5000}),
        ("responses", {"reasoning": {"effort": "low"}, "max_output_tokens": 5000}),
        ("messages", {"thinking": {"type": "adaptive"}, "output_config": {"effort": "low"}, "max_tokens": 5000}),
    ],
)
def test_a_models_params_hold_in_its_api(proxy, upstream, api, model, expected):
    upstream.script(Turn("Hello."))
    client_of(api, proxy).say("Hi").ask(f"tuned-{model}", False, top_p=0.5)
    assert expected.items() <= upstream.bodies[0].items()
    assert "top_p" not in upstream.bodies[0]


@each_client
def test_a_model_that_speaks_several_apis_is_called_in_the_clients(proxy, upstream, api):
    upstream.script(Turn("Hello."))
    client_of(api, proxy).say("Hi").ask("all", False)
    assert upstream.received[0].path.startswith(f"/v1/{api}")


def test_a_claude_without_adaptive_thinking_gets_a_budget(proxy, upstream):
    upstream.script(Turn("Hello."), Turn("Hello."))
    assert client_of("chat", proxy).say("Hi").ask("old", False).text == "Hello."
    assert upstream.bodies[1]["thinking"] == {"type": "enabled", "budget_tokens": 2048}
