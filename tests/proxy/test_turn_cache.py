import asyncio
import copy
import gc
import json
import weakref

import pytest
from hypothesis import given
from hypothesis import strategies as st

from passgate import json_codec
from passgate.metering import tokens
from passgate.proxy import turn_cache
from passgate.proxy.turn_cache import MIN_BYTES, TurnCache
from passgate.upstream.wire.dialect import Outbound
from passgate.upstream.wire.dialects import DIALECTS, write_request

pytestmark = pytest.mark.anyio

LONG = "x = 1\n" * (MIN_BYTES // 6)
VALUES = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats(allow_nan=False, allow_infinity=False) | st.text(max_size=4),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.text(max_size=2), inner, max_size=3),
    max_leaves=6,
)


def chat(*texts):
    return json.dumps({"messages": [{"role": "user", "content": text} for text in texts]}).encode()


def conversation(api, turns):
    """With a call's id that no API takes, an image in a result, and a tool's name that only Anthropic takes."""
    name, schema, url = "read_" * 14, {"type": "object"}, "data:image/png;base64,AAAA"
    said = [{"role": "user", "content": LONG}]
    for turn in range(turns):
        call, text = f"call.{turn % 2}" * 9, f"file {turn}"
        if api == "chat":
            calls = [{"id": call, "type": "function", "function": {"name": "read", "arguments": "{}"}}]
            said += [
                {"role": "assistant", "tool_calls": calls},
                {"role": "tool", "tool_call_id": call, "content": text},
            ]
        elif api == "messages":
            shown = [{"type": "text", "text": text}, {"type": "image", "source": {"type": "url", "url": url}}]
            result = {"type": "tool_result", "tool_use_id": call, "content": shown, "is_error": bool(turn)}
            said.append({"role": "assistant", "content": [{"type": "tool_use", "id": call, "name": name, "input": {}}]})
            said.append({"role": "user", "content": [result, {"type": "text", "text": "Go on."}][: 1 + turn % 2]})
        else:
            said.append({"role": "assistant", "content": f"I will read file {turn}."})
            said.append({"type": "function_call", "call_id": call, "name": "read", "arguments": "{}"})
            said.append({"type": "function_call_output", "call_id": call, "output": text})
    tool = {
        "chat": {"type": "function", "function": {"name": "read", "parameters": schema}},
        "messages": {"name": name, "input_schema": schema},
        "responses": {"type": "function", "name": "read", "parameters": schema},
    }[api]
    return json.dumps({DIALECTS[api].prompt_field: said, "tools": [tool]}).encode()


def sent(body, client, server):
    origin = DIALECTS[client].read_request(body)
    params = {key: value for key, value in origin.chat_body.items() if key != "messages"}
    outbound = Outbound(origin=origin, messages=origin.chat_body["messages"], params=params)
    sizes = tokens.estimate_prompt(origin.chat_body), tokens.size_of(*origin.chat_body.values())
    return json.loads(json_codec.encode(write_request(DIALECTS[server], outbound))), sizes


@given(st.dictionaries(st.sampled_from(["messages", "tools", "stop", "n"]), st.lists(VALUES, max_size=3) | VALUES))
def test_a_body_has_the_values_of_a_plain_parse_and_is_written_back_so(body):
    text = json.dumps(body)
    parsed = TurnCache().parse(text.encode(), "")
    assert json.dumps(parsed) == json.dumps(json.loads(json_codec.encode(parsed))) == text


@pytest.mark.parametrize("server", DIALECTS)
@pytest.mark.parametrize("client", DIALECTS)
async def test_a_growing_conversation_is_sent_as_it_would_be_with_no_cache(client, server):
    cache = TurnCache()
    for turns in (0, 1, 3, 5, 4, 5):
        raw = conversation(client, turns)
        for each in (*DIALECTS, server):  # a ladder's models speak several APIs
            assert sent(cache.parse(raw, ""), client, each) == sent(json.loads(raw), client, each)
        assert cache.parse(raw, "") == json.loads(raw)


@pytest.mark.parametrize("api", ["messages", "responses"])
async def test_a_turn_is_translated_once(api):
    cache = TurnCache()
    first, second = (DIALECTS[api].read_request(cache.parse(conversation(api, turns), "")) for turns in (3, 4))
    assert list(map(id, first.messages)) == list(map(id, second.messages))[: len(first.messages)]


