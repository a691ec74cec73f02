import json
from contextlib import suppress
from itertools import pairwise

import pytest
from hypothesis import given
from hypothesis import strategies as st

from passgate.metering.tokens import estimate_prompt
from passgate.providers import ModelSettings
from passgate.proxy.response_ids import ResponseIds
from passgate.proxy.streams import ChatOutput, NamedOutput
from passgate.records import Request, Result
from passgate.upstream import replies
from passgate.upstream.wire.blocks import Blocks
from passgate.upstream.wire.dialect import Outbound
from passgate.upstream.wire.dialects import CHAT, DIALECTS, write_request
from passgate.upstream.wire.origin import Origin
from passgate.upstream.wire.values import Untranslatable, function_call
from tests.upstream.wire.clients import APIS
from tests.upstream.wire.servers import Chat, Messages, Responses, Turn, encoded

SERVERS = {"chat": Chat, "responses": Responses, "messages": Messages}
TURN = Turn('é\n\ndata: "x"', "Hmm.", [("a", "look", {"path": "x"}), ("b", "look", {})])
ASKED = {"model": "m", "include": ["reasoning.encrypted_content"], "stream_options": {"include_usage": True}}


def received(api, cuts=()):
    raw = b"".join(map(encoded, SERVERS[api](TURN).events(ASKED)))
    reply = (replies.StreamedReply if api == "chat" else replies.NamedStream)({}, DIALECTS[api])
    for start, end in pairwise([0, *sorted(cuts), None]):
        reply.feed(raw[start:end])
    reply.close()
    return reply


def whole(api, body):
    return replies.WholeReply.from_body(body, DIALECTS[api])


def written(api, messages, params, origin=None, litellm_model=None):
    origin = origin or CHAT.read_request({})
    outbound = Outbound(origin=origin, messages=messages, params=params, litellm_model=litellm_model)
    return write_request(DIALECTS[api], outbound)


def served(reply, api):
    origin, codec = Origin(api=api, body={}), DIALECTS[api].codec
    result = Result(request=Request(name="m", body={}, origin=origin, id="1"))
    body = json.loads((NamedOutput(result, codec, ResponseIds()) if codec else ChatOutput(result)).whole(reply, {}))
    return body.get("content") or body.get("output") or body["choices"][0]["message"], body["usage"]


@given(api=st.sampled_from(APIS), cuts=st.lists(st.integers(0, 4000), max_size=8))
def test_a_stream_reads_as_the_whole_reply_does_however_it_is_cut(api, cuts):
    stream, at_once = received(api, cuts), whole(api, SERVERS[api](TURN).whole(ASKED))
    assert (stream.message, stream.usage, stream.content) == (at_once.message, at_once.usage, at_once.content)
    assert stream.content.text == TURN.text


@pytest.mark.parametrize("client", APIS)
@pytest.mark.parametrize("model", APIS)
def test_a_stored_message_is_served_as_its_reply_would_have_been(client, model):
    first = received(model)
    stored = json.loads(json.dumps(first.message))
    again = replies.synthetic_reply(stored, first.usage, "m", stream=False)
    assert served(again, client) == served(whole(model, SERVERS[model](TURN).whole(ASKED)), client)
    assert replies.synthetic_reply(stored, first.usage, "m", stream=True).message == stored


@pytest.mark.parametrize("upstream", APIS)
@pytest.mark.parametrize("model", APIS)
def test_a_stored_message_goes_upstream_with_nothing_of_ours(model, upstream):
    answers = [{"role": "tool", "tool_call_id": name, "content": "ok"} for name in "ab"]
    messages = [{"role": "user", "content": "Hi"}, received(model).message, *answers]
    body = {"model": "m"} | written(upstream, messages, {})
    SERVERS[upstream](TURN).check(body, {"anthropic-version": ""})
    assert ("acme" in json.dumps(body)) == (model == upstream != "chat")


@pytest.mark.parametrize("model", ["responses", "messages"])
def test_a_changed_message_is_not_served_from_its_kept_blocks(model):
    first = received(model)
    assert (
        replies.synthetic_reply(first.message | {"content": "Other."}, first.usage, "m", stream=True).content.text
        == "Other."
    )


def test_the_gate_can_take_its_own_call_out_and_put_feedback_in():
    reminder = {"type": "text", "text": "Mind.", "cache_control": {"type": "ephemeral"}}
    turns = [
        {"role": "user", "content": "Fix it."},
        {"role": "assistant", "content": [{"type": "tool_use", "id": "ours", "name": "sh", "input": {}}]},
        {"role": "user", "content": [{"type": "tool_result", "tool_use_id": "ours", "content": "1"}, reminder]},
    ]
    origin = DIALECTS["messages"].read_request({"messages": turns, "max_tokens": 9})
    asked, _call, _result, last = origin.messages
    feedback = [{"role": "assistant", "content": "Done."}, {"role": "user", "content": "It fails."}]
    body = written("messages", [dict(asked), *feedback, last], origin.params, origin)
    assert body["messages"] == [
        turns[0],
        {"role": "assistant", "content": [{"type": "text", "text": "Done."}]},
        {"role": "user", "content": [{"type": "text", "text": "It fails."}, reminder]},
    ]
    assert origin.body["messages"] == turns == json.loads(json.dumps(turns))


