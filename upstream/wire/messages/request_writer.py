"""A request for a Messages upstream. What the client itself sent in this API goes as it came."""

from collections.abc import Collection, Mapping, Sequence
from typing import Any

from passgate.frozen_json import FrozenObject, memoized, rewriter
from passgate.policy import Message
from passgate.upstream.wire import original_blocks, reasoning_codec, tool_call_ids
from passgate.upstream.wire.chat import conversation
from passgate.upstream.wire.messages import request_reader, thinking
from passgate.upstream.wire.origin import Origin, with_sources
from passgate.upstream.wire.reasoning_parts import without_reasoning
from passgate.upstream.wire.values import Json, json_object, naming_field, objects, parts_of, pick, string, text_part

DEFAULT_LENGTH = 32_000
"""The API requires a length, and every current Claude allows this one."""
NAMES = {
    "max_completion_tokens": "max_tokens",
    "stop": "stop_sequences",
    "reasoning_effort": "thinking",
    "response_format": "output_config",
}
_THINKING = ("thinking", "redacted_thinking")
_ID_FIELDS = {"tool_use": "id", "tool_result": "tool_use_id"}
_WHEN_FORCED = frozenset({"tool_choice", "reasoning_effort", "thinking"})
_ONLY_OPENAIS = frozenset({"prompt_cache_key", "prompt_cache_options", "safety_identifier", "verbosity"})


def write(
    origin: Origin | None, messages: Sequence[Message], params: Mapping[str, Any], concessions: Collection[str]
) -> Json:
    """`params` are those that differ from the origin's, and None removes one."""
    body: Json = dict(origin.body) if origin else {"max_tokens": DEFAULT_LENGTH}
    if body.get("system"):
        del body["system"]
    system, turns = _conversation(origin, messages)
    if system:
        body["system"] = system
    with naming_field("messages"):
        body["messages"] = _accepted(turns, concessions)
    for key, value in sorted(params.items(), key=lambda pair: (pair[1] is not None, pair[0] == "parallel_tool_calls")):
        with naming_field(key):
            _set(body, key, value, params)
    if not origin or params or body["messages"] != origin.body["messages"]:
        with naming_field("thinking"):
            _reconcile(body, params)
    return body


def _conversation(origin: Origin | None, messages: Sequence[Message]) -> tuple[Any, list[Json]]:
    system: list[Any] = []
    turns: list[Json] = []
    joined: Json = {}
    last_place: object = None
    for index, (message, source) in enumerate(with_sources(origin, messages)):
        place = source[0].get("place") if source else None
        if not turns and ("system" in source[0] if source else message["role"] in ("system", "developer")):
            with naming_field(f"messages.{index}"):
                system.append(source[0]["system"] if source else _blocks(message.get("content")))
            continue
        turn = source[0]["message"] if source and place is not None else _translated(message, index)
        joins = place is None or last_place is None or place == last_place
        if turns and joins and turns[-1]["role"] == turn["role"]:
            if turns[-1] is not joined:  # it may be shared
                joined = turns[-1] = turns[-1] | {"content": list(parts_of(turns[-1]["content"]))}
            joined["content"] += parts_of(turn["content"])
        elif source or turn["content"]:
            turns.append(turn)
        last_place = place
    return system[0] if len(system) == 1 else [block for each in system for block in parts_of(each)], turns


@memoized
def _translated(message: Message, index: int) -> Json:
    with naming_field(f"messages.{index}"):
        return FrozenObject(_turn(message))


def _turn(message: Message) -> Json:
    if message["role"] == "tool":
        content = message.get("content")
        result = {"type": "tool_result", "tool_use_id": string(message, "tool_call_id"), **pick(message, "is_error")}
        return {
            "role": "user",
            "content": [result | {"content": content if isinstance(content, str) else _blocks(content)}],
        }
    if message["role"] == "function" or message.get("function_call") or message.get("audio"):
        raise ValueError("the model's API has neither audio nor the older form of function calls")
    if message["role"] != "assistant":
        return {"role": "user", "content": _blocks(message.get("content"))}
    if blocks := original_blocks.items(message, "messages", request_reader.assistant):
        return {"role": "assistant", "content": blocks}
    signed = [each for each in objects(message.get("thinking_blocks")) if each.get("signature") or each.get("data")]
    blocks = [pick(each, "type", "thinking", "signature", "data") for each in signed]
    blocks += _blocks(message.get("content") or message.get("refusal"))
    for call in message.get("tool_calls") or ():
        name, arguments = call["function"]["name"], tool_input(call["function"].get("arguments") or "")
        blocks.append({"type": "tool_use", "id": string(call, "id"), "name": name, "input": arguments})
    return {"role": "assistant", "content": blocks}


def tool_input(arguments: str) -> Json:
    """This API can only hold an object, so anything else is wrapped, for the agent to refuse."""
    value = json_object(arguments.strip() or "{}")
    return {"invalid_json": arguments} if value is None else value


