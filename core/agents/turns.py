"""What an agent plugin is shown, and what it answers with. Every API comes in the form of Chat Completions."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal

from passgate.edits import DoesNotApply as DoesNotApply
from passgate.edits import Files as Files
from passgate.tasks import Message

Ending = Literal["working", "question", "done"]


@dataclass(frozen=True, kw_only=True)
class Turn:
    """One request of an agent."""

    messages: Sequence[Message]
    params: Mapping[str, Any] = field(default_factory=dict)
    """The request's other fields, such as `tools`."""
    headers: Mapping[str, str] = field(default_factory=dict)
    """Names in lower case."""


@dataclass(frozen=True)
class Prompt:
    """A message in which the user asked for something."""

    index: int
    text: str
    """The user's own words, without what the agent wrapped them in."""


def text_of(message: Message) -> str:
    content = message.get("content")
    if isinstance(content, list):
        texts = (part.get("text") for part in content if isinstance(part, Mapping))
        return "\n\n".join(text for text in texts if isinstance(text, str))
    return content if isinstance(content, str) else ""
