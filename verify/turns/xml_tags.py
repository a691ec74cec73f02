"""Elements such as <task>…</task> in text that is not XML. Each function reads its text once."""

import re
from collections.abc import Collection, Iterator
from typing import NamedTuple

_OPENING = re.compile(r"<([\w-]{1,64})(?: [^<>\n]{0,200})?>")


class Element(NamedTuple):
    name: str
    inner: str
    start: int
    end: int


def find_elements(text: str, names: Collection[str]) -> Iterator[Element]:
    """The outermost elements that have these names. A tag that is never closed is only text."""
    unclosed: set[str] = set()
    position = 0
    while opening := _OPENING.search(text, position):
        name, position = opening[1], opening.end()
        if name not in names or name in unclosed:
            continue
        closing = text.find(f"</{name}>", position)
        if closing < 0:
            unclosed.add(name)
            continue
        position = closing + len(name) + 3
        yield Element(name, text[opening.end() : closing], opening.start(), position)


def remove_elements(text: str, names: Collection[str]) -> str:
    kept, position = [], 0
    for element in find_elements(text, names):
        kept.append(text[position : element.start])
        position = element.end
    return "".join([*kept, text[position:]]).strip()
