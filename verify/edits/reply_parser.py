"""Finding the edits in a reply to a client that we do not know. Only code that names its file is an edit."""

import re
from collections.abc import Iterator, Sequence

from passgate.checks import Unverifiable
from passgate.verify.edits.search_replace import Block, opens_block, read_block
from passgate.verify.edits.unified_diff import Diff, opens_diff, read_diff, read_hunks, split_lines
from passgate.verify.edits.whole_files import Listing, Names

Edit = Block | Diff | Listing

_FENCE = re.compile(r"( *+)(`{3,}+(?![^`]*+`)|~{3,}+)(.*)")
_DIFFS = ("diff", "patch", "udiff")
_TERMINALS = ("bash", "sh", "shell", "zsh", "console", "output")


class Reader:
    def __init__(self, reply: str, names: Names) -> None:
        self._lines = split_lines(reply.replace("\r\n", "\n"))
        self._names = names
        self._block_name: str | None = None
        self._among_blocks = False

    def edits(self) -> Iterator[Edit]:
        lines, index = self._lines, 0
        while index < len(lines):
            edit: Edit | None = None
            if opens_block(lines[index]):
                edit, index = self._block(index)
            elif opens_diff(lines, index):
                edit, index = read_diff(lines, index, fenced=False)
            elif (fence := _FENCE.match(lines[index])) and not self._fences_block(index):
                body, end, is_plain = self._body(index, fence)
                yield from self._fenced(self._name(index, fence[3]), fence[3], body, is_plain)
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

    def _block(self, index: int) -> tuple[Block | None, int]:
        for line in reversed(self._lines[max(0, index - 4) : index]):
            fence = _FENCE.match(line)
            name = self._names.in_info(fence[3]) if fence else self._names.on(line)
            self._block_name = name or self._block_name
            if name or not (fence or line.isspace()):
                break
        if self._block_name is None:
            raise Unverifiable("a SEARCH/REPLACE block of the reply names no file")
        block, end = read_block(self._lines, index, self._block_name)
        return block, end + 1

    def _body(self, start: int, fence: re.Match[str]) -> tuple[list[str], int, bool]:
        """Its lines, where it ends, and whether every reader would agree on that."""
        body: list[str] = []
        is_plain, margin = True, len(fence[1])
        for index in range(start + 1, len(self._lines)):
            line = self._lines[index]
            inner = _FENCE.match(line)
            is_context = line[0] == " " and not margin and fence[3].startswith(_DIFFS)
            if inner and inner[2].startswith(fence[2]) and len(inner[1]) < margin + 4 and not is_context:
                if not inner[3].strip():
                    return body, index, is_plain
                is_plain = False
            body.append(line[min(margin, len(line) - len(line.lstrip(" "))) :])
        return body, len(self._lines), False

    def _name(self, index: int, info: str) -> str | None:
        above = next((line for line in reversed(self._lines[max(0, index - 2) : index]) if line.strip()), "")
        return self._names.in_info(info) or self._names.on(above)

    def _fenced(self, name: str | None, info: str, body: Sequence[str], is_plain: bool) -> list[Edit]:
        language = "".join(info.lower().split()[:1])
        edits: list[Edit] = []
        start = next((index for index in range(len(body)) if opens_diff(body, index)), None)
        if start is not None and (language in _DIFFS or (start == 0 and not (name or "").endswith(_DIFFS))):
            while start < len(body):
                diff, start = read_diff(body, start, fenced=True)
                edits.append(diff)
        elif name and language in _DIFFS:
            edits.append(Diff(name, name, read_hunks(body, 0, fenced=True)[0]))
        elif any(map(opens_block, body)):
            raise Unverifiable("the reply has a SEARCH/REPLACE block among other lines of code")
        elif name and (language not in _TERMINALS or name.endswith("sh") or "." not in name):
            edits.append(Listing(name, "".join(body)))
        if edits and not is_plain:
            raise Unverifiable("where a fenced edit of the reply ends cannot be told")
        return edits
