"""Finding the lines that an edit quotes, with the leniency that models need."""

import difflib
from collections import Counter
from collections.abc import Callable, Iterator, Sequence

from passgate.verify.edits.files import DoesNotApply

Spend = Callable[[int], None]

SHOWN_LINES = 30
SHOWN_WIDTH = 300
SHOWN_MISSES = 3


def ended(text: str) -> str:
    return text + "\n" if text and not text.endswith("\n") else text


def places(lines: Sequence[str], wanted: Sequence[str], spend: Spend) -> Iterator[int]:
    """Each index at which `wanted`, which is not empty, stands in `lines`."""
    spend(len(lines) // 4)
    cost = 1 + len(wanted) // 4 + sum(map(len, wanted)) // 500
    for start, line in enumerate(lines):
        if line == wanted[0]:
            spend(cost)
            if lines[start : start + len(wanted)] == wanted:
                yield start


def replace(text: str, search: str, new: str, spend: Spend, *, may_empty: bool = True) -> str | None:
    """`text` with the first `search` replaced, or None if it is not there.

    Both sides may lack the same indentation, `search` may begin with a stray blank line, and a line of `...` on
    both sides stands for lines that are kept.
    """
    text, search, new = ended(text), ended(search), ended(new)
    lines, wanted, given = (side.splitlines(keepends=True) for side in (text, search, new))
    spend(len(lines) + len(wanted) + len(given))
    stray_blank = len(wanted) > 2 and wanted[0].isspace()
    for quoted in (wanted, wanted[1:]) if stray_blank else (wanted,):
        for way in (_exactly, _indented):
            result = way(lines, quoted, given, spend)
            if result or (may_empty and result is not None):
                return result
    result = _around_dots(text, search, new, spend)
    return result if result or may_empty else None


def _exactly(lines: list[str], wanted: list[str], given: list[str], spend: Spend) -> str | None:
    start = next(places(lines, wanted, spend), None)
    return None if start is None else "".join(lines[:start] + given + lines[start + len(wanted) :])


def _indented(lines: list[str], wanted: list[str], given: list[str], spend: Spend) -> str | None:
    margin = min((len(line) - len(line.lstrip()) for line in wanted + given if not line.isspace()), default=0)
    wanted, given = ([line if line.isspace() else line[margin:] for line in side] for side in (wanted, given))
    for start in places([line.lstrip() for line in lines], [line.lstrip() for line in wanted], spend):
        found = lines[start : start + len(wanted)]
        spend(2 * len(found) + sum(map(len, found)) // 500)
        pairs = zip(found, wanted, strict=True)
        lacking = {real[: len(real) - len(quoted)] for real, quoted in pairs if not real.isspace()}
        if len(lacking) == 1:
            indent = lacking.pop()
            spend(len(indent) * len(given) // 10)
            moved = [line if line.isspace() else indent + line for line in given]
            return "".join(lines[:start] + moved + lines[start + len(wanted) :])
    return None


def _around_dots(text: str, search: str, new: str, spend: Spend) -> str | None:
    (old_parts, old_gaps), (new_parts, new_gaps) = _split_at_dots(search), _split_at_dots(new)
    if not old_gaps or old_gaps != new_gaps:
        return None
    for old_part, new_part in zip(old_parts, new_parts, strict=True):
        spend(1 + len(text) // 50)
        if old_part:
            if text.count(old_part) != 1:
                return None
            text = text.replace(old_part, new_part)
        elif new_part:
            text = text.removesuffix("\n") + "\n" + new_part
    return text


def _split_at_dots(text: str) -> tuple[list[str], list[str]]:
    """The parts, and the gaps between them. Blank lines before a `...` belong to its gap."""
    parts, gaps = [], []
    part_start = gap_start = position = 0
    for line in text.split("\n"):
        position += len(line) + 1
        if line.lstrip() == "...":
            parts.append(text[part_start:gap_start])
            gaps.append(text[gap_start:position])
            part_start = position
        if line.strip():
            gap_start = position
    return [*parts, text[part_start:]], gaps


class Misses:
    """The edits of one reply that did not fit, in words that let a model mend them."""

    def __init__(self) -> None:
        self._told: list[str] = []
        self._count = 0

    def add(self, problem: str, quoted: str = "", text: str | None = None) -> None:
        self._count += 1
        if self._count > SHOWN_MISSES:
            return
        if quoted:
            problem += f"\n{_shown(quoted.splitlines())}"
        if quoted and text and (near := _nearest(text.splitlines(), quoted.splitlines())):
            problem += f"\n{near}"
        self._told.append(problem)

    def not_found(self, edit: str, path: str, quoted: str, text: str | None) -> None:
        if text is None:
            self.add(f"{edit} changes {path}, but there is no such file.")
        else:
            self.add(f"{edit} does not match {path}, which does not have these lines:", quoted, text)

    def raise_any(self) -> None:
        if self._count > SHOWN_MISSES:
            self._told.append(f"{self._count - SHOWN_MISSES} more did not fit.")
        if self._told:
            raise DoesNotApply("\n\n".join([*self._told, "No file was changed. Send all of the edits again."]))


def _nearest(lines: list[str], quoted: list[str]) -> str | None:
    """Each quoted line that is rare in the file votes for where the quotation starts."""
    where: dict[str, list[int]] = {}
    for number, line in enumerate(lines):
        where.setdefault(line.strip()[:100], []).append(number)
    keys = {line.strip()[:100]: offset for offset, line in enumerate(quoted[:SHOWN_LINES]) if line.strip()}
    votes: Counter[int] = Counter()
    for key, offset in keys.items():
        numbers = where.get(key, [])[:20]
        votes.update({number - offset: 60 // len(numbers) for number in numbers})
    if not votes and keys:
        key = max(keys, key=len)
        words = set(key.split())
        likely = sorted(where, key=lambda line: -len(words.intersection(line.split())))[:200]
        votes.update(where[close][0] - keys[key] for close in difflib.get_close_matches(key, likely, 1, 0.5))
    if not votes:
        return None
    start = votes.most_common(1)[0][0]
    first = max(0, start - 2)
    return f"The nearest real lines, from line {first + 1}:\n{_shown(lines[first : start + len(quoted) + 2])}"


def _shown(lines: list[str]) -> str:
    body = "\n".join(line[:SHOWN_WIDTH] for line in lines[:SHOWN_LINES])
    fence = "````" if "```" in body else "```"
    return f"{fence}\n{body}\n{fence}" + ("\n(and more)" if len(lines) > SHOWN_LINES else "")
