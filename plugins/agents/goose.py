"""goose: a note of the time and the folder moves along the conversation, in the user's name."""

from passgate.policy import Message
from passgate.verify.turns import xml_tags
from passgate.verify.turns.agent import Agent
from passgate.verify.turns.turn import Turn, text_of

_MAIN = "You are a general-purpose AI agent called goose"
_OWN = (
    "You are a specialized subagent within the goose AI framework",
    "## Task Context\n- An llm context limit",
    "Reply with only a description in four words or less",
    "Generate a short title (four words or less)",
)


class Goose(Agent):
    wrappers = ("info-msg", "turn-context")

    def recognises(self, turn: Turn) -> bool:
        return turn.system.startswith((_MAIN, *_OWN))

    def folder(self, turn: Turn) -> str | None:
        said = (text_of(message) for message in reversed(turn.messages) if message.get("role") == "user")
        note = next((element.inner for text in said for element in xml_tags.elements(text, self.wrappers)), "")
        named = next(xml_tags.elements(note, ["working-directory"]), None)
        return named.inner.strip() if named else self._folder_in(note) or super().folder(turn)

    def is_side_request(self, turn: Turn) -> bool:
        return turn.system.startswith(_OWN)

    def edits_in_text(self, turn: Turn) -> bool:
        return False

    def _marks_compaction(self, message: Message) -> bool:
        """The summary is the user's message before this one."""
        return message.get("role") == "assistant" and text_of(message).startswith("Your context was compacted")
