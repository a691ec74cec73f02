"""mini-swe-agent: one shell tool, native or in a fenced block, and a command that submits the work."""

from collections.abc import Sequence

from passgate.policy import Message
from passgate.verify.turns import xml_tags
from passgate.verify.turns.agent import Agent
from passgate.verify.turns.shell_commands import simple_commands
from passgate.verify.turns.tool_calls import ToolCall
from passgate.verify.turns.turn import Turn, text_of

_SUBMIT = "COMPLETE_TASK_AND_SUBMIT_FINAL_OUTPUT"
_BLOCK = "mswea_bash_command"
_NEW_TASK = "The user added a new task: "


class Mini(Agent):
    def recognises(self, turn: Turn) -> bool:
        has_shell = list(turn.tools) == ["bash"] or _BLOCK in turn.system
        return has_shell and any(_SUBMIT in text_of(message) for message in turn.messages[:2])

    def edits_in_text(self, turn: Turn) -> bool:
        return False

    def shell_call(self, turn: Turn, command: str, call_id: str) -> Message | None:
        if turn.tools:
            return super().shell_call(turn, command, call_id)
        tagged = f"<{_BLOCK}>" in turn.system
        block = f"<{_BLOCK}>{command}</{_BLOCK}>" if tagged else f"```{_BLOCK}\n{command}\n```"
        return {"role": "assistant", "content": block}

    def _calls_in_text(self, turn: Turn, text: str) -> Sequence[ToolCall]:
        scripts = [block.partition("\n```")[0] for block in text.split(f"```{_BLOCK}")[1:]]
        scripts += [element.inner for element in xml_tags.elements(text, [_BLOCK])]
        return [ToolCall("bash", {"command": scripts[0]})] if len(scripts) == 1 else []  # it refuses several

    def _finishes(self, call: ToolCall) -> bool:
        commands = simple_commands(call.script or "")
        return any(c.words[:1] in (["echo"], ["printf"]) and _SUBMIT in c.words[-1] and not c.outputs for c in commands)

    def _needs_call(self, turn: Turn) -> bool:
        return True

    def _words(self, turn: Turn, index: int) -> str:
        """After the first, the user's messages are output and complaints about format, in words that a config sets."""
        words = super()._words(turn, index)
        if index < 2:
            return words.removeprefix("Please solve this issue: ").partition("\n\nYou can execute bash commands")[0]
        return words.removeprefix(_NEW_TASK) if words.startswith(_NEW_TASK) else ""
