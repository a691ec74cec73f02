"""Claude Code: it says much in the user's name, and may end a turn while its sub-agents are still editing."""

import re

from passgate.policy import Message
from passgate.verify.turns.agent import Agent
from passgate.verify.turns.turn import Ending, Turn, last_said, sent_by, text_of, texts_of

_INTERRUPTED = "[Request interrupted by user"
# These carry the main conversation, and its tools.
_ASKED_ASIDE = (
    "CRITICAL: Respond with TEXT ONLY",
    "Your task is to create a detailed summary of",
    "[SUGGESTION MODE:",
    "<system-reminder>This is a side question from the user",
    "The user stepped away and is coming back",
    "You are now acting as the memory extraction subagent",
)
_PLAN_MODE = re.compile(r"Plan mode (?:is|still) active|(## Exited Plan Mode|has approved your plan)")
_LAUNCHED = re.compile(r"Async agent launched successfully[^\n]*+\nagentId: (\w+)")
_NOTIFIED = re.compile(r"<task-id>(\w+)</task-id>")


class ClaudeCode(Agent):
    wrappers = (
        *Agent.wrappers,
        *("task-notification", "ide_opened_file", "ide_selection", "command-message", "user-prompt-submit-hook"),
        *("local-command-caveat", "local-command-stdout", "local-command-stderr"),
        *("bash-input", "bash-stdout", "bash-stderr"),
    )
    injected = (
        _INTERRUPTED,
        "This session is being continued from a previous conversation",
        "Continue from where you left off",
        "Base directory for this skill:",
        "Stop hook feedback",
        "Output token limit hit",
        "[Your previous response had no visible output",
        "<command-name>/compact<",
    )

    def recognises(self, turn: Turn) -> bool:
        return sent_by(turn, "claude-cli/")

    def folder(self, turn: Turn) -> str | None:
        return self._folder_in(turn.system) or next(filter(None, map(self._folder_in, _reminders(turn))), None)

    def is_side_request(self, turn: Turn) -> bool:
        return (
            "x-claude-code-agent-id" in turn.headers
            or "cc_is_subagent=true" in turn.system[:300]
            or any(text.startswith(_ASKED_ASIDE) for text in last_said(turn))
            or not (turn.tools or self.folder(turn))
        )

    def ending(self, turn: Turn, reply: Message) -> Ending:
        ending = super().ending(turn, reply)
        return "working" if ending == "done" and self._awaits_sub_agent(turn) else ending

    def edits_in_text(self, turn: Turn) -> bool:
        return False

    def _awaits_sub_agent(self, turn: Turn) -> bool:
        prompts = self.prompts(turn)
        texts = [text_of(message) for message in turn.messages[prompts[-1].index if prompts else 0 :]]
        launched = {found[1] for text in texts if (found := _LAUNCHED.match(text))}
        return bool(launched - {name for text in texts for name in _NOTIFIED.findall(text)})

    def _may_not_edit(self, turn: Turn) -> bool:
        plans = False
        for message in turn.messages[1:]:
            for text in texts_of(message):
                is_notice = message.get("role") == "system" or text.startswith(("<system-reminder>", "User has"))
                for found in _PLAN_MODE.finditer(text if is_notice else ""):
                    plans = not found[1]
        return plans or super()._may_not_edit(turn)

    def _words(self, turn: Turn, index: int) -> str:
        """The user's own words follow a tool's result only after an interruption."""
        after_tool = index > 0 and turn.messages[index - 1].get("role") == "tool"
        if after_tool and _INTERRUPTED not in text_of(turn.messages[index]):
            return ""
        return super()._words(turn, index)


def _reminders(turn: Turn) -> list[str]:
    said = (text for message in turn.messages if message.get("role") == "user" for text in texts_of(message))
    return [text for text in said if text.startswith("<system-reminder>\n# Environment")]
