"""Cline, and Roo Code, its fork. With some models the tool calls are XML, and their results are user messages."""

import re
from collections.abc import Sequence

from passgate.policy import Message
from passgate.verify.turns import shell_results, xml_tags
from passgate.verify.turns.agent import Agent
from passgate.verify.turns.shell_results import ShellResult
from passgate.verify.turns.tool_calls import ToolCall
from passgate.verify.turns.turn import Turn, first_session_id, has_user_agent, last_user_texts, text_of, unwrapped_texts

_XML_TOOLS = frozenset(
    """attempt_completion ask_followup_question plan_mode_respond act_mode_respond execute_command read_file
    search_files list_files list_code_definition_names codebase_search write_to_file replace_in_file apply_diff
    apply_patch insert_content search_and_replace edit_file browser_action use_mcp_tool access_mcp_resource
    load_mcp_documentation web_fetch web_search update_todo_list new_task new_rule switch_mode fetch_instructions
    condense summarize_task use_skill use_subagents""".split()  # noqa: SIM905
)
_USER_TAGS = ("task", "user_message", "user_input", "feedback")
_USER_TEXT_PREFIXES = (
    "<task>",
    "<user_message>",
    "<user_input",
    "<mode_notice>",
    "[TASK RESUMPTION]",
    "New instructions",
)
_TURN_ENDING_TOOLS = ("attempt_completion", "plan_mode_respond")
_TOOL_RESULT = re.compile(r"\[(\w+)(?: [^\n]{0,500})?\] Result:")
_MODE = re.compile(r'# Current Mode\s++(?:<slug>)?(\w+)|<user_input mode="(\w+)"')
_READ_ONLY_MODES = ("plan", "ask", "architect", "orchestrator")
_CONDENSE = ('<explicit_instructions type="summarize_task">', '<explicit_instructions type="condense">')
_EXIT_CODE = re.compile(r"Command executed in terminal within (?:.*\n)?.*Exit code: (?P<status>\d{1,3})\nOutput:")


class Cline(Agent):
    def recognises(self, turn: Turn) -> bool:
        return (
            has_user_agent(turn, "cline/", "roocode/")
            or turn.system.startswith("You are Cline")
            or self._has_completion_tool(turn)
        )

    def session(self, turn: Turn) -> str | None:
        return first_session_id(turn.headers.get("x-task-id"))

    def is_side_request(self, turn: Turn) -> bool:
        condenses = any(text.lstrip().startswith(_CONDENSE) for text in last_user_texts(turn))
        return condenses or not (turn.tools or self._has_completion_tool(turn)) or super().is_side_request(turn)

    def edits_in_text(self, turn: Turn) -> bool:
        return False

    def shell_call(self, turn: Turn, command: str, call_id: str) -> Message | None:
        if turn.tools or "<execute_command>" not in turn.system:
            return super().shell_call(turn, command, call_id)
        approval = "<requires_approval>false</requires_approval>\n" if "<requires_approval>" in turn.system else ""
        xml = f"<execute_command>\n<command>{command}</command>\n{approval}</execute_command>"
        return {"role": "assistant", "content": xml}

    def shell_result(self, text: str) -> ShellResult:
        return shell_results.at_start(_EXIT_CODE, text) or super().shell_result(text)

    def _has_completion_tool(self, turn: Turn) -> bool:
        return "attempt_completion" in turn.tools or (not turn.tools and "<attempt_completion>" in turn.system)

    def calls_in_text(self, turn: Turn, text: str) -> Sequence[ToolCall]:
        return [ToolCall(call.name, _parameters(call.inner)) for call in xml_tags.find_elements(text, _XML_TOOLS)]

    def requires_call(self, turn: Turn) -> bool:
        return self._has_completion_tool(turn) or "submit_and_exit" in turn.tools

    def is_read_only(self, turn: Turn) -> bool:
        texts = (text_of(message) for message in reversed(turn.messages) if message.get("role") == "user")
        modes = next(filter(None, map(_MODE.findall, texts)), [()])
        return "".join(modes[-1]).lower() in _READ_ONLY_MODES

    def user_text(self, turn: Turn, index: int) -> str:
        """The user's words are always in an element. So may a file be, that a tool has read."""
        message = turn.messages[index]
        texts = unwrapped_texts(message, self.wrappers)
        if message.get("role") == "tool":
            before = self.calls(turn, turn.messages[index - 1])[:1] if index else []
            texts = texts if before and before[0].name in _TURN_ENDING_TOOLS else []
        elif message.get("role") != "user":
            return ""
        elif texts and (result := _TOOL_RESULT.match(texts[0])):
            texts = texts if result[1] in _TURN_ENDING_TOOLS else []
        else:
            texts = [text for text in texts if text.startswith(_USER_TEXT_PREFIXES)]
        inner = (element.inner for text in texts for element in xml_tags.find_elements(text, _USER_TAGS))
        return "\n\n".join(xml_tags.remove_elements(text, ["mode_notice"]) for text in inner).strip()


def _parameters(xml: str) -> dict[str, str]:
    found = xml_tags.find_elements(xml, ("path", "command", "result", "content", "diff"))
    return {element.name: element.inner.strip() for element in found}
