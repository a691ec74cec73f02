"""A Messages request, read into Chat's form."""

from collections.abc import Mapping
from itertools import groupby
from typing import Any

from passgate.frozen_json import FrozenObject, memoized
from passgate.upstream.wire import reasoning_codec
from passgate.upstream.wire.messages.thinking import effort_of
from passgate.upstream.wire.origin import Origin
from passgate.upstream.wire.values import (
    Json,
    content_of,
    function_call,
    hosted_record,
    naming_field,
    parts_of,
    pick,
    string,
    text_of,
    text_part,
    to_json,
)

_READ = frozenset({"messages", "system", "tools", "tool_choice", "stop_sequences", "thinking", "output_config"})
# They tune Anthropic's own caching, routing or billing, and say nothing to the model.
_HINTS = frozenset(
    {"metadata", "cache_control", "context_management", "service_tier", "speed", "diagnostics", "output_format"}
)
_STATEFUL = ("container", "mcp_servers", "thread", "resumption", "inference_geo")
_HOSTED = ("server_tool_use", "mcp_tool_use", "_tool_result")
# Claude Code's note to Anthropic. It differs between conversations, so it would spoil any other server's cache.
_BILLING = "x-anthropic-billing-header:"
_CHOICES = {"auto": "auto", "any": "required", "none": "none"}


def read(body: Mapping[str, Any]) -> Origin:
    origin = Origin(api="messages", body=body)
    readers = [_read_tool(tool, place) for place, tool in enumerate(body.get("tools") or ())]
    if body.get("system"):
        readers.append(reader := _Reader())
        with naming_field("system"):
            parts = reader.parts(body["system"], "system")
        content = content_of([part for part in parts if not text_of([part]).startswith(_BILLING)])
        origin.add({"role": "system", "content": content}, [{"system": body["system"]}])
    for place, message in enumerate(body["messages"]):
        readers.append(reader := _read_message(message, place))
        for said, part in reader.said:
            origin.add(said, [{"place": place, "message": part or message}])
    origin.untranslatable += [each for reader in readers for each in reader.untranslatable]
    functions: dict[str, FrozenObject] = {}
    for name, function in (each for reader in readers for each in reader.functions):
        if function:
            functions[name] = function
        else:
            functions.pop(name, None)
    _read_params(origin, list(functions.values()))
    return origin


def assistant(blocks: list[Json]) -> Json:
    """The Chat form of a reply's blocks."""
    return _Reader().assistant(blocks, "content", with_hosted=False)


@memoized
def _read_tool(tool: Json, place: int) -> "_Reader":
    reader = _Reader()
    with naming_field(f"tools.{place}"):
        reader.offer(tool, f"tools.{place}")
    return reader


@memoized
def _read_message(message: Json, place: int) -> "_Reader":
    reader = _Reader()
    with naming_field(f"messages.{place}"):
        reader.message(message, f"messages.{place}")
    return reader


