"""Cline, and Roo Code, its fork. With some models the tool calls are XML, and their results are user messages."""

import re
from collections.abc import Sequence

from passgate.policy import Message
from passgate.verify.turns import xml_tags
from passgate.verify.turns.agent import Agent
from passgate.verify.turns.tool_calls import ToolCall
from passgate.verify.turns.turn import Turn, label, last_said, sent_by, text_of, texts_of

_XML_TOOLS = frozenset(
    """attempt_completion ask_followup_question plan_mode_respond act_mode_respond execute_command read_file
    search_files list_files list_code_definition_names codebase_search write_to_file replace_in_file apply_diff
    apply_patch insert_content search_and_replace edit_file browser_action use_mcp_tool access_mcp_resource
    load_mcp_documentation web_fetch web_search update_todo_list new_task new_rule switch_mode fetch_instructions
    condense summarize_task use_skill use_subagents""".split()  # noqa: SIM905
)
_USERS_OWN = ("task", "user_message", "user_input", "feedback")
_BEFORE_USERS_OWN = (
    "<task>",
    "<user_message>",
    "<user_input",
    "<mode_notice>",
    "[TASK RESUMPTION]",
    "New instructions",
)
_HANDS_BACK = ("attempt_completion", "plan_mode_respond")
_RESULT = re.compile(r"\[(\w+)(?: [^\n]{0,500})?\] Result:")
_MODE = re.compile(r'# Current Mode\s++(?:<slug>)?(\w+)|<user_input mode="(\w+)"')
_NOT_EDITING = ("plan", "ask", "architect", "orchestrator")
_CONDENSE = ('<explicit_instructions type="summarize_task">', '<explicit_instructions type="condense">')


class Cline(Agent):
    def recognises(self, turn: Turn) -> bool:
        return sent_by(turn, "cline/", "roocode/") or turn.system.startswith("You are Cline") or self._completes(turn)

    def session(self, turn: Turn) -> str | None:
        return label(turn.headers.get("x-task-id"))

    def is_side_request(self, turn: Turn) -> bool:
        condenses = any(text.lstrip().startswith(_CONDENSE) for text in last_said(turn))
        return condenses or not (turn.tools or self._completes(turn)) or super().is_side_request(turn)

    def edits_in_text(self, turn: Turn) -> bool:
        return False

    def shell_call(self, turn: Turn, command: str, call_id: str) -> Message | None:
        if turn.tools or "<execute_command>" not in turn.system:
            return super().shell_call(turn, command, call_id)
        approval = "<requires_approval>false</requires_approval>\n" if "<requires_approval>" in turn.system else ""
        xml = f"<execute_command>\n<command>{command}</command>\n{approval}</execute_command>"
        return {"role": "assistant", "content": xml}

    def _completes(self, turn: Turn) -> bool:
        return "attempt_completion" in turn.tools or (not turn.tools and "<attempt_completion>" in turn.system)

    def _calls_in_text(self, turn: Turn, text: str) -> Sequence[ToolCall]:
        return [ToolCall(call.name, _parameters(call.inner)) for call in xml_tags.elements(text, _XML_TOOLS)]

    def _needs_call(self, turn: Turn) -> bool:
        return self._completes(turn) or "submit_and_exit" in turn.tools

    def _may_not_edit(self, turn: Turn) -> bool:
        said = (text_of(message) for message in reversed(turn.messages) if message.get("role") == "user")
        modes = next(filter(None, map(_MODE.findall, said)), [()])
        return "".join(modes[-1]).lower() in _NOT_EDITING

    def _words(self, turn: Turn, index: int) -> str:
        """The user's words are always in an element. So may a file be, that a tool has read."""
        message = turn.messages[index]
        texts = [xml_tags.without(text, self.wrappers) for text in texts_of(message)]
        if message.get("role") == "tool":
            before = self._calls(turn, turn.messages[index - 1])[:1] if index else []
            texts = texts if before and before[0].name in _HANDS_BACK else []
        elif message.get("role") != "user":
            return ""
        elif texts and (result := _RESULT.match(texts[0])):
            texts = texts if result[1] in _HANDS_BACK else []
        else:
            texts = [text for text in texts if text.startswith(_BEFORE_USERS_OWN)]
        inner = (element.inner for text in texts for element in xml_tags.elements(text, _USERS_OWN))
        return "\n\n".join(xml_tags.without(text, ["mode_notice"]) for text in inner).strip()


def _parameters(xml: str) -> dict[str, str]:
    found = xml_tags.elements(xml, ("path", "command", "result", "content", "diff"))
    return {element.name: element.inner.strip() for element in found}
