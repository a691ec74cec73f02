"""Continue: an editor that waits on apply, edit and autocomplete, and whose chat leaves the files to the user."""

import re
from collections.abc import Sequence

from passgate.verify.turns.agent import Agent
from passgate.verify.turns.tool_calls import ToolCall
from passgate.verify.turns.turn import Turn, as_dict, has_user_agent, last_user_texts

_MODE = re.compile(r"<important_rules>\s++You are in (?:chat|plan|agent) mode|You are an agent in the Continue CLI")
_READ_ONLY_MODES = ("You are in chat mode", "You are in plan mode", '<context name="planMode">')
_NEXT_EDIT_PROMPTS = (
    "You are Instinct, an intelligent next-edit predictor",
    "You are Mercury, created by Inception Labs",
)
_EDITOR_OPENINGS = (
    "You are a HOLE FILLER.",
    "The user has requested a section of code in a file to be rewritten.",
    "Given the following... please reply with a title",
)
# These come after the file's text.
_EDITOR_INSTRUCTIONS = (
    "\nApply the SUGGESTED EDIT to the ORIGINAL CODE.",
    "\nAbove is a code block containing the original version of a file (ORIGINAL CODE)",
    "\nAbove is the file of code that the user is currently editing in.",
    "\nPlease rewrite the above file to address the following request:",
    "\nPlease rewrite the entire code block above",
)
_TOOLS_IN_PROMPT = "<tool_use_instructions>"


class Continue(Agent):
    injected = ("Tool output for ", "Previous conversation summary:")

    def recognises(self, turn: Turn) -> bool:
        return has_user_agent(turn, "continue/") or _has_mode(turn) or _is_editor_request(turn)

    def is_side_request(self, turn: Turn) -> bool:
        return (_is_editor_request(turn) and not _has_mode(turn)) or super().is_side_request(turn)

    def edits_in_text(self, turn: Turn) -> bool:
        return False  # a chat's snippets are abridged, and another model merges those that the user picks

    def calls_in_text(self, turn: Turn, text: str) -> Sequence[ToolCall]:
        blocks = re.split(r"(?im)^TOOL_NAME:", text)[1:] if _TOOLS_IN_PROMPT in turn.system else []
        return [ToolCall(block.partition("\n")[0].strip(), _arguments(block)) for block in blocks]

    def is_read_only(self, turn: Turn) -> bool:
        return any(marker in turn.system for marker in _READ_ONLY_MODES)


def _has_mode(turn: Turn) -> bool:
    return ("<important_rules>" in turn.system or "Continue CLI" in turn.system) and bool(_MODE.search(turn.system))


def _is_editor_request(turn: Turn) -> bool:
    if turn.tools:
        return False
    text = "\n\n".join(last_user_texts(turn)).lstrip()
    return (
        turn.system.startswith(_NEXT_EDIT_PROMPTS)
        or text.startswith(_EDITOR_OPENINGS)
        or any(s in text for s in _EDITOR_INSTRUCTIONS)
    )


def _arguments(block: str) -> dict[str, object]:
    """A value is plain text as the model writes it, and JSON as Continue sends it back."""
    given = (argument.partition("\nEND_ARG")[0].partition("\n") for argument in block.split("BEGIN_ARG:")[1:])
    return {name.strip(): as_dict(f'{{"value": {value}}}').get("value", value) for name, _, value in given}
