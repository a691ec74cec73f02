"""A scripted model in each API, behind the rules by which the real servers refuse a request."""

import asyncio
import json
import re
import threading
from dataclasses import dataclass, field

from aiohttp import web
from anthropic.types.beta.message_create_params import MessageCreateParamsStreaming as MessagesParams
from openai.types.chat.completion_create_params import CompletionCreateParamsStreaming as ChatParams
from openai.types.responses.response_create_params import ResponseCreateParamsStreaming as ResponsesParams

PROMPT, CACHED, WRITTEN, COMPLETION, REASONING = 100, 30, 10, 20, 5


class Refused(Exception):
    pass


def need(condition, message):
    if not condition:
        raise Refused(message)


def only(holder, keys, where):
    for key in holder:
        need(key in keys, f"{where}{key}: Extra inputs are not permitted")


def halves(text):
    return [piece for piece in (text[: len(text) // 2], text[len(text) // 2 :]) if piece]


@dataclass
class Turn:
    """One reply, in the API of the path that is called. `signer` stands for the provider."""

    text: str = ""
    thought: str = ""
    calls: list = field(default_factory=list)
    """(id, name, arguments)"""
    signer: str = "acme"
    cut_off: bool = False
    delay: float = 0
    hold: threading.Event | None = None
    """Keeps back what follows the first piece of text."""

    async def __call__(self, request, body):
        api = {"completions": Chat, "responses": Responses, "messages": Messages}[request.path.rpartition("/")[2]](self)
        try:
            api.check(body, request.headers)
        except Refused as refusal:
            error = {"type": "invalid_request_error", "message": str(refusal)}
            return web.json_response({"error": error} | ({"type": "error"} if api.is_anthropics else {}), status=400)
        if not body.get("stream"):
            await asyncio.sleep(self.delay)
            return web.json_response(api.whole(body))
        response = web.StreamResponse(headers={"content-type": "text/event-stream"})
        await response.prepare(request)
        await asyncio.sleep(self.delay)
        for event in api.events(body):
            await response.write(data := encoded(event))
            while self.hold and halves(self.text)[0].encode() in data and not self.hold.is_set():  # noqa: ASYNC110
                await asyncio.sleep(0.01)
        return response


def encoded(event):
    if event == "[DONE]":
        return b"data: [DONE]\n\n"
    name = f"event: {event['type']}\n" if "type" in event else ""
    return f"{name}data: {json.dumps(event)}\n\n".encode()


@dataclass
class Chat:
    turn: Turn
    is_anthropics = False

    def check(self, body, headers):
        only(body, ChatParams.__annotations__, "")
        need(all(tool["type"] == "function" for tool in body.get("tools", ())), "tools: only functions")
        for tool in body.get("tools", ()):
            need(re.fullmatch(r"[\w-]{1,64}", tool["function"]["name"]), "Invalid 'tools[0].function.name'")
        waiting = []
        for place, message in enumerate(body["messages"]):
            only(message, ("role", "content", "tool_calls", "tool_call_id", "refusal", "reasoning_content"), "message.")
            need(message["role"] != "system" or place == 0, "System message must be at the beginning.")
            parts = message.get("content") if isinstance(message.get("content"), list) else []
            for part in parts:
                only(part, ("type", part["type"]), "part.")
                need(part["type"] == "text" or message["role"] == "user", "Image URLs are only allowed for 'user'")
            if message["role"] == "tool":
                need(message["tool_call_id"] in waiting, "a 'tool' message must answer 'tool_calls'")
                waiting.remove(message["tool_call_id"])
                continue
            need(not waiting, "'tool_calls' must be followed by tool messages")
            waiting = [call["id"] for call in message.get("tool_calls") or ()]
            need(all(len(name) <= 40 for name in waiting), "Invalid 'messages[1].tool_calls[0].id': string too long.")

    def whole(self, body):
        turn = self.turn
        message = {"role": "assistant", "content": turn.text or None}
        if turn.thought:
            message["reasoning_content"] = turn.thought
        if turn.calls:
            message["tool_calls"] = [
                {"id": call_id, "type": "function", "function": {"name": name, "arguments": json.dumps(arguments)}}
                for call_id, name, arguments in turn.calls
            ]
        finish = "length" if turn.cut_off else "tool_calls" if turn.calls else "stop"
        usage = {
            "prompt_tokens": PROMPT,
            "completion_tokens": COMPLETION,
            "total_tokens": PROMPT + COMPLETION,
            "prompt_tokens_details": {"cached_tokens": CACHED, "cache_write_tokens": WRITTEN},
            "completion_tokens_details": {"reasoning_tokens": REASONING},
        }
        named = {"id": "chatcmpl-1", "object": "chat.completion", "created": 1, "model": body["model"]}
        return named | {"choices": [{"index": 0, "message": message, "finish_reason": finish}], "usage": usage}

    def events(self, body):
        whole = self.whole(body)
        base, choice = whole | {"object": "chat.completion.chunk", "usage": None}, whole["choices"][0]
        deltas = [{"role": "assistant"}, *({"reasoning_content": piece} for piece in halves(self.turn.thought))]
        deltas += [{"content": piece} for piece in halves(self.turn.text)]
        for index, call in enumerate(choice["message"].get("tool_calls", ())):
            deltas.append({"tool_calls": [call | {"index": index, "function": call["function"] | {"arguments": ""}}]})
            pieces = halves(call["function"]["arguments"])
            deltas += [{"tool_calls": [{"index": index, "function": {"arguments": piece}}]} for piece in pieces]
        yield from (base | {"choices": [{"index": 0, "delta": delta, "finish_reason": None}]} for delta in deltas)
        yield base | {"choices": [{"index": 0, "delta": {}, "finish_reason": choice["finish_reason"]}]}
        if body.get("stream_options", {}).get("include_usage"):
            yield base | {"choices": [], "usage": whole["usage"]}
        yield "[DONE]"


@dataclass
class Messages:
    turn: Turn
    is_anthropics = True

    def signature(self, thought):
        return f"{self.turn.signer}-signed-{len(thought)}"

    def check(self, body, headers):
        need("anthropic-version" in headers, "anthropic-version: header is required")
        only(body, {*MessagesParams.__annotations__, "temperature", "top_k", "top_p"}, "")
        need(isinstance(body.get("max_tokens"), int), "max_tokens: Field required")
        need(body["max_tokens"] <= 128000, "max_tokens: over 128000, the maximum allowed number of output tokens")
        need(body.get("temperature", 1) <= 1, "temperature: range: 0..1")
        for tool in body.get("tools", ()):
            need("type" in tool or tool["input_schema"]["type"] == "object", "tools.0.input_schema.type: required")
        used, waiting = set(), []
        for message in body["messages"]:
            only(message, ("role", "content"), "messages.0.")
            need(message["role"] in ("user", "assistant", "system") and message["content"], "messages.0: invalid")
            content = message["content"]
            blocks = content if isinstance(content, list) else [{"type": "text", "text": content}]
            answers = [block.get("tool_use_id") for block in blocks if block["type"] == "tool_result"]
            first = [block.get("tool_use_id") for block in blocks[: len(waiting)]]
            need(sorted(answers) == sorted(waiting) and first == answers, "tool_use without tool_result right after")
            waiting = [block["id"] for block in blocks if block["type"] == "tool_use"]
            need(not used & set(waiting), "`tool_use` ids must be unique")
            used |= set(waiting)
            for block in blocks:
                self.check_block(block)
        self.check_thinking(body)

    def check_block(self, block):
        fields = {
            "text": ("text", "citations"),
            "image": ("source",),
            "document": ("source",),
            "thinking": ("thinking", "signature"),
            "redacted_thinking": ("data",),
            "tool_use": ("id", "name", "input"),
            "tool_result": ("tool_use_id", "content", "is_error"),
        }
        need(block["type"] in fields, f"Input tag '{block['type']}' does not match any of the expected tags")
        only(block, ("type", "cache_control", *fields[block["type"]]), "content.0.")
        if block["type"] == "text":
            need(block["text"].strip(), "text content blocks must contain non-whitespace text")
        if block["type"] == "thinking":
            need(block["signature"] == self.signature(block["thinking"]), "Invalid `signature` in `thinking` block")
        if block["type"] == "tool_use":
            need(re.fullmatch(r"[a-zA-Z0-9_-]+", block["id"]), "tool_use.id: String should match pattern")
            need(isinstance(block["input"], dict), "tool_use.input: Input should be an object")
        for inner in block["content"] if isinstance(block.get("content"), list) else ():
            self.check_block(inner)

    def check_thinking(self, body):
        thinking = body.get("thinking", {"type": "disabled"})
        if thinking["type"] != "disabled":
            need(body.get("temperature", 1) == 1, "`temperature` may only be set to 1 when thinking is enabled")
        need(thinking["type"] != "adaptive" or "old" not in body["model"], "adaptive thinking is not supported")
        if thinking["type"] == "enabled":
            need(1024 <= thinking["budget_tokens"] < body["max_tokens"], "`max_tokens` must be greater than the budget")
            last = body["messages"][-1]["content"]
            if isinstance(last, list) and last[0]["type"] == "tool_result":
                began = body["messages"][-2]["content"][0]["type"]
                need("thinking" in began, f"Expected `thinking` or `redacted_thinking`, but found `{began}`")

    def whole(self, body):
        turn = self.turn
        blocks = [{"type": "thinking", "thinking": turn.thought, "signature": self.signature(turn.thought)}]
        blocks = (blocks if turn.thought else []) + ([{"type": "text", "text": turn.text}] if turn.text else [])
        blocks += [{"type": "tool_use", "id": key, "name": name, "input": given} for key, name, given in turn.calls]
        usage = {
            "input_tokens": PROMPT - CACHED - WRITTEN,
            "cache_read_input_tokens": CACHED,
            "cache_creation_input_tokens": WRITTEN,
            "output_tokens": COMPLETION,
            "output_tokens_details": {"thinking_tokens": REASONING},
        }
        stop = "max_tokens" if turn.cut_off else "tool_use" if turn.calls else "end_turn"
        named = {"id": "msg_1", "type": "message", "role": "assistant", "model": body["model"]}
        return named | {"content": blocks, "stop_reason": stop, "stop_sequence": None, "usage": usage}

    def events(self, body):
        whole = self.whole(body)
        begun = {"content": [], "stop_reason": None, "usage": whole["usage"] | {"output_tokens": 1}}
        yield {"type": "message_start", "message": whole | begun}
        for index, block in enumerate(whole["content"]):
            if (kind := block["type"]) == "tool_use":
                empty, pieces = {"input": {}}, halves(json.dumps(block["input"]) if block["input"] else "")
                deltas = [{"type": "input_json_delta", "partial_json": piece} for piece in ["", *pieces]]
            else:
                empty, deltas = {kind: ""}, [{"type": f"{kind}_delta", kind: piece} for piece in halves(block[kind])]
            if kind == "thinking":
                empty["signature"] = ""
                deltas.append({"type": "signature_delta", "signature": block["signature"]})
            yield {"type": "content_block_start", "index": index, "content_block": block | empty}
            yield {"type": "ping"}
            yield from ({"type": "content_block_delta", "index": index, "delta": delta} for delta in deltas)
            yield {"type": "content_block_stop", "index": index}
        delta = {"stop_reason": whole["stop_reason"], "stop_sequence": None}
        usage = {key: count for key, count in whole["usage"].items() if key.startswith("output")}
        yield {"type": "message_delta", "delta": delta, "usage": usage}
        yield {"type": "message_stop"}


@dataclass
class Responses:
    turn: Turn
    is_anthropics = False

    def check(self, body, headers):
        only(body, {*ResponsesParams.__annotations__, "client_metadata"}, "")
        need(body.get("max_output_tokens", 16) >= 16, "Invalid 'max_output_tokens': integer below minimum value")
        need("include_usage" not in body.get("stream_options", {}), "Unknown parameter: 'stream_options.include_usage'")
        for tool in body.get("tools", ()):
            need(tool["type"] != "function" or "name" in tool, "Missing required parameter: 'tools[0].name'")
        calls = {}
        for item in body["input"] if isinstance(body["input"], list) else ():
            kind = item.get("type", "message")
            need("index" not in item and "tool_calls" not in item, "Unknown parameter in input")
            if kind == "reasoning":
                need("summary" in item, "Missing required parameter: 'input[1].summary'")
                mark = item.get("encrypted_content")
                need(mark == f"{self.turn.signer}-encrypted", "The encrypted content could not be verified.")
            elif "id" in item and body.get("store") is not False:
                need(self.turn.signer in item["id"], f"Item with id '{item['id']}' not found.")
            if kind == "message" and isinstance(item["content"], list):
                side = "output_" if item["role"] == "assistant" else "input_"
                need(all(part["type"].startswith(side) for part in item["content"]), "Invalid value of a part's type")
            if kind.endswith("_call") and "call_id" in item:
                need(len(item["call_id"]) <= 64, "Invalid 'input[1].call_id': string too long.")
                calls[item["call_id"]] = kind.removesuffix("_call")
            if kind.endswith("_output") and not body.get("previous_response_id"):
                need(kind.startswith(calls.pop(item["call_id"], "?")), "No tool call found for that output.")
        need(not calls, "No tool output found for function call.")

    def whole(self, body):
        turn, output = self.turn, []
        if turn.thought:
            summary = [{"type": "summary_text", "text": turn.thought}]
            output.append({"id": f"rs_{turn.signer}", "type": "reasoning", "summary": summary})
            if "reasoning.encrypted_content" in body.get("include", ()):
                output[0]["encrypted_content"] = f"{turn.signer}-encrypted"
        if turn.text:
            content = [{"type": "output_text", "text": turn.text, "annotations": []}]
            said = {"type": "message", "role": "assistant", "status": "completed", "content": content}
            output.append({"id": f"msg_{turn.signer}", **said})
        for place, (call_id, name, arguments) in enumerate(turn.calls):
            call = {"type": "function_call", "call_id": call_id, "name": name, "arguments": json.dumps(arguments)}
            output.append({"id": f"fc_{turn.signer}{place}", "status": "completed", **call})
        usage = {
            "input_tokens": PROMPT,
            "input_tokens_details": {"cached_tokens": CACHED, "cache_write_tokens": WRITTEN},
            "output_tokens": COMPLETION,
            "output_tokens_details": {"reasoning_tokens": REASONING},
            "total_tokens": PROMPT + COMPLETION,
        }
        status = {"status": "completed"}
        if turn.cut_off:
            status = {"status": "incomplete", "incomplete_details": {"reason": "max_output_tokens"}}
        named = {"id": f"resp_{turn.signer}", "object": "response", "created_at": 1, "model": body["model"]}
        asked = {"parallel_tool_calls": True, "tool_choice": "auto", "tools": [], "store": body.get("store", True)}
        return named | asked | status | {"error": None, "output": output, "usage": usage}

    def events(self, body):
        whole = self.whole(body)
        begun = {"response": whole | {"status": "in_progress", "output": [], "usage": None}}
        events = [("created", begun), ("in_progress", begun)]
        for index, item in enumerate(whole["output"]):
            at = {"output_index": index}
            empty = {"message": {"content": []}, "reasoning": {"summary": []}}.get(item["type"], {"arguments": ""})
            events.append(("output_item.added", at | {"item": item | empty}))
            events += [(name, at | {"item_id": item["id"]} | fields) for name, fields in self.growth(item)]
            events.append(("output_item.done", at | {"item": item}))
        events.append((whole["status"], {"response": whole}))
        return [{"type": f"response.{name}", "sequence_number": n, **fields} for n, (name, fields) in enumerate(events)]

    def growth(self, item):
        if item["type"] == "function_call":
            yield from (("function_call_arguments.delta", {"delta": piece}) for piece in halves(item["arguments"]))
            yield "function_call_arguments.done", {"arguments": item["arguments"]}
            return
        is_text = item["type"] == "message"
        part = item["content" if is_text else "summary"][0]
        holder, text = (
            ("content_part", "output_text") if is_text else ("reasoning_summary_part", "reasoning_summary_text")
        )
        at = {"content_index": 0, "logprobs": []} if is_text else {"summary_index": 0}
        yield f"{holder}.added", at | {"part": part | {"text": ""}}
        yield from ((f"{text}.delta", at | {"delta": piece}) for piece in halves(part["text"]))
        yield f"{text}.done", at | {"text": part["text"]}
        yield f"{holder}.done", at | {"part": part}
