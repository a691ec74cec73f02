"""Tells a model which of its edits did not fit, and what the file holds there."""

import difflib
from collections import Counter

from passgate.verify.edits.files import DoesNotApply

MAX_LINES_SHOWN = 30
MAX_LINE_CHARS = 300
MAX_MISMATCHES_SHOWN = 3


class Mismatches:
    """The edits of one reply that did not fit, in words that let a model fix them."""

    def __init__(self) -> None:
        self._messages: list[str] = []
        self._count = 0

    def add(self, problem: str, quoted: str = "", text: str | None = None) -> None:
        self._count += 1
        if self._count > MAX_MISMATCHES_SHOWN:
            return
        if quoted:
            problem += f"\n{_fenced(quoted.splitlines())}"
        if quoted and text and (near := _nearest_lines(text.splitlines(), quoted.splitlines())):
            problem += f"\n{near}"
        self._messages.append(problem)

    def add_not_found(self, edit: str, path: str, quoted: str, text: str | None) -> None:
        if text is None:
            self.add(f"{edit} changes {path}, but there is no such file.")
        else:
            self.add(f"{edit} does not match {path}, which does not have these lines:", quoted, text)

    def raise_if_any(self) -> None:
        if self._count > MAX_MISMATCHES_SHOWN:
            self._messages.append(f"{self._count - MAX_MISMATCHES_SHOWN} more did not fit.")
        if self._messages:
            raise DoesNotApply("\n\n".join([*self._messages, "No file was changed. Send all of the edits again."]))


def _nearest_lines(lines: list[str], quoted: list[str]) -> str | None:
    """Each quoted line that is rare in the file votes for where the quotation starts."""
    line_numbers: dict[str, list[int]] = {}
    for number, line in enumerate(lines):
        line_numbers.setdefault(line.strip()[:100], []).append(number)
    keys = {line.strip()[:100]: offset for offset, line in enumerate(quoted[:MAX_LINES_SHOWN]) if line.strip()}
    votes: Counter[int] = Counter()
    for key, offset in keys.items():
        numbers = line_numbers.get(key, [])[:20]
        votes.update({number - offset: 60 // len(numbers) for number in numbers})
    if not votes and keys:
        key = max(keys, key=len)
        words = set(key.split())
        likely = sorted(line_numbers, key=lambda line: -len(words.intersection(line.split())))[:200]
        votes.update(line_numbers[close][0] - keys[key] for close in difflib.get_close_matches(key, likely, 1, 0.5))
    if not votes:
        return None
    start = votes.most_common(1)[0][0]
    first = max(0, start - 2)
    return f"The nearest real lines, from line {first + 1}:\n{_fenced(lines[first : start + len(quoted) + 2])}"


def _fenced(lines: list[str]) -> str:
    body = "\n".join(line[:MAX_LINE_CHARS] for line in lines[:MAX_LINES_SHOWN])
    fence = "````" if "```" in body else "```"
    return f"{fence}\n{body}\n{fence}" + ("\n(and more)" if len(lines) > MAX_LINES_SHOWN else "")
