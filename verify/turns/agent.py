"""How to read an agent's traffic. `Agent` is the generic default, and a plugin overrides what differs."""

import re
from collections.abc import Mapping, Sequence

from passgate.policy import Message
from passgate.verify import edits
from passgate.verify.turns import questions, shell_tool, side_requests, tool_calls, xml_tags
from passgate.verify.turns.shell_commands import any_of
from passgate.verify.turns.tool_calls import ToolCall
from passgate.verify.turns.turn import (
    DoesNotApply,
    Ending,
    Files,
    Prompt,
    Turn,
    as_dict,
    dicts,
    label,
    text_of,
    texts_of,
)

__all__ = ["Agent", "DoesNotApply", "Ending", "Files", "Prompt", "Turn"]

_FOLDER = re.compile(
    r"(?:orking [Dd]irectory(?: is)?:|orkspace Directory:|<cwd>) {0,4}`?((?:/|[A-Za-z]:[\\/])[^\n<`]*+)"
)
_FULL_STOP = re.compile(r"(?<=\w)\.$")
_GO_ON = re.compile(r"(?:please )?(?:continue|go on|keep going|carry on)[.!]?", re.IGNORECASE)


class Agent:
    """No method does any I/O. Each leans towards leaving the agent alone."""

    wrappers: tuple[str, ...] = ("system-reminder", "environment_details", "environment_context")
    """Elements that the agent adds to the user's messages."""
    injected: tuple[str, ...] = ("<tool_response>", "<tool_result>", "Observation:")
    """How the texts begin that the agent sends in the user's name."""

    def recognises(self, turn: Turn) -> bool:
        """Whether this agent sent the request. The generic one serves whatever no plugin recognises."""
        return False

    def session(self, turn: Turn) -> str | None:
        """The agent's own id for the conversation, beyond the headers that the proxy reads for every request."""
        return label(as_dict(turn.params.get("metadata")).get("session_id"), turn.params.get("litellm_session_id"))

    def folder(self, turn: Turn) -> str | None:
        """The working directory that the prompt names. It is only used to choose among configured roots."""
        return self._folder_in(turn.system)

    def is_side_request(self, turn: Turn) -> bool:
        """A title, a summary, a commit message, a sub-agent's errand: never held, and no part of a task."""
        return side_requests.is_errand(turn)

    def prompts(self, turn: Turn) -> Sequence[Prompt]:
        """What the user asked, oldest first. The last began this task; with none, the latest task goes on."""
        found: list[Prompt] = []
        for index, message in enumerate(turn.messages):
            if self._marks_compaction(message):
                found.clear()  # what was kept from before may be the prompt of an older task
            if (words := self._words(turn, index)) and not _GO_ON.fullmatch(words):
                found.append(Prompt(index, words))
        return found

    def changes_files(self, turn: Turn, message: Message) -> bool | None:
        """Whether the tool calls of an assistant's message write to files, or None if that cannot be told."""
        return any_of(call.writes for call in self._calls(turn, message))

    def commands(self, turn: Turn, message: Message) -> Sequence[str]:
        """What the tool calls of an assistant's message run in a shell."""
        return [call.script for call in self._calls(turn, message) if call.kind == "shell" and call.script]

    def ending(self, turn: Turn, reply: Message) -> Ending:
        """`done` is a claim to have finished, with every edit already on disk. `done_with_edits` cannot be tested."""
        made = self._calls(turn, reply)
        if any(call.kind == "ask" for call in made):
            return "question"
        if made:
            finish = next(filter(self._finishes, made), None)
            if finish is None:
                return "working"
            if any(call.writes is not False for call in made):
                return "done_with_edits"
            said = next((finish.arguments[key] for key in ("result", "message") if key in finish.arguments), "")
        elif self._needs_call(turn):
            return "working"
        else:
            said = text_of(reply)
        return "question" if self._may_not_edit(turn) or questions.asks_user(str(said)) else "done"

    def edits_in_text(self, turn: Turn) -> bool:
        """Whether the agent takes its edits from the text of this request's reply."""
        return not (tool_calls.offered_natively(turn) or tool_calls.offered_in_prompt(turn))

    def edits(self, turn: Turn, reply: str, files: Files) -> Mapping[str, bytes | None]:
        """The new content of each file that the agent would change; None deletes it.

        Raises DoesNotApply, or Unverifiable if what the agent would do cannot be told.
        """
        return edits.apply(reply, files)

    def shell_call(self, turn: Turn, command: str, call_id: str) -> Message | None:
        """An assistant's message that has the agent run a command, if it offers a tool for that."""
        return shell_tool.call(turn, command, call_id)

    # The steps of the methods above, which the built-in plugins override. They may change between releases.

    def _calls(self, turn: Turn, message: Message) -> Sequence[ToolCall]:
        made = tool_calls.native(message)
        return made if made or tool_calls.offered_natively(turn) else self._calls_in_text(turn, text_of(message))

    def _calls_in_text(self, turn: Turn, text: str) -> Sequence[ToolCall]:
        return [ToolCall("unknown")] if tool_calls.seems_called_in(text) and tool_calls.offered_in_prompt(turn) else []

    def _finishes(self, call: ToolCall) -> bool:
        return call.kind == "finish"

    def _needs_call(self, turn: Turn) -> bool:
        """Whether the agent answers a reply that calls no tool by asking again."""
        return turn.params.get("tool_choice") == "required"

    def _may_not_edit(self, turn: Turn) -> bool:
        """Whether the model could do nothing about a failure, as in a mode for planning."""
        only_reads = all(tool_calls.kind_of(name) in ("read", "ask", "finish") for name in turn.tools)
        return bool(turn.tools) and (only_reads or turn.params.get("tool_choice") == "none")

    def _marks_compaction(self, message: Message) -> bool:
        return False

    def _words(self, turn: Turn, index: int) -> str:
        """What the user wrote in a message, if anything."""
        message = turn.messages[index]
        if message.get("role") != "user":
            return ""
        after_tool = index > 0 and turn.messages[index - 1].get("role") == "tool"
        if after_tool and any(part.get("type") != "text" for part in dicts(message.get("content"))):
            return ""  # a tool's result cannot hold an image, so it follows in the user's name
        parts = (xml_tags.without(text, self.wrappers) for text in texts_of(message))
        return "\n\n".join(part for part in parts if part and not part.startswith(self.injected))

    def _folder_in(self, text: str) -> str | None:
        found = _FOLDER.search(text)
        return _FULL_STOP.sub("", found[1].strip()) if found else None