@pytest.mark.parametrize("api", DIALECTS)
def test_a_turn_goes_to_its_own_api_in_the_clients_bytes(api):
    turn = b'{ "content" : [{"type": "text", "text": "caf\\u00e9"}],\n"role":"user", "weight": 1.50 }'
    origin = DIALECTS[api].read_request(
        TurnCache().parse(b'{"%s": [%s]}' % (DIALECTS[api].prompt_field.encode(), turn), "")
    )
    outbound = Outbound(origin=origin, messages=origin.chat_body["messages"], params={})
    assert turn in json_codec.encode(write_request(DIALECTS[api], outbound))


async def test_a_turn_that_was_changed_is_parsed_again():
    cache, opening = TurnCache(), [LONG, *"abcde"]
    for rest in ("fgh", "fXh", "fh", ""):
        assert cache.parse(chat(*opening, *rest), "") == json.loads(chat(*opening, *rest))


async def test_an_earlier_call_whose_argument_changed_only_in_type_is_translated_again():
    cache, opening = TurnCache(), [{"role": "user", "content": text} for text in (LONG, *"abcde")]
    for value in (1, True):
        calls = [
            {"type": "shell_call", "call_id": "a", "action": {"q": value}},
            {"role": "assistant", "content": "Hm."},
        ]
        raw = json.dumps({"input": opening + calls}).encode()
        assert sent(cache.parse(raw, ""), "responses", "chat") == sent(json.loads(raw), "responses", "chat")


async def test_a_turn_weighs_by_its_values_too(monkeypatch):
    monkeypatch.setattr(turn_cache, "MAX_BYTES", 10 * MIN_BYTES)
    cache, raw = TurnCache(), chat([{}] * (MIN_BYTES // 3))
    assert cache.parse(raw, "")["messages"][0] is not cache.parse(raw, "")["messages"][0]


async def test_keys_share_nothing_and_short_bodies_are_not_kept():
    cache = TurnCache()

    def first(raw, owner):
        return cache.parse(raw, owner)["messages"][0]

    long = [LONG, *"abcde"]
    assert first(chat(*long), "ann") is first(chat(*long, "more"), "ann") is not first(chat(*long), "bob")
    assert first(chat("short"), "ann") is not first(chat("short"), "ann")


async def test_a_full_cache_keeps_what_it_has_and_an_idle_one_empties(monkeypatch):
    monkeypatch.setattr(turn_cache, "MAX_BYTES", 5 * len(LONG))
    monkeypatch.setattr(turn_cache, "GENERATION_SECONDS", 0.02)
    cache = TurnCache()

    def is_kept(text):
        return cache.parse(chat(text), "")["messages"][0] is cache.parse(chat(text), "")["messages"][0]

    assert [is_kept(LONG), is_kept(LONG + "2"), is_kept(LONG)] == [True, False, True]
    for _ in range(3):
        await asyncio.sleep(0.03)
    assert [is_kept(LONG + "2"), is_kept(LONG)] == [True, False]


@pytest.mark.parametrize("api", DIALECTS)
def test_a_turn_that_is_not_kept_is_freed_without_the_collector(api, monkeypatch):
    class Witness:
        pass

    monkeypatch.setattr(turn_cache, "MIN_BYTES", 10**9)
    gc.disable()
    try:
        body = TurnCache().parse(conversation(api, 2), "")
        for server in DIALECTS:
            sent(body, api, server)
        turns = body[DIALECTS[api].prompt_field]
        witnesses = [weakref.ref(turn.memos.setdefault(None, Witness())) for turn in turns]
        del body, turns
        assert not any(witness() for witness in witnesses)
    finally:
        gc.enable()


def test_a_shared_turn_is_read_only_and_its_copies_are_not():
    [turn] = TurnCache().parse(chat("hello"), "")["messages"]
    with pytest.raises(TypeError, match="change a copy"):
        turn["content"] += "!"
    for each in (copy.deepcopy(turn), copy.copy(turn), turn.copy(), turn | {}):
        each["content"] += "!"
        assert json.loads(json_codec.encode({"messages": [each]}))["messages"][0]["content"] == "hello!"
    assert turn["content"] == "hello"
