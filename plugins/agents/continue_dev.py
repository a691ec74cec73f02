"""Continue: an editor that waits on apply, edit and autocomplete, and whose chat leaves the files to the user."""

import re
from collections.abc import Sequence

from passgate.verify.turns.agent import Agent
from passgate.verify.turns.tool_calls import ToolCall
from passgate.verify.turns.turn import Turn, as_dict, last_said, sent_by

_MODE = re.compile(r"<important_rules>\s++You are in (?:chat|plan|agent) mode|You are an agent in the Continue CLI")
_NOT_EDITING = ("You are in chat mode", "You are in plan mode", '<context name="planMode">')
_PREDICTORS = ("You are Instinct, an intelligent next-edit predictor", "You are Mercury, created by Inception Labs")
_OPENINGS = (
    "You are a HOLE FILLER.",
    "The user has requested a section of code in a file to be rewritten.",
    "Given the following... please reply with a title",
)
# These come after the file's text.
_INSTRUCTIONS = (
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
        return sent_by(turn, "continue/") or _has_mode(turn) or _is_the_editors(turn)

    def is_side_request(self, turn: Turn) -> bool:
        return (_is_the_editors(turn) and not _has_mode(turn)) or super().is_side_request(turn)

    def edits_in_text(self, turn: Turn) -> bool:
        return False  # a chat's snippets are abridged, and another model merges those that the user picks

    def _calls_in_text(self, turn: Turn, text: str) -> Sequence[ToolCall]:
        blocks = re.split(r"(?im)^TOOL_NAME:", text)[1:] if _TOOLS_IN_PROMPT in turn.system else []
        return [ToolCall(block.partition("\n")[0].strip(), _arguments(block)) for block in blocks]

    def _may_not_edit(self, turn: Turn) -> bool:
        return any(marker in turn.system for marker in _NOT_EDITING)


def _has_mode(turn: Turn) -> bool:
    return ("<important_rules>" in turn.system or "Continue CLI" in turn.system) and bool(_MODE.search(turn.system))


def _is_the_editors(turn: Turn) -> bool:
    if turn.tools:
        return False
    said = "\n\n".join(last_said(turn)).lstrip()
    return turn.system.startswith(_PREDICTORS) or said.startswith(_OPENINGS) or any(s in said for s in _INSTRUCTIONS)


def _arguments(block: str) -> dict[str, object]:
    """A value is plain text as the model writes it, and JSON as Continue sends it back."""
    given = (argument.partition("\nEND_ARG")[0].partition("\n") for argument in block.split("BEGIN_ARG:")[1:])
    return {name.strip(): as_dict(f'{{"value": {value}}}').get("value", value) for name, _, value in given}
