"""A Responses request, read into Chat's form."""

from collections.abc import Mapping, Sequence
from itertools import chain, groupby, repeat
from typing import Any

from passgate.frozen_json import FrozenObject, memoized
from passgate.upstream.wire import reasoning_codec, tool_names
from passgate.upstream.wire.blocks import thought_text
from passgate.upstream.wire.origin import Origin
from passgate.upstream.wire.responses import tools
from passgate.upstream.wire.values import (
    Json,
    Untranslatable,
    content_of,
    hosted_record,
    naming_field,
    parts_of,
    pick,
    string,
    text_of,
    text_part,
    to_json,
)

_READ = frozenset(
    {"input", "instructions", "tools", "tool_choice", "parallel_tool_calls", "max_output_tokens", "reasoning", "text"}
)
# They tune OpenAI's own storage, caching or streaming, and say nothing to the model.
_HINTS = frozenset(
    """store include metadata client_metadata stream_options truncation context_management max_tool_calls
    prompt_cache_key prompt_cache_options prompt_cache_retention background""".split()  # noqa: SIM905
)
_STATEFUL = ("previous_response_id", "conversation", "prompt")
_ROLES = {"system": "system", "developer": "system", "user": "user"}

_Turn = tuple[Json, Sequence[tuple[str, str]]]
"""A message in Chat's form, and the parts that it cannot hold."""


def read(body: Mapping[str, Any]) -> Origin:
    if body.get("background"):
        raise Untranslatable("background", "a reply cannot be fetched later, except with --upstream")
    if not any(body.get(key) for key in ("input", "instructions", *_STATEFUL)):
        raise Untranslatable("input", "Field required")
    reading = _RequestReader(body)
    for place, tool in enumerate(body.get("tools") or ()):
        with naming_field(f"tools.{place}"):
            reading.offer(tool, f"tools.{place}")
    if body.get("instructions"):
        with naming_field("instructions"):
            message = {"role": "system", "content": string(body, "instructions")}
        reading.origin.add(message, [{"instructions": body["instructions"]}])
    for is_the_models, run in groupby(enumerate(items_of(body)), lambda pair: _is_the_models(pair[1])):
        if is_the_models:
            places, items = zip(*run, strict=True)
            reading.add(_read_reply(items[-1], items[:-1], places[0], tuple(map(id, items))), list(items))
            continue
        for place, item in run:
            reading.item(item, place)
    reading.params()
    return reading.origin


def items_of(body: Mapping[str, Any]) -> list[Json]:
    given = body.get("input") or []
    return [{"role": "user", "content": given}] if isinstance(given, str) else given


def assistant(items: list[Json]) -> Json:
    """The Chat form of a reply's items."""
    said = [item for item in items if tools.is_call(item) or item.get("type") in ("message", "reasoning")]
    return _TurnReader().assistant(said, 0)


def _is_the_models(item: Json) -> bool:
    kind = str(item.get("type"))
    hosted = kind == "mcp_list_tools" or item.get("execution") == "server"
    return item.get("role") == "assistant" or kind == "reasoning" or kind.endswith("_call") or hosted


def is_message(item: Json) -> bool:
    return item.get("type") in (None, "message") and "role" in item


def is_result(item: Json) -> bool:
    return str(item.get("type")).endswith("_output") and not _is_the_models(item)


def is_said(item: Json) -> bool:
    """Whether it has a place among Chat's messages."""
    return is_message(item) or is_result(item) or _is_the_models(item)


@memoized
def _read_function(tool: Json, namespace: Json | None) -> tuple[str, Json, Json]:
    function, call = tools.as_function(tool, namespace)
    return function["name"], FrozenObject({"type": "function", "function": function}), call


@memoized
def _read_reply(last: Json, earlier: Sequence[Json], first_place: int, _identities: object) -> _Turn:
    """To `==`, an argument that has changed from 1 to true is the same."""
    reader = _TurnReader()
    return FrozenObject(reader.assistant([*earlier, last], first_place)), reader.untranslatable


@memoized
def _read_turn(item: Json, place: int) -> _Turn | None:
    """None unless it is a message or a result."""
    if not is_said(item):
        return None
    reader = _TurnReader()
    with naming_field(f"input.{place}"):
        return FrozenObject(reader.said(item, f"input.{place}")), reader.untranslatable


def _answer(result: Json, content: str | list[Json]) -> Json:
    call_id = text_of(result.get("call_id"))
    return ({"role": "tool", "tool_call_id": call_id} if call_id else {"role": "user"}) | {"content": content}


