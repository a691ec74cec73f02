"""The files as the edits so far have left them. Nothing here touches a disk."""

import os
import posixpath
from collections.abc import Mapping
from functools import cached_property

from pathspec import GitIgnoreSpec

from passgate.checks import Unverifiable
from passgate.verify.edits.files import DoesNotApply, Files

Changes = Mapping[str, bytes | None]

MAX_REPLY_CHARS = 2_000_000
MAX_FILE_BYTES = 10_000_000
MAX_PATH_CHARS = 1_000
MAX_STEPS = 5_000_000
"""A step is about the work of comparing one line."""
BOM = "\ufeff"


def workspace_path(name: str) -> str:
    """The workspace's path for a name in a reply."""
    if (
        len(name) > MAX_PATH_CHARS
        or not name.isprintable()
        or any(len(part.encode()) > 255 for part in name.split("/"))
    ):
        raise DoesNotApply(f"{name[:80]!r} cannot be the name of a file.")
    path = posixpath.normpath(name)
    parts = path.split("/")
    if parts[0] in ("", "..", "~") or ".git" in parts or "\\" in path or path[1:3] == ":/":
        raise Unverifiable(f"the reply edits {name}, which is not a path in the workspace", code="unsupported_edit")
    return path


class Draft:
    """Text has `\\n` for line ends and no byte order mark. Each file gets its own back at the end."""

    def __init__(self, files: Files) -> None:
        self.files = files
        self._originals: dict[str, bytes | None] = {}
        self._written: dict[str, str | None] = {}
        self._sources: dict[str, str] = {}
        self._new_folders: set[str] = set()
        self._ignores: dict[str, GitIgnoreSpec] = {}
        self._steps = 0

    def count_steps(self, steps: int) -> None:
        self._steps += steps
        if self._steps > MAX_STEPS:
            raise Unverifiable("the reply's edits are too many, or their files too large, to apply", code="too_large")

    def exists(self, path: str) -> bool:
        return (self._written[path] if path in self._written else self._original(path)) is not None

    def read(self, path: str) -> str | None:
        text = self._written[path] if path in self._written else self._decoded(path)
        self.count_steps(_steps_for(text or ""))
        return text

    def write(self, path: str, text: str | None) -> None:
        """None deletes the file."""
        self.count_steps(_steps_for(text or ""))
        if text is not None and not self.exists(path):
            folders = parent_folders(path)
            self.count_steps(20 * len(folders))
            if path in self._folders or path in self._new_folders or path == ".":
                raise DoesNotApply(f"{path} is a folder, not a file.")
            if clash := next(filter(self.exists, folders), None):
                raise DoesNotApply(f"{path} cannot be made, since {clash} is a file.")
            self._new_folders.update(folders)
        self._written[path] = text

    def move(self, source: str, target: str, text: str) -> None:
        self.write(source, None)
        self.write(target, text)
        self._sources[target] = self._sources.get(source, source)

    def changes(self) -> Changes:
        try:
            new = {
                path: None if text is None else self.encode(text, self._original(self._sources.get(path, path)) or b"")
                for path, text in self._written.items()
            }
        except UnicodeEncodeError:
            raise DoesNotApply("The reply holds a character that cannot be written as UTF-8.") from None
        return {path: data for path, data in new.items() if data != self._original(path)}

    def decode(self, data: bytes) -> str:
        return data.decode("utf-8-sig").replace("\r\n", "\n")

    def encode(self, text: str, original: bytes) -> bytes:
        if 2 * original.count(b"\r\n") > original.count(b"\n"):
            text = text.replace("\n", "\r\n")
        return (BOM + text.removeprefix(BOM) if original.startswith(BOM.encode()) else text).encode()

    def _original(self, path: str) -> bytes | None:
        if path not in self._originals:
            self._originals[path] = self.files.read(path)
        return self._originals[path]

    def _decoded(self, path: str) -> str | None:
        data = self._original(path)
        if data is None:
            if self._is_ignored(path):  # it may be there all the same, and aider skips edits to it
                raise Unverifiable(f"git ignores {path}, so an edit to it cannot be tested", code="unsupported_edit")
            return None
        if len(data) > MAX_FILE_BYTES:
            raise Unverifiable(f"{path} is over {MAX_FILE_BYTES:,} bytes, too large to edit", code="too_large")
        try:
            return self.decode(data)
        except UnicodeDecodeError:
            raise Unverifiable(f"{path} is not UTF-8 text", code="unsupported_edit") from None

    def _is_ignored(self, path: str) -> bool:
        ignored = False
        for folder in ["", *(f"{folder}/" for folder in parent_folders(path))]:
            if folder not in self._ignores:
                rules = self.files.read(f"{folder}.gitignore") or b""
                try:
                    self._ignores[folder] = GitIgnoreSpec.from_lines(os.fsdecode(rules).splitlines())
                except ValueError:
                    raise Unverifiable(
                        f"{folder}.gitignore has a pattern that cannot be read", code="unsupported_edit"
                    ) from None
            self.count_steps(50 + 5 * len(self._ignores[folder]))
            match = self._ignores[folder].check_file(path.removeprefix(folder)).include
            ignored = ignored if match is None else match
        return ignored

    @cached_property
    def _folders(self) -> set[str]:
        parents = {posixpath.dirname(path) for path in self.files.paths}
        return parents.union(*map(parent_folders, parents))


def parent_folders(path: str) -> list[str]:
    return [path[:i] for i, character in enumerate(path) if character == "/"]


def _steps_for(text: str) -> int:
    return 50 + text.count("\n") + len(text) // 50
