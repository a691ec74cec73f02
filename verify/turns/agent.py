"""How to read an agent's traffic. `Agent` is the generic default, and a plugin overrides what differs."""

import re
from collections.abc import Mapping, Sequence

from passgate.policy import Message
from passgate.verify import edits
from passgate.verify.turns import questions, shell_results, shell_tool, side_requests, tool_calls
from passgate.verify.turns.launcher import Launcher
from passgate.verify.turns.shell_commands import any_or_unknown
from passgate.verify.turns.shell_results import ShellResult
from passgate.verify.turns.tool_calls import ToolCall
from passgate.verify.turns.turn import (
    Ending,
    Files,
    Prompt,
    Turn,
    as_dict,
    as_dicts,
    find_folder,
    first_session_id,
    text_of,
    unwrapped_texts,
)

_CONTINUE = re.compile(r"(?:please )?(?:continue|go on|keep going|carry on)[.!]?", re.IGNORECASE)


class Agent:
    """No method does any I/O. Each leans towards leaving the agent alone."""

    wrappers: tuple[str, ...] = ("system-reminder", "environment_details", "environment_context")
    """Elements that the agent adds to the user's messages."""
    injected: tuple[str, ...] = ("<tool_response>", "<tool_result>", "Observation:")
    """How the texts begin that the agent sends in the user's name."""
    transcript_elements: tuple[str, ...] = ()
    """Those in which it quotes the conversation as text, to have it summarised. The first holds the turns."""

    def recognises(self, turn: Turn) -> bool:
        """Whether this agent sent the request. The generic one serves whatever no plugin recognises."""
        return False

    def session(self, turn: Turn) -> str | None:
        """The agent's own id for the conversation, beyond the headers that the proxy reads for every request."""
        metadata = as_dict(turn.params.get("metadata"))
        return first_session_id(metadata.get("session_id"), turn.params.get("litellm_session_id"))

    def folder(self, turn: Turn) -> str | None:
        """The working directory that the prompt names. It is only used to choose among configured roots."""
        return find_folder(turn.system)

    def is_side_request(self, turn: Turn) -> bool:
        """A title, a summary, a commit message, a sub-agent's work: never buffered, and no part of a task."""
        return side_requests.is_side_request(turn)

    def prompts(self, turn: Turn) -> Sequence[Prompt]:
        """What the user asked, oldest first. The last began this task; with none, the latest task goes on."""
        found: list[Prompt] = []
        for index, message in enumerate(turn.messages):
            if self.marks_compaction(message):
                found.clear()  # what was kept from before may be the prompt of an older task
            if (text := self.user_text(turn, index)) and not _CONTINUE.fullmatch(text):
                found.append(Prompt(index, text))
        return found

    def remarks(self, turn: Turn) -> Sequence[Prompt]:
        """All that the user said, which a restart keeps: the prompts, and the answers to calls that ask."""
        found, asks = list(self.prompts(turn)), False
        for index, message in enumerate(turn.messages):
            if message.get("role") == "assistant":
                asks = bool(calls := self.calls(turn, message)) and all(call.kind == "ask" for call in calls)
            elif asks and message.get("role") == "tool" and (text := text_of(message)):
                found.append(Prompt(index, text))
        return sorted(found, key=lambda remark: remark.index)

    def changes_files(self, turn: Turn, message: Message) -> bool | None:
        """Whether the tool calls of an assistant's message write to files, or None if that cannot be told."""
        return any_or_unknown(call.writes for call in self.calls(turn, message))

    def commands(self, turn: Turn, message: Message) -> Sequence[str]:
        """What the tool calls of an assistant's message run in a shell."""
        return [call.script for call in self.calls(turn, message) if call.kind == "shell" and call.script]

    def ending(self, turn: Turn, reply: Message) -> Ending:
        """`done` is a claim to have finished, with every edit already on disk. `done_with_edits` cannot be tested."""
        calls = self.calls(turn, reply)
        if any(call.kind == "ask" for call in calls):
            return "question"
        if calls:
            finish = next(filter(self.is_finish_call, calls), None)
            if finish is None:
                return "working"
            if any(call.writes is not False for call in calls):
                return "done_with_edits"
            text = next((finish.arguments[key] for key in ("result", "message") if key in finish.arguments), "")
        elif self.requires_call(turn):
            return "working"
        else:
            text = text_of(reply)
        return "question" if self.is_read_only(turn) or questions.asks_user(str(text)) else "done"

    def edits_in_text(self, turn: Turn) -> bool:
        """Whether the agent takes its edits from the text of this request's reply."""
        return not (tool_calls.has_native_tools(turn) or tool_calls.has_tools_in_prompt(turn))

    def edits(self, turn: Turn, reply: str, files: Files) -> Mapping[str, bytes | None]:
        """The new content of each file that the agent would change; None deletes it.

        Raises DoesNotApply, or Unverifiable if what the agent would do cannot be told.
        """
        return edits.apply(reply, files)

    def shell_call(self, turn: Turn, command: str, call_id: str) -> Message | None:
        """An assistant's message that has the agent run a command, if it offers a tool for that."""
        return shell_tool.build_call(turn, command, call_id)

    def shell_result(self, text: str) -> ShellResult:
        """The output and the exit status in what its shell tool answered, or in a notice of a job's end."""
        return shell_results.from_json(text)

    def final_message(self, turn: Turn, text: str, call_id: str) -> Message | None:
        """An assistant's message that makes the agent show this text and stop, if there is one."""
        if not self.requires_call(turn):
            return {"role": "assistant", "content": text}
        for name in (name for name in turn.tools if tool_calls.kind_of(name) == "finish"):
            fields = as_dict(as_dict(turn.tools[name].get("parameters")).get("properties"))
            if key := next((key for key in ("result", "message", "summary") if key in fields), None):
                return shell_tool.tool_call_message(name, {key: text}, call_id)
        return None

    def launcher(self, program: str) -> Launcher | None:
        """How `passgate run` starts this agent, if `program` is its command. The name has no folder or suffix."""
        return None

    # The steps of `prompts`, `changes_files`, `commands` and `ending`. One of these is often all that differs.

    def calls(self, turn: Turn, message: Message) -> Sequence[ToolCall]:
        """The calls in an assistant's message: in its text, if it has no native call and was offered none."""
        calls = tool_calls.native_calls(message)
        return calls if calls or tool_calls.has_native_tools(turn) else self.calls_in_text(turn, text_of(message))

    def calls_in_text(self, turn: Turn, text: str) -> Sequence[ToolCall]:
        """The calls that a reply writes as text. The default sees that there is one, but not what it does."""
        has_call = tool_calls.looks_like_call(text) and tool_calls.has_tools_in_prompt(turn)
        return [ToolCall("unknown")] if has_call else []

    def is_finish_call(self, call: ToolCall) -> bool:
        """Whether the call hands the work back to the user."""
        return call.kind == "finish"

    def requires_call(self, turn: Turn) -> bool:
        """Whether the agent answers a reply that calls no tool by asking again."""
        return turn.params.get("tool_choice") == "required"

    def is_read_only(self, turn: Turn) -> bool:
        """Whether the model could do nothing about a failure, as in a mode for planning."""
        only_reads = all(tool_calls.kind_of(name) in ("read", "ask", "finish") for name in turn.tools)
        return bool(turn.tools) and (only_reads or turn.params.get("tool_choice") == "none")

    def marks_compaction(self, message: Message) -> bool:
        """Whether this message shows that the agent has replaced the earlier conversation with a summary."""
        return False

    def user_text(self, turn: Turn, index: int) -> str:
        """What the user wrote in the message at `index`. Empty if it is not the user's own."""
        message = turn.messages[index]
        if message.get("role") != "user":
            return ""
        after_tool = index > 0 and turn.messages[index - 1].get("role") == "tool"
        if after_tool and any(part.get("type") != "text" for part in as_dicts(message.get("content"))):
            return ""  # a tool's result cannot hold an image, so it follows in the user's name
        parts = unwrapped_texts(message, self.wrappers)
        return "\n\n".join(part for part in parts if part and not part.startswith(self.injected))
