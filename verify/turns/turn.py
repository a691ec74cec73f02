"""What an agent plugin is shown, and what it answers with. Every API comes in the form of Chat Completions."""

import json
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, Literal

from passgate.frozen_json import memoized
from passgate.policy import Message
from passgate.verify.edits import DoesNotApply as DoesNotApply
from passgate.verify.edits import Files as Files
from passgate.verify.turns import xml_tags

Ending = Literal["working", "question", "done", "done_with_edits"]

_FOLDER = re.compile(
    r"(?:orking [Dd]irectory(?: is)?:|orkspace Directory:|<cwd>) {0,4}`?((?:/|[A-Za-z]:[\\/])[^\n<`]*+)"
)
_MAPPINGS = dict, Mapping  # asking for dict first is several times quicker
_FULL_STOP = re.compile(r"(?<=\w)\.$")


@dataclass(frozen=True, kw_only=True)
class Turn:
    """One request of an agent."""

    messages: Sequence[Message]
    params: Mapping[str, Any] = field(default_factory=dict)
    """The request's other fields, such as `tools`."""
    headers: Mapping[str, str] = field(default_factory=dict)
    """Names in lower case."""

    @cached_property
    def system(self) -> str:
        """The text of every system and developer message."""
        return "\n\n".join(text_of(m) for m in self.messages if m.get("role") in ("system", "developer")).strip()

    @cached_property
    def tools(self) -> Mapping[str, Mapping[str, Any]]:
        """The functions on offer, by name: each one's `description` and `parameters`."""
        offered = [*as_dicts(self.params.get("tools")), *as_dicts(self.params.get("functions"))]
        declared = (as_dict(tool.get("function") or tool.get("custom") or tool) for tool in offered)
        return {tool["name"]: tool for tool in declared if isinstance(tool.get("name"), str)}


@dataclass(frozen=True)
class Prompt:
    """A message in which the user asked for something."""

    index: int
    text: str
    """The user's own words, without what the agent wrapped them in."""


def text_of(message: Message) -> str:
    return "\n\n".join(texts_of(message))


def texts_of(message: Message) -> list[str]:
    content = message.get("content")
    if isinstance(content, str):
        return [content]
    return [part["text"] for part in as_dicts(content) if isinstance(part.get("text"), str)]


@memoized
def unwrapped_texts(message: Message, wrappers: Sequence[str]) -> Sequence[str]:
    """Without the elements of these names."""
    return tuple(xml_tags.remove_elements(text, wrappers) for text in texts_of(message))


def last_user_texts(turn: Turn) -> list[str]:
    """The parts of the last message that has the user's role."""
    return next((texts_of(message) for message in reversed(turn.messages) if message.get("role") == "user"), [])


def has_user_agent(turn: Turn, *prefixes: str) -> bool:
    return turn.headers.get("user-agent", "").lower().startswith(prefixes)


def find_folder(*texts: str) -> str | None:
    """The working directory in the first text that names one."""
    found = next(filter(None, map(_FOLDER.search, texts)), None)
    return _FULL_STOP.sub("", found[1].strip()) if found else None


def as_dict(value: object) -> Mapping[str, Any]:
    """An object, or the JSON text of one. Anything else is empty: clients and models send every shape."""
    if isinstance(value, str):
        try:
            value = json.loads(value, strict=False)
        except (ValueError, RecursionError):
            return {}
    return value if isinstance(value, _MAPPINGS) else {}


def as_dicts(value: object) -> list[Mapping[str, Any]]:
    return [item for item in value if isinstance(item, _MAPPINGS)] if isinstance(value, list | tuple) else []


def first_session_id(*values: object) -> str | None:
    """The first that can name a session."""
    return next((value[:256] for value in values if isinstance(value, str) and value), None)
