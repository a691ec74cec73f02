"""One conversation through each official SDK, with its own stream helper."""

import json
from dataclasses import dataclass

import anthropic
import openai
from openai.lib.streaming.chat import ChatCompletionStreamState
from openai.types.responses import Response, ResponseStreamEvent
from pydantic import TypeAdapter

APIS = ("chat", "responses", "messages")
PIXEL = "iVBORw0KGgoAAAANSUhEUgAAAAEAAAABCAYAAAAfFcSJAAAADUlEQVR42mNk+M9QDwADhgGAWjR9awAAAABJRU5ErkJggg=="
IMAGE_URL = f"data:image/png;base64,{PIXEL}"
SCHEMA = {"type": "object", "properties": {"path": {"type": "string"}}}
RESPONSES_EVENT = TypeAdapter(ResponseStreamEvent)
MESSAGES_EVENT = TypeAdapter(anthropic.types.RawMessageStreamEvent)


@dataclass
class Heard:
    text: str
    thought: str
    calls: list
    usage: tuple
    """Prompt, cached and completion tokens."""
    told: dict | None
    cut_off: bool


def client_of(api, proxy, timeout=60):
    return {"chat": ChatClient, "responses": ResponsesClient, "messages": MessagesClient}[api](proxy, timeout)


class Client:
    def __init__(self, proxy, timeout):
        self.history = []
        self.sdk = proxy.client.with_options(timeout=timeout)

    def say(self, text, image=False):
        self.history.append({"role": "user", "content": [self.text(text), self.IMAGE] if image else text})
        return self

    def text(self, text):
        return {"type": "text", "text": text}


class ChatClient(Client):
    IMAGE = {"type": "image_url", "image_url": {"url": IMAGE_URL}}  # noqa: RUF012
    TOOLS = ({"type": "function", "function": {"name": "look", "parameters": SCHEMA}},)

    def ask(self, model, stream, tools=False, **extra):
        asked = {
            "model": model,
            "messages": self.history,
            "extra_body": extra,
            "tools": self.TOOLS if tools else openai.omit,
        }
        if stream:
            state = ChatCompletionStreamState()
            for last in self.sdk.chat.completions.create(**asked, stream=True, stream_options={"include_usage": True}):
                state.handle_chunk(last)
            reply = state.current_completion_snapshot
        else:
            last = reply = self.sdk.chat.completions.create(**asked)
        message, usage = reply.choices[0].message.model_dump(exclude_none=True), reply.usage
        self.history.append(message)
        calls = [
            (c["id"], c["function"]["name"], json.loads(c["function"]["arguments"]))
            for c in message.get("tool_calls", ())
        ]
        counts = (usage.prompt_tokens, usage.prompt_tokens_details.cached_tokens, usage.completion_tokens)
        told, cut_off = last.model_extra.get("passgate"), reply.choices[0].finish_reason == "length"
        return Heard(message.get("content", ""), message.get("reasoning_content", ""), calls, counts, told, cut_off)

    def answer(self, calls):
        self.history += [{"role": "tool", "tool_call_id": call[0], "content": f"saw {call[2]}"} for call in calls]


class ResponsesClient(Client):
    IMAGE = {"type": "input_image", "image_url": IMAGE_URL, "detail": "auto"}  # noqa: RUF012
    TOOLS = ({"type": "function", "name": "look", "parameters": SCHEMA, "strict": False},)

    def text(self, text):
        return {"type": "input_text", "text": text}

    def ask(self, model, stream, tools=False, **extra):
        asked = {
            "model": model,
            "input": self.history,
            "extra_body": extra,
            "tools": self.TOOLS if tools else openai.omit,
        }
        asked["include"] = ["reasoning.encrypted_content"]
        if stream:
            with self.sdk.responses.stream(**asked) as events:
                seen = list(events)
            assert [event.sequence_number for event in seen] == list(range(len(seen)))
            for event in seen:
                RESPONSES_EVENT.validate_python(event.to_dict(warnings=False))
            reply = seen[-1].response
            assert "".join(e.delta for e in seen if e.type == "response.output_text.delta") == reply.output_text
        else:
            reply = self.sdk.responses.create(**asked)
        Response.model_validate(reply.to_dict(warnings=False))
        self.id = reply.id
        self.history += [item.to_dict(exclude_none=True, warnings=False) for item in reply.output]
        thought = "".join(part.text for item in reply.output for part in getattr(item, "summary", ()))
        calls = [(i.call_id, i.name, json.loads(i.arguments)) for i in reply.output if i.type == "function_call"]
        counts = (reply.usage.input_tokens, reply.usage.input_tokens_details.cached_tokens, reply.usage.output_tokens)
        told = reply.model_extra.get("passgate")
        return Heard(reply.output_text, thought, calls, counts, told, reply.status == "incomplete")

    def answer(self, calls):
        for call_id, _, given in calls:
            output = [self.text(f"saw {given}"), self.IMAGE]
            self.history.append({"type": "function_call_output", "call_id": call_id, "output": output})


class MessagesClient(Client):
    IMAGE = {"type": "image", "source": {"type": "base64", "media_type": "image/png", "data": PIXEL}}  # noqa: RUF012
    TOOLS = ({"name": "look", "input_schema": SCHEMA},)

    def __init__(self, proxy, timeout):
        self.history = []
        if not hasattr(proxy, "anthropic"):
            base = proxy.url.removesuffix("/v1")
            proxy.anthropic = anthropic.Anthropic(base_url=base, api_key="the-clients-key", max_retries=0)
        self.sdk = proxy.anthropic.with_options(timeout=timeout)

    def ask(self, model, stream, tools=False, **extra):
        asked = {"model": model, "messages": self.history, "extra_body": extra, "max_tokens": 4000}
        asked["tools"] = self.TOOLS if tools else anthropic.omit
        if stream:
            with self.sdk.messages.stream(**asked) as events:
                seen = list(events)
                reply = events.get_final_message()
            for event in seen:
                if event.type in ("message_start", "content_block_start", "content_block_delta", "message_delta"):
                    MESSAGES_EVENT.validate_python(event.to_dict(warnings=False))
            last = next(event for event in seen if event.type == "message_delta")
        else:
            last = reply = self.sdk.messages.create(**asked)
        anthropic.types.Message.model_validate(reply.to_dict(warnings=False))
        blocks, usage = [block.to_dict(exclude_none=True, warnings=False) for block in reply.content], reply.usage
        self.history.append({"role": "assistant", "content": blocks})
        text, thought = ("".join(block.get(key, "") for block in blocks) for key in ("text", "thinking"))
        calls = [(block["id"], block["name"], block["input"]) for block in blocks if block["type"] == "tool_use"]
        assert (reply.stop_reason == "tool_use") == bool(calls)
        prompt = usage.input_tokens + usage.cache_read_input_tokens + usage.cache_creation_input_tokens
        counts, told = (prompt, usage.cache_read_input_tokens, usage.output_tokens), last.model_extra.get("passgate")
        return Heard(text, thought, calls, counts, told, reply.stop_reason == "max_tokens")

    def answer(self, calls):
        results = [
            {"type": "tool_result", "tool_use_id": call_id, "content": [self.text(f"saw {given}"), self.IMAGE]}
            for call_id, _, given in calls
        ]
        self.history.append({"role": "user", "content": results})
