"""What a client sends, turn after turn, and the check of each reply."""

import json
import secrets
from typing import Any

from benchmarks.load.client import LINE, WrongReply
from benchmarks.load.upstream import command_for, text_for

Json = dict[str, Any]

_SYSTEM = LINE * 25
_OUTPUT = LINE * 50


def _tool(number: int) -> Json:
    """About 2 kB."""
    names = ["command", *(f"option_{each}" for each in range(7))]
    properties = {name: {"type": "string", "description": f"The {name} that the tool uses. " * 3} for name in names}
    return {
        "name": f"tool_{number}" if number else "bash",
        "description": "Use this tool when the task calls for it.\n" * 22,
        "parameters": {"type": "object", "properties": properties, "required": ["command"]},
    }


_TOOLS = [_tool(number) for number in range(40)]


class ShortPrompts:
    """Each is 2 kB, and stands alone."""

    path = "/v1/chat/completions"

    def __init__(self, model: str) -> None:
        self._model, self._word = model, ""

    def request(self) -> Json:
        self._word = f"ask{secrets.token_hex(4)}"
        messages = [{"role": "system", "content": _SYSTEM}, {"role": "user", "content": f"{self._word} Write add."}]
        return {"model": self._model, "messages": messages}

    def take(self, reply: Json) -> None:
        if reply["choices"][0]["message"]["content"] != text_for(self._word):
            raise WrongReply(str(reply)[-300:])


class ChatAgent:
    """It has 40 tools, and reads a file of 4 kB in each turn. Its 50th request is 300 kB."""

    path = "/v1/chat/completions"

    def __init__(self, model: str) -> None:
        self._model, self._word = model, f"fix{secrets.token_hex(4)}"
        self._messages: list[Json] = [{"role": "user", "content": f"{self._word} is the bug to mend."}]

    def request(self) -> Json:
        tools = [{"type": "function", "function": tool} for tool in _TOOLS]
        messages = [{"role": "system", "content": _SYSTEM}, *self._messages]
        return {"model": self._model, "messages": messages, "tools": tools}

    def take(self, reply: Json) -> None:
        [call] = reply["choices"][0]["message"]["tool_calls"]
        output = self._run(json.loads(call["function"]["arguments"]))
        self._messages += [
            {"role": "assistant", "content": None, "tool_calls": [call]},
            {"role": "tool", "tool_call_id": call["id"], "content": output},
        ]

    def _run(self, arguments: Json) -> str:
        if arguments != command_for(self._word):
            raise WrongReply(f"the reply to {self._word} is {arguments}")
        self._word = f"file{secrets.token_hex(4)}"
        return f"{self._word} {_OUTPUT}"


class PatientAgent(ChatAgent):
    """Its model takes 50 ms, which is less than any real one does."""

    def request(self) -> Json:
        return super().request() | {"thinking_seconds": 0.05}


class MessagesAgent(ChatAgent):
    """The same, in Anthropic's API."""

    path = "/v1/messages"

    def request(self) -> Json:
        tools = [{"name": t["name"], "description": t["description"], "input_schema": t["parameters"]} for t in _TOOLS]
        return {"model": self._model, "max_tokens": 4096, "system": _SYSTEM, "messages": self._messages, "tools": tools}

    def take(self, reply: Json) -> None:
        [call] = reply["content"]
        result = {"type": "tool_result", "tool_use_id": call["id"], "content": self._run(call["input"])}
        self._messages += [{"role": "assistant", "content": [call]}, {"role": "user", "content": [result]}]
