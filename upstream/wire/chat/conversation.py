"""Fits a conversation to a server of Chat Completions."""

import re
from collections.abc import Iterable, Sequence
from itertools import groupby

from passgate.frozen_json import memoized, rewriter
from passgate.policy import Message
from passgate.upstream.wire.tool_call_ids import CallIdMapper
from passgate.upstream.wire.values import Json, objects, parts_of, pick, text_of, text_part, without


def fit_to_templates(messages: Sequence[Message], *, keeps_tool_images: bool) -> list[Json]:
    """For one read from another API. Many chat templates take one system message, and only text from a tool."""
    leading = next((place for place, message in enumerate(messages) if message["role"] != "system"), len(messages))
    system = "\n\n".join(text_of(message.get("content"), "\n\n") for message in messages[:leading])
    result: list[Json] = [{"role": "system", "content": system}] if system else []
    for is_tool, run in groupby(messages[leading:], lambda message: message["role"] == "tool"):
        attached: list[Json] = []
        for message in run:
            moves_files = is_tool and not keeps_tool_images and bool(files := _files_in(message))
            if moves_files:
                attached += [text_part(f"Attached to the result of tool call {message['tool_call_id']}:"), *files]
            result.append(_fitted(message, moves_files))
        if attached:
            result.append({"role": "user", "content": attached})
    return result


@memoized
def _files_in(message: Message) -> list[Json]:
    return [part for part in parts_of(message.get("content")) if part["type"] != "text"]


@rewriter
def _fitted(message: Message, has_lost_files: bool) -> Json:
    parts = result_parts(message) if message["role"] == "tool" else parts_of(message.get("content"))
    if has_lost_files:
        parts = [part for part in parts if part["type"] == "text"] or [text_part("See the next message.")]
    fitted = without(message, ["is_error"]) | {"role": "user" if message["role"] == "system" else message["role"]}
    if parts or not message.get("tool_calls"):
        fitted["content"] = text_of(parts, "\n\n") if all(part["type"] == "text" for part in parts) else parts
    return fitted


def result_parts(message: Message) -> list[Json]:
    """Only the Messages API has a flag for a tool that failed."""
    parts = parts_of(message.get("content"))
    unsaid = message.get("is_error") and "error" not in text_of(parts)[:200].lower()
    return [text_part("Error:"), *parts] if unsaid else parts


def with_valid_call_ids(messages: Iterable[Message], valid: re.Pattern[str]) -> list[Json]:
    ids, result = CallIdMapper(valid), []
    for message in messages:
        calls = [ids.of_call(str(call.get("id", ""))) for call in objects(message.get("tool_calls"))]
        answered = ids.of_result(str(message["tool_call_id"])) if "tool_call_id" in message else None
        result.append(_with_ids(message, calls, answered))
    return result


@rewriter
def _with_ids(message: Message, ids: Sequence[str], answered: str | None) -> Json:
    calls = [call | {"id": new} for call, new in zip(objects(message.get("tool_calls")), ids, strict=True)]
    return {**message, **pick({"tool_calls": calls or None, "tool_call_id": answered}, "tool_calls", "tool_call_id")}


def began_without_thinking(messages: Sequence[Message]) -> bool:
    """Whether the tool loop under way was begun by a model that left no thinking blocks."""
    first = None
    for place in range(len(messages) - 1, 0, -1):
        role = messages[place]["role"]
        if role == "assistant":
            first = messages[place]
        elif role == "user" and messages[place - 1]["role"] not in ("tool", "user"):
            break
    return first is not None and not first.get("thinking_blocks")


def functions(tools: Iterable[Json]) -> list[Json]:
    if other := next((tool for tool in tools if tool["type"] != "function"), None):
        raise ValueError(f"a tool of type {other['type']} cannot be given to a model of another API")
    return [tool["function"] for tool in tools]


# What they ask for is the default, or does not change what the model is told.
_HINTS = frozenset({"stream_options", "seed", "user", "metadata", "store", "prediction", "prompt_cache_retention"})
_DEFAULTS: Json = {"n": 1, "frequency_penalty": 0, "presence_penalty": 0, "logprobs": False, "modalities": ["text"]}
_ONLY_IN_CHAT = frozenset(
    {"n", "audio", "modalities", "functions", "function_call", "logit_bias", "logprobs", "web_search_options"}
)


def must_be_translated(key: str, value: object) -> bool:
    """Whether another API needs to be told this parameter. Raises ValueError if it cannot be."""
    if value is None or key in _HINTS or (key in _DEFAULTS and value == _DEFAULTS[key]):
        return False
    if key in _ONLY_IN_CHAT:
        raise ValueError("the model's API has no such parameter")
    return True
