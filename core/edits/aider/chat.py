"""What aider has told the model, and how it reads and writes files."""

import os
from collections.abc import Mapping
from dataclasses import dataclass, field

from pathspec import GitIgnoreSpec

from passgate.checks import Unverifiable
from passgate.edits.draft import Draft, folders_of
from passgate.edits.files import Files

BACKTICKS = "```"


@dataclass(frozen=True, kw_only=True)
class Chat:
    edit_format: str
    fence: tuple[str, str] = (BACKTICKS, BACKTICKS)
    editable: Mapping[str, str] = field(default_factory=dict)
    """The text of each file in the chat, by its path from aider's git root."""
    read_only: Mapping[str, str] = field(default_factory=dict)


def as_aider_reads(data: bytes) -> str:
    return data.decode().replace("\r\n", "\n").replace("\r", "\n")


class AiderDraft(Draft):
    """To aider a byte order mark is text, and every file that it writes gets the platform's line ends."""

    def __init__(self, files: Files, chat: Chat) -> None:
        super().__init__(files)
        self.in_chat = set(chat.editable)
        self._ignores: dict[str, GitIgnoreSpec] = {}

    def admit(self, path: str) -> None:
        """aider asks before it edits a file outside the chat. This takes the answer to be yes."""
        if not self.exists(path):
            if self._is_ignored(path):
                raise Unverifiable(f"git ignores {path}, so aider may skip the edit to it")
            self.write(path, "")
        self.in_chat.add(path)

    def decode(self, data: bytes) -> str:
        return as_aider_reads(data)

    def encode(self, text: str, original: bytes) -> bytes:
        return text.replace("\n", os.linesep).encode()

    def _is_ignored(self, path: str) -> bool:
        ignored = False
        for folder in ["", *(f"{folder}/" for folder in folders_of(path))]:
            if folder not in self._ignores:
                rules = self.files.read(f"{folder}.gitignore") or b""
                try:
                    self._ignores[folder] = GitIgnoreSpec.from_lines(os.fsdecode(rules).splitlines())
                except ValueError:
                    raise Unverifiable(f"{folder}.gitignore has a pattern that cannot be read") from None
            self.spend(50 + 5 * len(self._ignores[folder]))
            verdict = self._ignores[folder].check_file(path.removeprefix(folder)).include
            ignored = ignored if verdict is None else verdict
        return ignored
