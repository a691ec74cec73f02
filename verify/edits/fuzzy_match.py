"""Finding the lines that an edit quotes, with the leniency that models need."""

from collections.abc import Callable, Iterator, Sequence

StepCounter = Callable[[int], None]


def with_final_newline(text: str) -> str:
    return text + "\n" if text and not text.endswith("\n") else text


def find_lines(lines: Sequence[str], wanted: Sequence[str], count_steps: StepCounter) -> Iterator[int]:
    """Each index at which `wanted`, which is not empty, stands in `lines`."""
    count_steps(len(lines) // 4)
    cost = 1 + len(wanted) // 4 + sum(map(len, wanted)) // 500
    for start, line in enumerate(lines):
        if line == wanted[0]:
            count_steps(cost)
            if lines[start : start + len(wanted)] == wanted:
                yield start


def fuzzy_replace(text: str, search: str, new: str, count_steps: StepCounter, *, may_empty: bool = True) -> str | None:
    """`text` with the first `search` replaced, or None if it is not there.

    Both sides may lack the same indentation, `search` may begin with a stray blank line, and a line of `...` on
    both sides stands for lines that are kept.
    """
    text, search, new = with_final_newline(text), with_final_newline(search), with_final_newline(new)
    lines, wanted, replacement = (side.splitlines(keepends=True) for side in (text, search, new))
    count_steps(len(lines) + len(wanted) + len(replacement))
    stray_blank = len(wanted) > 2 and wanted[0].isspace()
    for quoted in (wanted, wanted[1:]) if stray_blank else (wanted,):
        for strategy in (_replace_exact, _replace_indented):
            result = strategy(lines, quoted, replacement, count_steps)
            if result or (may_empty and result is not None):
                return result
    result = _replace_around_dots(text, search, new, count_steps)
    return result if result or may_empty else None


def _replace_exact(lines: list[str], wanted: list[str], replacement: list[str], count_steps: StepCounter) -> str | None:
    start = next(find_lines(lines, wanted, count_steps), None)
    return None if start is None else "".join(lines[:start] + replacement + lines[start + len(wanted) :])


def _replace_indented(
    lines: list[str], wanted: list[str], replacement: list[str], count_steps: StepCounter
) -> str | None:
    margin = min((len(line) - len(line.lstrip()) for line in wanted + replacement if not line.isspace()), default=0)
    wanted, replacement = (
        [line if line.isspace() else line[margin:] for line in side] for side in (wanted, replacement)
    )
    for start in find_lines([line.lstrip() for line in lines], [line.lstrip() for line in wanted], count_steps):
        found = lines[start : start + len(wanted)]
        count_steps(2 * len(found) + sum(map(len, found)) // 500)
        pairs = zip(found, wanted, strict=True)
        lacking = {real[: len(real) - len(quoted)] for real, quoted in pairs if not real.isspace()}
        if len(lacking) == 1:
            indent = lacking.pop()
            count_steps(len(indent) * len(replacement) // 10)
            moved = [line if line.isspace() else indent + line for line in replacement]
            return "".join(lines[:start] + moved + lines[start + len(wanted) :])
    return None


def _replace_around_dots(text: str, search: str, new: str, count_steps: StepCounter) -> str | None:
    (old_parts, old_gaps), (new_parts, new_gaps) = _split_at_dots(search), _split_at_dots(new)
    if not old_gaps or old_gaps != new_gaps:
        return None
    for old_part, new_part in zip(old_parts, new_parts, strict=True):
        count_steps(1 + len(text) // 50)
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
