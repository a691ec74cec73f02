"""Qwen Code: it names no session, and its sub-agents and its memory's upkeep carry the edit tools."""

from passgate.verify.turns.agent import Agent
from passgate.verify.turns.turn import Turn, last_said, sent_by, text_of, texts_of

_MAIN = "You are Qwen Code"
_CONTEXT = "This is the Qwen Code. We are setting up the context"
_SUB_AGENT = "\n - You operate in non-interactive mode: do not ask the user questions"
_ERRANDS = (
    "You are now acting as the managed memory extraction subagent",
    "You are performing a managed memory dream",
    "You are selecting memories",
    "You are reviewing this conversation to extract reusable skills",
    "You are a forked worker process",
)
_ASKED_ASIDE = ("[SUGGESTION MODE:", "Analyze *only* the content and structure of your immediately preceding")
_PLANNING = "<system-reminder>\nPlan mode is active"
_FORKED = "You are a forked worker process. You are NOT the main agent."


class Qwen(Agent):
    wrappers = (*Agent.wrappers, "task-notification")
    injected = (_CONTEXT, "Output token limit hit.")

    def recognises(self, turn: Turn) -> bool:
        return sent_by(turn, "qwencode/") or turn.system.startswith(_MAIN)

    def folder(self, turn: Turn) -> str | None:
        context = next((text for text in map(text_of, turn.messages[:3]) if text.startswith(_CONTEXT)), "")
        return context.partition("working in the directory: ")[2].partition("\n")[0].strip() or None

    def is_side_request(self, turn: Turn) -> bool:
        said = (text_of(message)[:200] for message in turn.messages if message.get("role") == "user")
        return (
            not (turn.tools or turn.system.startswith(_MAIN))
            or "respond_in_schema" in turn.tools
            or turn.system.startswith(_ERRANDS)
            or _SUB_AGENT in turn.system
            or any(text.startswith(_ASKED_ASIDE) for text in last_said(turn))
            or any(_FORKED in text for text in said)
        )

    def edits_in_text(self, turn: Turn) -> bool:
        return False

    def _may_not_edit(self, turn: Turn) -> bool:
        plans = False
        for message in turn.messages:
            if message.get("role") == "user":
                plans = any(text.startswith(_PLANNING) for text in texts_of(message))
            elif message.get("role") == "tool" and text_of(message).startswith("User has approved your plan"):
                plans = False
        return plans or super()._may_not_edit(turn)

    def _words(self, turn: Turn, index: int) -> str:
        words = super()._words(turn, index)
        return "" if "</state_snapshot>" in words else words
