"""Writes a session's hook events down as a conversation, which the verifier of tasks can follow as it does any."""

import asyncio
import json
import secrets
from collections import deque
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from passgate.policy import Message
from passgate.verify.turns import questions
from passgate.verify.turns.agent import Agent
from passgate.verify.turns.stop_hook import HookEvent
from passgate.verify.turns.turn import Ending, Turn, text_of

MAX_COMMANDS = 100
MAX_COMMAND_LENGTH = 2000
_TOOLS = [{"type": "function", "function": {"name": "bash"}}]


class Conversation:
    def __init__(self) -> None:
        self.messages: list[Message] = [{"role": "system", "content": ""}]
        self.prompt = ""
        self.has_baseline = False
        self.lock = asyncio.Lock()
        self._folder: str | None = None
        self._commands: deque[str] = deque(maxlen=MAX_COMMANDS)

    @property
    def is_mid_turn(self) -> bool:
        return bool(self.messages[-1]["role"] == "tool")

    def add_command(self, command: str) -> None:
        self._commands.append(command[:MAX_COMMAND_LENGTH])

    def add_prompt(self, text: str, folder: str | None) -> None:
        if self.is_mid_turn:
            self.add_work(folder)
        self.prompt, self._folder = text, folder
        # Not as the content, where examples would be taken for tests of the reply's text.
        self.messages.append({"role": "user", "content": "", "prompt": text})

    def add_work(self, folder: str | None) -> None:
        """What the agent's tools did since the last event. It may have entered a worktree, or looked elsewhere."""
        if folder and self._folder and Path(folder).is_relative_to(self._folder):
            self._folder = folder
        self.add_reply(working(self._commands))
        self._commands.clear()

    def add_reply(self, reply: Message) -> None:
        results = [{"role": "tool", "tool_call_id": call["id"], "content": ""} for call in reply.get("tool_calls", ())]
        self.messages += [reply, *results]

    def body(self, event: HookEvent) -> dict[str, Any]:
        return {"messages": [*self.messages], "tools": _TOOLS, "folder": self._folder, "read_only": event.is_read_only}


def working(commands: Iterable[str] = ()) -> Message:
    """A reply that stands for any work with tools."""
    functions = [{"name": "bash", "arguments": json.dumps({"command": command})} for command in [*commands] or [""]]
    calls = [{"id": f"call_{secrets.token_hex(8)}", "type": "function", "function": each} for each in functions]
    return {"role": "assistant", "content": None, "tool_calls": calls}


class ConversationReader(Agent):
    """Reads back what `Conversation` wrote."""

    def recognises(self, turn: Turn) -> bool:
        return True

    def folder(self, turn: Turn) -> str | None:
        return turn.params.get("folder")

    def is_side_request(self, turn: Turn) -> bool:
        return False

    def user_text(self, turn: Turn, index: int) -> str:
        return str(turn.messages[index].get("prompt", ""))

    def changes_files(self, turn: Turn, message: Message) -> bool | None:
        """Only the disk can tell."""
        return None

    def ending(self, turn: Turn, reply: Message) -> Ending:
        if reply.get("tool_calls"):
            return "working"
        text = text_of(reply)
        return "question" if text and (turn.params["read_only"] or questions.asks_user(text)) else "done"
