"""Finding the edits in a reply to a client that we do not know. Only code that names its file is an edit."""

import re
from collections.abc import Iterator, Sequence

from passgate.checks import Unverifiable
from passgate.verify.edits.search_replace import SearchReplace, opens_block, read_block
from passgate.verify.edits.unified_diff import Diff, opens_diff, read_diff, read_hunks, split_lines
from passgate.verify.edits.whole_files import FileNameFinder, WholeFile

Edit = SearchReplace | Diff | WholeFile

_FENCE = re.compile(r"( *+)(`{3,}+(?![^`]*+`)|~{3,}+)(.*)")
_DIFF_LANGUAGES = ("diff", "patch", "udiff")
_SHELL_LANGUAGES = ("bash", "sh", "shell", "zsh", "console", "output")


class ReplyParser:
    def __init__(self, reply: str, names: FileNameFinder) -> None:
        self._lines = split_lines(reply.replace("\r\n", "\n"))
        self._file_names = names
        self._block_name: str | None = None
        self._among_blocks = False

    def edits(self) -> Iterator[Edit]:
        lines, index = self._lines, 0
        while index < len(lines):
            edit: Edit | None = None
            if opens_block(lines[index]):
                edit, index = self._read_block(index)
            elif opens_diff(lines, index):
                edit, index = read_diff(lines, index, fenced=False)
            elif (fence := _FENCE.match(lines[index])) and not self._fences_block(index):
                body, end, is_unambiguous = self._read_fence(index, fence)
                yield from self._edits_in_fence(self._file_name(index, fence[3]), fence[3], body, is_unambiguous)
                index = end + 1
            else:
                index += 1
            if edit:
                yield edit

    def _fences_block(self, index: int) -> bool:
        """Whether the fence opens or closes SEARCH/REPLACE blocks, whose own lines may hold fences."""
        closes = self._among_blocks
        self._among_blocks = any(map(opens_block, self._lines[index + 1 : index + 3]))
        return closes or self._among_blocks

    def _read_block(self, index: int) -> tuple[SearchReplace | None, int]:
        for line in reversed(self._lines[max(0, index - 4) : index]):
            fence = _FENCE.match(line)
            name = self._file_names.in_info(fence[3]) if fence else self._file_names.on_line(line)
            self._block_name = name or self._block_name
            if name or not (fence or line.isspace()):
                break
        if self._block_name is None:
            raise Unverifiable("a SEARCH/REPLACE block of the reply names no file", code="ambiguous_reply")
        block, end = read_block(self._lines, index, self._block_name)
        return block, end + 1

    def _read_fence(self, start: int, fence: re.Match[str]) -> tuple[list[str], int, bool]:
        """Its lines, where it ends, and whether every reader would agree on that."""
        body: list[str] = []
        is_unambiguous, margin = True, len(fence[1])
        for index in range(start + 1, len(self._lines)):
            line = self._lines[index]
            inner = _FENCE.match(line)
            is_context = line[0] == " " and not margin and fence[3].startswith(_DIFF_LANGUAGES)
            if inner and inner[2].startswith(fence[2]) and len(inner[1]) < margin + 4 and not is_context:
                if not inner[3].strip():
                    return body, index, is_unambiguous
                is_unambiguous = False
            body.append(line[min(margin, len(line) - len(line.lstrip(" "))) :])
        return body, len(self._lines), False

    def _file_name(self, index: int, info: str) -> str | None:
        above = next((line for line in reversed(self._lines[max(0, index - 2) : index]) if line.strip()), "")
        return self._file_names.in_info(info) or self._file_names.on_line(above)

    def _edits_in_fence(self, name: str | None, info: str, body: Sequence[str], is_unambiguous: bool) -> list[Edit]:
        language = "".join(info.lower().split()[:1])
        edits: list[Edit] = []
        start = next((index for index in range(len(body)) if opens_diff(body, index)), None)
        if start is not None and (
            language in _DIFF_LANGUAGES or (start == 0 and not (name or "").endswith(_DIFF_LANGUAGES))
        ):
            while start < len(body):
                diff, start = read_diff(body, start, fenced=True)
                edits.append(diff)
        elif name and language in _DIFF_LANGUAGES:
            edits.append(Diff(name, name, read_hunks(body, 0, fenced=True)[0]))
        elif any(map(opens_block, body)):
            raise Unverifiable("the reply has a SEARCH/REPLACE block among other lines of code", code="ambiguous_reply")
        elif name and (language not in _SHELL_LANGUAGES or name.endswith("sh") or "." not in name):
            edits.append(WholeFile(name, "".join(body)))
        if edits and not is_unambiguous:
            raise Unverifiable("where a fenced edit of the reply ends cannot be told", code="ambiguous_reply")
        return edits
