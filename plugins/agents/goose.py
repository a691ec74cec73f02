"""goose: a note of the time and the folder moves along the conversation, in the user's name."""

from passgate.policy import Message
from passgate.verify.turns import xml_tags
from passgate.verify.turns.agent import Agent
from passgate.verify.turns.turn import Turn, find_folder, text_of

_MAIN_PROMPT = "You are a general-purpose AI agent called goose"
_SIDE_PROMPTS = (
    "You are a specialized subagent within the goose AI framework",
    "## Task Context\n- An llm context limit",
    "Reply with only a description in four words or less",
    "Generate a short title (four words or less)",
)


class Goose(Agent):
    wrappers = ("info-msg", "turn-context")

    def recognises(self, turn: Turn) -> bool:
        return turn.system.startswith((_MAIN_PROMPT, *_SIDE_PROMPTS))

    def folder(self, turn: Turn) -> str | None:
        texts = (text_of(message) for message in reversed(turn.messages) if message.get("role") == "user")
        note = next((element.inner for text in texts for element in xml_tags.find_elements(text, self.wrappers)), "")
        named = next(xml_tags.find_elements(note, ["working-directory"]), None)
        return named.inner.strip() if named else find_folder(note, turn.system)

    def is_side_request(self, turn: Turn) -> bool:
        return turn.system.startswith(_SIDE_PROMPTS)

    def edits_in_text(self, turn: Turn) -> bool:
        return False

    def marks_compaction(self, message: Message) -> bool:
        """The summary is the user's message before this one."""
        return message.get("role") == "assistant" and text_of(message).startswith("Your context was compacted")
