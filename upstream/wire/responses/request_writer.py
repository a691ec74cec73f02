"""A request for a Responses upstream. What the client itself sent in this API goes as it came."""

from collections.abc import Collection, Mapping, Sequence
from itertools import takewhile
from typing import Any

from passgate.frozen_json import memoized
from passgate.policy import Message
from passgate.upstream.wire import original_blocks, reasoning_codec, tool_call_ids
from passgate.upstream.wire.chat import conversation
from passgate.upstream.wire.origin import Origin, with_sources
from passgate.upstream.wire.reasoning_parts import without_reasoning
from passgate.upstream.wire.responses import request_reader, tools
from passgate.upstream.wire.values import Json, naming_field, objects, parts_of, pick, string, text_of, without

OUR_ITEMS = "_passgate"
"""In the id of each item that no Responses server made, and that none would find."""
MIN_LENGTH = 16
NAMES = {
    "max_tokens": "max_output_tokens",
    "max_completion_tokens": "max_output_tokens",
    "reasoning_effort": "reasoning",
    "verbosity": "text",
    "response_format": "text",
}
_WITHIN = {"reasoning_effort": "effort", "verbosity": "verbosity", "response_format": "format"}


def write(
    origin: Origin | None, messages: Sequence[Message], params: Mapping[str, Any], concessions: Collection[str]
) -> Json:
    """`params` are those that differ from the origin's, and None removes one."""
    body: Json = dict(origin.body) if origin else {"store": False}
    if not origin and "reasoning" not in concessions:
        body["include"] = ["reasoning.encrypted_content"]
    if body.get("instructions"):
        del body["instructions"]
    given = request_reader.items_of(body)
    items = list(takewhile(lambda item: not request_reader.is_said(item), given))
    for index, (message, source) in enumerate(with_sources(origin, messages)):
        if source and "instructions" in source[0]:
            body |= source[0]
            continue
        items += source or _translated(message, origin.calls if origin else {}, index)
    with naming_field("input"):
        items = _accepted(items, concessions)
    if items != given:
        body["input"] = items
    for key, value in sorted(params.items(), key=lambda pair: (pair[1] is not None, pair[0] in _WITHIN)):
        with naming_field(key):
            _set(body, key, value)
    return body


@memoized
def _translated(message: Message, calls: Mapping[str, Json], index: int) -> list[Json]:
    with naming_field(f"messages.{index}"):
        return _items(message, calls)


def _items(message: Message, calls: Mapping[str, Json]) -> list[Json]:
    role, content = message["role"], without_reasoning(message.get("content"))
    if role == "function" or message.get("function_call") or message.get("audio"):
        raise ValueError("the model's API has neither audio nor the older form of function calls")
    if role == "tool":
        parts = conversation.result_parts(message)
        output = text_of(parts, "\n\n") if all(part["type"] == "text" for part in parts) else list(map(_part, parts))
        return [{"type": "function_call_output", "call_id": string(message, "tool_call_id"), "output": output}]
    if role != "assistant":
        said = content if isinstance(content, str) else list(map(_part, parts_of(content)))
        return [{"type": "message", "role": role, "content": said}]
    if items := original_blocks.items(message, "responses", request_reader.assistant):
        return items
    items = []
    if text := text_of(content or message.get("refusal")):
        items.append({"type": "message", "role": role, "content": text})
    for call in message.get("tool_calls") or ():
        function = call["function"]
        items.append(tools.as_item(calls, string(call, "id"), function["name"], function.get("arguments") or "{}"))
    thoughts = [without(item, ("index", "status")) for item in objects(message.get("reasoning_items"))]
    return [*thoughts, *items] if items else []  # reasoning that leads to nothing is refused


def _part(part: Json) -> Json:
    kind = part["type"]
    if kind == "text":
        return {"type": "input_text", "text": part["text"]}
    if kind == "image_url":
        image = part["image_url"]
        return {"type": "input_image", "image_url": image["url"], "detail": image.get("detail") or "auto"}
    if kind == "file":
        return {"type": "input_file", **part["file"]}
    raise ValueError(f"the model's API cannot take a part of type {kind}")


def _accepted(items: list[Json], concessions: Collection[str]) -> list[Json]:
    """Without other providers' reasoning and item ids, and with call ids that this one takes."""
    names, accepted = (
        tool_call_ids.CallIdMapper(tool_call_ids.FOR_ANY if "ids" in concessions else tool_call_ids.FOR_RESPONSES),
        [],
    )
    custom = {item.get("call_id") for item in items if item.get("type") == "custom_tool_call"}
    for item in items:
        foreign = "reasoning" in concessions or OUR_ITEMS in str(item.get("id"))
        if item.get("type") == "reasoning":
            if reasoning_codec.is_encoded(mark := item.get("encrypted_content")) and "reasoning" not in concessions:
                accepted += objects(reasoning_codec.decode(str(mark)).get("reasoning_items"))
                continue
            if foreign:
                continue
        fit = without(item, ("id",) if foreign and request_reader.is_said(item) else ())
        if tools.is_call(item):
            fit["call_id"] = names.of_call(item["call_id"])
        elif request_reader.is_result(item) and isinstance(item.get("call_id"), str):
            fit["call_id"] = names.of_result(item["call_id"])
            if item["call_id"] in custom:
                fit["type"] = "custom_tool_call_output"
        accepted.append(item if fit == item else fit)  # with the bytes that it came in
    return accepted


def _set(body: Json, key: str, value: Any) -> None:
    name = NAMES.get(key, key)
    if key in _WITHIN:
        if key == "response_format" and value and value["type"] == "json_schema":
            value = {"type": "json_schema", **value["json_schema"]}
        within = {**(body.pop(name, None) or {}), _WITHIN[key]: value}
        if within := pick(within, *within):
            body[name] = within
    elif value is None:
        body.pop(name, None)
    elif key == "stop":
        if value:
            raise ValueError("the model's API has no stop sequences")
    elif key in ("store", "metadata", "user") or conversation.must_be_translated(key, value):
        body[name] = _value(key, value)


def _value(key: str, value: Any) -> object:
    if key == "tools":  # here, unlike in Chat, a function is strict unless it says otherwise
        empty = {"type": "object", "properties": {}}
        return [
            {"type": "function", "strict": False, "parameters": empty, **each} for each in conversation.functions(value)
        ]
    if key == "tool_choice" and not isinstance(value, str):
        return {"type": "function", "name": conversation.functions([value])[0]["name"]}
    return max(int(value), MIN_LENGTH) if NAMES.get(key) == "max_output_tokens" else value