class _TurnReader:
    def __init__(self) -> None:
        self.untranslatable: list[tuple[str, str]] = []

    def said(self, item: Json, where: str) -> Json:
        if is_message(item):
            if item["role"] not in _ROLES:
                raise ValueError("role should be user, assistant, system or developer")
            return {"role": _ROLES[item["role"]], "content": self._content(item["content"], where)}
        if item["type"] in ("function_call_output", "custom_tool_call_output"):
            return _answer(item, self._content(item["output"], where))
        return _answer(item, to_json(pick(item, "status", "output")))

    def assistant(self, items: Sequence[Json], first_place: int) -> Json:
        texts, calls = [], []
        thoughts: list[tuple[str, Json]] = []
        for place, item in enumerate(items, first_place):
            with naming_field(f"input.{place}"):
                if item.get("type") == "reasoning":
                    mark = item.get("encrypted_content")
                    own = {"reasoning_items": [dict(item)]} if mark else {}
                    thoughts.append(
                        (
                            thought_text(item),
                            reasoning_codec.decode(mark) if mark and reasoning_codec.is_encoded(mark) else own,
                        )
                    )
                elif is_message(item):
                    texts.append(text_of(self._content(item["content"], f"input.{place}")))
                elif tools.is_call(item) or item["type"] in ("function_call", "custom_tool_call"):
                    calls.append(tools.as_call(item))
                elif item["type"] == "image_generation_call":
                    self.untranslatable.append((f"input.{place}", "a generated image"))
                else:
                    texts.append(f"\n{hosted_record(item)}\n")
        message: Json = {"role": "assistant", "content": "".join(texts) or None}
        if calls:
            message["tool_calls"] = calls
        reasoning_codec.restore(message, thoughts)
        return message

    def _content(self, content: object, where: str) -> str | list[Json]:
        parts = []
        for part in parts_of(content):
            kind = string(part, "type")
            if kind in ("text", "input_text", "output_text", "refusal"):
                parts.append(text_part(string(part, "refusal" if kind == "refusal" else "text")))
            elif kind == "input_image" and part.get("image_url"):
                detail = pick(part, "detail") if part.get("detail") in ("low", "high") else {}
                parts.append({"type": "image_url", "image_url": {"url": string(part, "image_url"), **detail}})
            elif kind == "input_file" and part.get("file_data"):
                parts.append({"type": "file", "file": pick(part, "filename", "file_data")})
            else:
                stored = " that is not given inline" if kind in ("input_image", "input_file") else ""
                self.untranslatable.append((where, f"a part of type {kind}{stored}"))
        return content_of(parts)


class _RequestReader:
    def __init__(self, body: Mapping[str, Any]) -> None:
        self.origin = Origin(api="responses", body=body)
        self._functions: dict[str, Json] = {}

    def offer(self, tool: Json, where: str, namespace: Json | None = None) -> list[str]:
        kind = string(tool, "type")
        if kind == "namespace":
            if len(string(tool, "name")) > 2 * tool_names.MAX_LENGTH:
                raise ValueError("the namespace's name is too long")
            holders = chain([tool], repeat(pick(tool, "name")))  # its description is given once
            members = zip(tool["tools"], holders, strict=False)
            return [name for member, holder in members for name in self.offer(member, where, holder)]
        if kind in ("function", "custom") or (kind == "tool_search" and tool.get("execution") == "client"):
            name, function, call = _read_function(tool, namespace)
            if self.origin.calls.setdefault(name, call) != call:
                self.origin.untranslatable.append((where, f"a second tool named {name}"))
            self._functions[name] = function
            return [name]
        if kind.startswith("web_search"):  # Codex offers it unasked, with every model
            self.origin.left_out = ["web_search"]
        elif kind != "tool_search":  # every tool is offered outright, so there is nothing to find
            self.origin.untranslatable.append((where, f"the tool {kind}"))
        return []

    def item(self, item: Json, place: int) -> None:
        where, origin = f"input.{place}", self.origin
        if item.get("type") == "tool_search_output":
            with naming_field(where):
                found = [name for tool in item["tools"] for name in self.offer(tool, where)]
            said = f"These tools are now available: {', '.join(found)}." if found else "No tool was found."
            origin.add(_answer(item, said), [item])
        elif turn := _read_turn(item, place):
            self.add(turn, [item])
        else:
            if item.get("type") == "additional_tools":
                with naming_field(where):
                    for tool in item["tools"]:
                        self.offer(tool, where)
            else:
                origin.untranslatable.append((where, f"an item of type {item.get('type') or 'item_reference'}"))
            if origin.sources and "instructions" not in origin.sources[-1][0]:  # else the writer puts it first
                origin.sources[-1].append(item)

    def add(self, turn: _Turn, source: list[Json]) -> None:
        self.origin.add(turn[0], source)
        self.origin.untranslatable += turn[1]

    def params(self) -> None:
        origin, body = self.origin, self.origin.body
        origin.untranslatable += [(key, "this parameter") for key in (*_STATEFUL, "top_logprobs") if body.get(key)]
        params = origin.params = pick(body, *(key for key in body if key not in _READ and key not in _HINTS))
        if body.get("max_output_tokens") is not None:
            params["max_tokens"] = body["max_output_tokens"]
        if self._functions:
            params |= {"tools": list(self._functions.values()), **pick(body, "parallel_tool_calls")}
            with naming_field("tool_choice"):
                self._choice(body.get("tool_choice"))
        elif origin.left_out:
            origin.untranslatable.append(("tools", "the tool web_search"))
        with naming_field("reasoning"):
            if effort := (body.get("reasoning") or {}).get("effort"):
                params["reasoning_effort"] = effort
        with naming_field("text"):
            params |= pick(text := body.get("text") or {}, "verbosity")
            if (form := text.get("format")) and form["type"] == "json_schema":
                schema = pick(form, "name", "description", "schema", "strict")
                params["response_format"] = {"type": "json_schema", "json_schema": schema}
            elif form and form["type"] != "text":
                params["response_format"] = form

    def _choice(self, choice: Any) -> None:
        params = self.origin.params
        if isinstance(choice, str):
            params["tool_choice"] = choice
        elif choice and choice["type"] in ("function", "custom"):
            name = tools.flat_name(choice.get("namespace"), choice["name"])
            params["tool_choice"] = {"type": "function", "function": {"name": name}}
        elif choice and choice["type"] == "allowed_tools":
            names = {tools.flat_name(tool.get("namespace"), tool.get("name", "")) for tool in choice["tools"]}
            params["tools"] = [tool for name, tool in self._functions.items() if name in names]
            params["tool_choice"] = choice["mode"]
        elif choice:
            self.origin.untranslatable.append(("tool_choice", f"the tool {choice['type']}"))
