"""What aider has told the model, and how it reads and writes files."""

import os
from collections.abc import Mapping
from dataclasses import dataclass, field

from passgate.verify.edits.draft import Draft
from passgate.verify.edits.files import Files

BACKTICKS = "```"


@dataclass(frozen=True, kw_only=True)
class Chat:
    edit_format: str
    fence: tuple[str, str] = (BACKTICKS, BACKTICKS)
    editable: Mapping[str, str] = field(default_factory=dict)
    """The text of each file in the chat, by its path from aider's git root."""
    read_only: Mapping[str, str] = field(default_factory=dict)


def decode_as_aider(data: bytes) -> str:
    return data.decode().replace("\r\n", "\n").replace("\r", "\n")


class AiderDraft(Draft):
    """To aider a byte order mark is text, and every file that it writes gets the platform's line ends."""

    def __init__(self, files: Files, chat: Chat) -> None:
        super().__init__(files)
        self.in_chat = set(chat.editable)

    def add_to_chat(self, path: str) -> None:
        """aider asks before it edits a file outside the chat. This takes the answer to be yes."""
        if self.read(path) is None:
            self.write(path, "")
        self.in_chat.add(path)

    def decode(self, data: bytes) -> str:
        return decode_as_aider(data)

    def encode(self, text: str, original: bytes) -> bytes:
        return text.replace("\n", os.linesep).encode()
