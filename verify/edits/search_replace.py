"""SEARCH/REPLACE blocks."""

import re
from collections.abc import Sequence
from dataclasses import dataclass

from passgate.verify.edits.files import DoesNotApply

_SEARCH = re.compile(r"<{5,9} SEARCH>?")
_DIVIDER = re.compile(r"={5,9}")
_END = re.compile(r">{5,9} REPLACE|={5,9}")


@dataclass(frozen=True)
class SearchReplace:
    name: str
    search: str
    replace: str


def opens_block(line: str) -> bool:
    return bool(_SEARCH.fullmatch(line.strip()))


def is_divider(line: str) -> bool:
    return bool(_DIVIDER.fullmatch(line.strip()))


def read_block(lines: Sequence[str], start: int, name: str) -> tuple[SearchReplace, int]:
    """The block that opens at `start`, and the index of its last line."""
    divider = _find_marker(_DIVIDER, lines, start, f"A SEARCH block for {name} has no `=======` line.")
    end = _find_marker(_END, lines, divider, f"A SEARCH block for {name} has no `>>>>>>> REPLACE` line.")
    return SearchReplace(name, "".join(lines[start + 1 : divider]), "".join(lines[divider + 1 : end])), end


def _find_marker(marker: re.Pattern[str], lines: Sequence[str], after: int, problem: str) -> int:
    for index in range(after + 1, len(lines)):
        if marker.fullmatch(lines[index].strip()):
            return index
    raise DoesNotApply(f"{problem} No file was changed. Send all of the edits again.")
