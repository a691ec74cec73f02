"""opencode: sub-agents have sessions of their own, and plan mode is a reminder after the user's words."""

from passgate.verify.turns.agent import Agent
from passgate.verify.turns.turn import Turn, last_said, sent_by, text_of

_PLANNING = ("# Plan Mode - System Reminder", "Plan mode is active")
_BEFORE_SUMMARY = "What did we do so far?"


class Opencode(Agent):
    injected = (
        "Continue if you have next steps",
        "Attached media from tool result",
        "Summarize the task tool output above",
        "The following tool was executed by the user",
        "The previous request exceeded the provider's size limit",
        "Called the Read tool with the following input",
    )

    def recognises(self, turn: Turn) -> bool:
        return sent_by(turn, "opencode/") or turn.system.startswith("You are opencode")

    def is_side_request(self, turn: Turn) -> bool:
        return "x-parent-session-id" in turn.headers or not (turn.tools or self.folder(turn))

    def edits_in_text(self, turn: Turn) -> bool:
        return False

    def _may_not_edit(self, turn: Turn) -> bool:
        reminders = [text for text in last_said(turn) if "<system-reminder>" in text]
        is_out_of_steps = any("MAXIMUM STEPS REACHED" in text_of(message)[:40] for message in turn.messages[-1:])
        plans = any(marker in text for text in reminders for marker in _PLANNING)
        return plans or is_out_of_steps or super()._may_not_edit(turn)

    def _words(self, turn: Turn, index: int) -> str:
        words = super()._words(turn, index)
        return "" if words == _BEFORE_SUMMARY and index < 3 else words
