"""How to read an agent's traffic. `Agent` is the generic default, and a plugin overrides what differs."""

from collections.abc import Mapping, Sequence

from passgate.agents.turns import DoesNotApply, Ending, Files, Prompt, Turn, text_of
from passgate.tasks import Message

__all__ = ["Agent", "DoesNotApply", "Ending", "Files", "Prompt", "Turn"]


class Agent:
    """No method does any I/O. Each leans towards leaving the agent alone."""

    def recognises(self, turn: Turn) -> bool:
        """Whether this agent sent the request. The generic one serves whatever no plugin recognises."""
        return False

    def session(self, turn: Turn) -> str | None:
        """The agent's own id for the conversation, beyond the headers that the proxy reads for every request."""
        return None

    def folder(self, turn: Turn) -> str | None:
        """The working directory that the prompt names. It is only used to choose among configured roots."""
        return None

    def is_side_request(self, turn: Turn) -> bool:
        """A title, a summary, a commit message, a sub-agent's errand: never held, and no part of a task."""
        return False

    def prompts(self, turn: Turn) -> Sequence[Prompt]:
        """What the user asked, oldest first. The last began this task; with none, the latest task goes on."""
        return [Prompt(i, text_of(message)) for i, message in enumerate(turn.messages) if message["role"] == "user"]

    def changes_files(self, turn: Turn, message: Message) -> bool | None:
        """Whether the tool calls of an assistant's message write to files, or None if that cannot be told."""
        return None if message.get("tool_calls") else False

    def ending(self, turn: Turn, reply: Message) -> Ending:
        """`done` is a claim to have finished, with every edit already on disk."""
        return "working" if reply.get("tool_calls") else "done"

    def edits_in_text(self, turn: Turn) -> bool:
        """Whether the agent takes its edits from the text of this request's reply."""
        return False

    def edits(self, turn: Turn, reply: str, files: Files) -> Mapping[str, bytes | None]:
        """The new content of each file that the agent would change; None deletes it.

        Raises DoesNotApply, or Unverifiable if what the agent would do cannot be told.
        """
        return {}

    def shell_call(self, turn: Turn, command: str, call_id: str) -> Message | None:
        """An assistant's message that has the agent run a command, if it offers a tool for that."""
        return None