def _blocks(content: object) -> list[Json]:
    blocks = [_block(part) | pick(part, "cache_control") for part in parts_of(without_reasoning(content))]
    return [block for block in blocks if block["type"] != "text" or block["text"].strip()]


def _block(part: Json) -> Json:
    kind = part["type"]
    if kind in ("text", "refusal"):
        return text_part(string(part, kind))
    if kind == "image_url":
        return {"type": "image", "source": _source(string(part["image_url"], "url"))}
    if kind == "file" and part["file"].get("file_data"):
        data = string(part["file"], "file_data")
        source = _source(data if data.startswith("data:") else f"data:application/pdf;base64,{data}")
        return {"type": "document", "source": source}
    raise ValueError(f"the model's API cannot take this part of type {kind}")


def _source(url: str) -> Json:
    if not url.startswith("data:"):
        return {"type": "url", "url": url}
    header, _, data = url.partition(",")
    if not header.endswith(";base64"):
        raise ValueError("a data URL should be in base64")
    return {"type": "base64", "media_type": header.removeprefix("data:").partition(";")[0], "data": data}


def _accepted(turns: list[Json], concessions: Collection[str]) -> list[Json]:
    """Without other providers' reasoning, and with tool ids that this one takes."""
    names, accepted = (
        tool_call_ids.CallIdMapper(tool_call_ids.FOR_ANY if "ids" in concessions else tool_call_ids.FOR_MESSAGES),
        [],
    )
    if "one system prompt" in concessions:
        turns = [turn | {"role": "user"} if turn["role"] == "system" else turn for turn in turns]
    for turn in turns:
        if not turn.get("content") or not isinstance(turn["content"], list):
            accepted.append(turn)
            continue
        ids = [
            names.of_call(block["id"]) if block["type"] == "tool_use" else names.of_result(block["tool_use_id"])
            for block in turn["content"]
            if block["type"] in _ID_FIELDS
        ]
        if (fit := _accepted_turn(turn, ids, "reasoning" not in concessions))["content"]:
            accepted.append(fit)
    return accepted


@rewriter
def _accepted_turn(turn: Json, ids: Sequence[str], keeps_thinking: bool) -> Json:
    blocks, unused = [], iter(ids)
    for block in turn["content"]:
        if key := _ID_FIELDS.get(block["type"]):
            blocks.append(block | {key: next(unused)})
        elif block["type"] not in _THINKING or (
            keeps_thinking and not reasoning_codec.is_encoded(block.get("signature"))
        ):
            blocks.append(block)
    return turn | {"content": blocks}


def _set(body: Json, key: str, value: Any, params: Mapping[str, Any]) -> None:
    if value is None:
        if key in ("reasoning_effort", "thinking"):
            thinking.switch_off(body)
        elif NAMES.get(key, key) != "max_tokens":
            body.pop(NAMES.get(key, key), None)
    elif key == "service_tier" and value not in ("auto", "standard_only"):
        return
    elif key == "reasoning_effort":
        if not params.get("thinking"):
            thinking.set_effort(body, value)
    elif key == "parallel_tool_calls":
        choice = body.get("tool_choice") or {"type": "auto"}
        if not value and body.get("tools") and choice["type"] != "none":
            body["tool_choice"] = choice | {"disable_parallel_tool_use": True}
    elif key == "response_format":
        _set_format(body, value)
    elif key not in _ONLY_OPENAIS and conversation.must_be_translated(key, value):
        body[NAMES.get(key, key)] = _value(key, value)


def _set_format(body: Json, value: Json) -> None:
    if value["type"] == "json_object":
        raise ValueError("the model's API needs a schema, so use json_schema")
    if value["type"] != "text":
        form = {"type": "json_schema", "schema": value["json_schema"]["schema"]}
        body["output_config"] = {**(body.get("output_config") or {}), "format": form}


def _value(key: str, value: Any) -> object:
    if key == "tools":
        empty = {"type": "object", "properties": {}}
        return [
            pick(function, "name", "description")
            | {"input_schema": {"type": "object", **(function.get("parameters") or empty)}}
            | ({"strict": True} if function.get("strict") else {})
            for function in conversation.functions(value)
        ]
    if key == "tool_choice":
        if isinstance(value, str):
            return {"type": "any" if value == "required" else value}
        return {"type": "tool", "name": conversation.functions([value])[0]["name"]}
    if key == "stop":
        return [value] if isinstance(value, str) else value
    if key == "temperature":
        return min(value, 1)  # Chat's scale goes to 2
    return int(value) if key in ("max_tokens", "max_completion_tokens") else value


def _reconcile(body: Json, params: Mapping[str, Any]) -> None:
    """Anthropic refuses thinking beside several things that a policy, a limit or another provider may bring."""
    if "max_tokens" in params or "max_completion_tokens" in params or "reasoning_effort" in params:
        thinking.fit_budget(body)
    if (body.get("tool_choice") or {}).get("type") in ("any", "tool") and params.keys() & _WHEN_FORCED:
        thinking.switch_off(body)
    thinking.fit_turn(body, thinking.began_without_thinking(body["messages"]))