class _Reader:
    """Reads one part of a request."""

    def __init__(self) -> None:
        self.said: list[tuple[FrozenObject, Json | None]] = []
        """Chat's messages. One that stands for only some of the blocks comes with a message of just those."""
        self.functions: list[tuple[str, FrozenObject | None]] = []
        """By name. None withdraws one."""
        self.untranslatable: list[tuple[str, str]] = []

    def offer(self, tool: Json, where: str) -> None:
        kind = tool.get("type") or "custom"
        if kind == "custom":
            function = pick(tool, "name", "description", "strict") | {"parameters": tool["input_schema"]}
            self.functions.append((string(tool, "name"), FrozenObject({"type": "function", "function": function})))
        elif not kind.startswith("tool_search_tool"):  # every tool is offered outright, so there is nothing to find
            self.untranslatable.append((where, f"the tool {kind}"))

    def message(self, message: Json, where: str) -> None:
        if (role := message["role"]) not in ("user", "assistant", "system"):
            raise ValueError("role should be user, assistant or system")
        blocks = parts_of(message.get("content") if role == "system" else message["content"])
        if role == "assistant":
            self._say(self.assistant(blocks, where))
        elif not any(block["type"] == "tool_result" for block in blocks):
            self._say({"role": role, "content": content_of(self.parts(blocks, where))})
        else:
            for _, group in groupby(blocks, lambda block: block["type"] == "tool_result" and id(block)):
                run = list(group)
                part = (message if run[0] is blocks[0] else {"role": role}) | {"content": run}
                self._say(self._answer(run, where), part if len(run) < len(blocks) else None)

    def _say(self, message: Json, part: Json | None = None) -> None:
        self.said.append((FrozenObject(message), part))

    def _answer(self, run: list[Json], where: str) -> Json:
        if (block := run[0])["type"] != "tool_result":
            return {"role": "user", "content": content_of(self.parts(run, where))}
        content = content_of(self.parts(block.get("content"), where))
        failed = {"is_error": True} if block.get("is_error") else {}
        return {"role": "tool", "tool_call_id": string(block, "tool_use_id"), "content": content, **failed}

    def assistant(self, blocks: list[Json], where: str, with_hosted: bool = True) -> Json:
        texts, calls = [], []
        thoughts: list[tuple[str, Json]] = []
        for block in blocks:
            kind = block["type"]
            if kind == "tool_use":
                calls.append(function_call(string(block, "id"), string(block, "name"), to_json(block["input"])))
            elif kind in ("thinking", "redacted_thinking"):
                own = {"thinking_blocks": [pick(block, "type", "thinking", "signature", "data")]}
                mark = block.get("signature") or block.get("data")
                signed = (
                    reasoning_codec.decode(mark) if mark and reasoning_codec.is_encoded(mark) else own if mark else {}
                )
                thoughts.append((text_of(block.get("thinking")), signed))
            elif kind == "text" or with_hosted:
                texts.append(text_of(self._part(block, where)))
        message: Json = {"role": "assistant", "content": "".join(texts) or None}
        if calls:
            message["tool_calls"] = calls
        reasoning_codec.restore(message, thoughts)
        return message

    def parts(self, content: object, where: str) -> list[Json]:
        return [part for block in parts_of(content) for part in self._part(block, where)]

    def _part(self, block: Json, where: str) -> list[Json]:
        kind = string(block, "type")
        if kind == "text":
            return [text_part(string(block, "text"))]
        if kind in ("image", "document"):
            return self._attachment(block, where)
        if kind == "search_result":
            return [text_part(f"{block['title']} ({block['source']})"), *self.parts(block["content"], where)]
        if kind == "compaction" and isinstance(block.get("content"), str):
            return [text_part(block["content"])]
        if kind == "tool_reference":
            return [text_part(f"The tool {block['tool_name']} is now available.")]
        if kind.endswith(_HOSTED):
            return [text_part(f"\n{hosted_record(block)}\n")]
        if kind == "tool_addition" and "definition" in block["tool"]:
            self.offer(block["tool"]["definition"], where)
        elif kind == "tool_removal":
            self.functions.append((str(block["tool"].get("name")), None))
        elif kind != "tool_addition":
            self.untranslatable.append((where, f"a block of type {kind}"))
        return []

    def _attachment(self, block: Json, where: str) -> list[Json]:
        source = block["source"]
        about = [text_part(string(block, key)) for key in ("title", "context") if block.get(key)]
        if source["type"] == "text":
            return [*about, text_part(string(source, "data"))]
        if source["type"] == "content":
            return [*about, *self.parts(source["content"], where)]
        inline = f"data:{source['media_type']};base64,{source['data']}" if source["type"] == "base64" else None
        if block["type"] == "image" and source["type"] in ("base64", "url"):
            return [{"type": "image_url", "image_url": {"url": inline or string(source, "url")}}]
        if inline:
            return [*about, {"type": "file", "file": {"filename": "document.pdf", "file_data": inline}}]
        self.untranslatable.append((where, f"an attachment whose source is a {source['type']}"))
        return []


def _read_params(origin: Origin, functions: list[FrozenObject]) -> None:
    body = origin.body
    origin.untranslatable += [(key, "this parameter") for key in _STATEFUL if body.get(key)]
    params = origin.params = pick(body, *(key for key in body if key not in _READ and key not in _HINTS))
    if body.get("stop_sequences"):
        params["stop"] = body["stop_sequences"]
    if functions:
        params["tools"] = functions
    if functions and (choice := body.get("tool_choice")):
        with naming_field("tool_choice"):
            named = choice["type"] not in _CHOICES and {"type": "function", "function": {"name": choice["name"]}}
            params["tool_choice"] = named or _CHOICES[choice["type"]]
            if choice.get("disable_parallel_tool_use"):
                params["parallel_tool_calls"] = False
    with naming_field("thinking"):
        if effort := effort_of(body):
            params["reasoning_effort"] = effort
    with naming_field("output_config"):
        if form := (body.get("output_config") or {}).get("format") or body.get("output_format"):
            schema = {"name": "output", "schema": form["schema"]}
            params["response_format"] = {"type": "json_schema", "json_schema": schema}