@given(order=st.permutations([0, 0, 0, 1, 1, 1, 2, 2, 2]))
def test_tool_calls_whose_pieces_are_interleaved_come_out_one_after_another(order):
    pieces = [
        iter([function_call(str(n), "f", ""), *({"function": {"arguments": a}} for a in ('{"n":', f"{n}}}"))])
        for n in range(3)
    ]
    blocks = Blocks("seed")
    steps = [step for n in order for step in blocks.feed({"tool_calls": [{"index": n, **next(pieces[n])}]})]
    seen, opened = {}, None
    for step, block, text in steps + blocks.finish():
        assert opened is (None if step == "open" else block)
        opened = None if step == "close" else block
        seen[block.id] = seen.get(block.id, "") + text
    assert {name: json.loads(text)["n"] for name, text in seen.items()} == {"0": 0, "1": 1, "2": 2}


@pytest.mark.parametrize("client", ["responses", "messages"])
def test_a_chat_servers_own_signatures_come_back_to_it(client):
    call = function_call("a", "f", "{}") | {"extra_content": {"google": {"thought_signature": "s"}}}
    message = {"role": "assistant", "content": None, "reasoning_details": [{"data": "d"}], "tool_calls": [call]}
    items, _ = served(whole("chat", {"choices": [{"message": message}]}), client)
    body = {"input": items} if client == "responses" else {"messages": [{"role": "assistant", "content": items}]}
    origin = DIALECTS[client].read_request(body)
    assert written("chat", origin.messages, {}, origin)["messages"] == [message]


def test_ids_that_a_server_uses_in_every_turn_are_made_unique():
    turn = [
        {"role": "assistant", "tool_calls": [function_call("call_0", "f", "")]},
        {"role": "tool", "tool_call_id": "call_0", "content": ""},
    ]
    body = written("messages", [{"role": "user", "content": "Hi"}, *turn, *turn], {})
    Messages(TURN).check({"model": "m"} | body, {"anthropic-version": ""})
    assert len(body["messages"]) == 5


def test_claude_codes_billing_note_goes_only_to_its_own_api():
    system = [{"type": "text", "text": text} for text in ("x-anthropic-billing-header: cc_version=1;", "Be brief.")]
    origin = DIALECTS["messages"].read_request({"system": system, "messages": [{"role": "user", "content": "Hi"}]})
    assert origin.messages[0] == {"role": "system", "content": "Be brief."}
    assert written("messages", origin.messages, origin.params, origin)["system"] == system


VALID = {
    "messages": {
        "system": [{"type": "text", "text": "s"}],
        "messages": [
            {"role": "user", "content": [{"type": "image", "source": {"type": "url", "url": "u"}}]},
            {"role": "assistant", "content": Messages(TURN).whole(ASKED)["content"]},
            {"role": "user", "content": [{"type": "tool_result", "tool_use_id": "a", "content": "r"}]},
        ],
        "tools": [{"name": "f", "input_schema": {}}],
        "tool_choice": {"type": "tool", "name": "f"},
        "thinking": {"type": "enabled", "budget_tokens": 2000},
        "output_config": {"effort": "low", "format": {"schema": {}}},
    },
    "responses": {
        "instructions": "s",
        "input": [
            {"role": "user", "content": [{"type": "input_text", "text": "t"}]},
            *Responses(TURN).whole(ASKED)["output"],
            {"type": "function_call_output", "call_id": "a", "output": "r"},
        ],
        "tools": [{"type": "namespace", "name": "n", "description": "d", "tools": [{"type": "custom", "name": "f"}]}],
        "tool_choice": {"type": "custom", "name": "f"},
        "reasoning": {"effort": "low"},
        "text": {"format": {"type": "json_schema", "name": "n", "schema": {}}},
    },
}


def damaged(value, depth=0):
    """Every copy with one value replaced or one field missing, below what the route's envelope checks."""
    if depth > 2 or (depth and not isinstance(value, list) and not {"role", "type", "name"} & set(value)):
        yield from (None, 7, "x", [], [7], {}, {"type": []})
    if isinstance(value, dict):
        for key, each in value.items():
            yield from (
                {**value, key: other}
                for other in damaged(each, depth + 1 if key in ("messages", "input", "tools") else 9)
            )
            if depth:
                yield {name: kept for name, kept in value.items() if name != key}
    elif isinstance(value, list):
        for place, each in enumerate(value):
            yield from ([*value[:place], other, *value[place + 1 :]] for other in damaged(each, depth + 1))


@pytest.mark.parametrize("client", list(VALID))
def test_a_damaged_request_is_translated_or_refused_and_never_breaks(client):
    read = 0
    for body in damaged(VALID[client]):
        with suppress(Untranslatable):
            origin = DIALECTS[client].read_request(body)
            read += estimate_prompt(origin.chat_body) > 0
            for api, model in [*((api, None) for api in APIS), ("chat", "claude")]:
                with suppress(Untranslatable):
                    json.dumps(written(api, origin.messages, origin.params | {"max_tokens": 99}, origin, model))
    assert read > 50


@pytest.mark.parametrize("keys", [{"api": "messages"}, {"base_url": "http://a/v1", "api": []}, {"api": "gemini"}])
def test_api_needs_a_server_and_a_known_name(keys):
    with pytest.raises(ValueError, match="api"):
        ModelSettings(model="m", **keys)
