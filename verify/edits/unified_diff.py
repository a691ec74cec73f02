"""Unified diffs, as git writes them or without line numbers. A model's counts are often wrong, so none is trusted."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, field

from passgate.checks import Unverifiable
from passgate.verify.edits.draft import Draft, path_of
from passgate.verify.edits.fuzzy_match import Misses, ended, places, replace

NO_FILE = "/dev/null"
_START = re.compile(r"@@ -(\d{1,9})")
_GIT_NOTES = ("index ", "new file mode ", "deleted file mode ", "similarity index ", "rename from ", "rename to ")
_BEYOND_TEXT = ("old mode ", "copy from ", "Binary files ", "GIT binary patch", "new file mode 120000")


@dataclass
class Hunk:
    line: int | None
    old: list[str] = field(default_factory=list)
    new: list[str] = field(default_factory=list)
    final_newline: bool | None = None
    """Whether the file ends in a newline afterwards, if the hunk says."""


@dataclass(frozen=True)
class Diff:
    old_name: str
    new_name: str
    hunks: Sequence[Hunk]


def opens_diff(lines: Sequence[str], index: int) -> bool:
    return lines[index].startswith("diff --git ") or _has_header(lines, index)


def _has_header(lines: Sequence[str], index: int) -> bool:
    head = [line[:4] for line in lines[index : index + 3]]
    if head[:2] != ["--- ", "+++ "]:
        return False
    return "".join(head[2:]).startswith("@@") or NO_FILE in lines[index] + lines[index + 1]


def read_diff(lines: Sequence[str], index: int, *, fenced: bool) -> tuple[Diff, int]:
    """The diff of one file that opens at `index`, and the index after it."""
    old = new = ""
    if lines[index].startswith("diff --git "):
        old, new, index = _git_header(lines, index)
    if _has_header(lines, index):
        old, new = (line[4:].partition("\t")[0].strip() for line in lines[index : index + 2])
        if old.startswith(("a/", NO_FILE)) and new.startswith(("b/", NO_FILE)):
            old, new = old.removeprefix("a/"), new.removeprefix("b/")
        elif NO_FILE not in (old, new):
            old = new = new if old.startswith(new) or not new.startswith(old) else old  # as in `diff x.orig x`
        index += 2
    if '"' in old + new:
        raise Unverifiable("the reply's diff has a quoted file name")
    hunks, index = read_hunks(lines, index, fenced=fenced)
    return Diff(old, new, hunks), index


def _git_header(lines: Sequence[str], index: int) -> tuple[str, str, int]:
    old, _, new = lines[index].removeprefix("diff --git ").strip().partition(" b/")
    old = old.removeprefix("a/")
    index += 1
    while index < len(lines) and lines[index].startswith(_GIT_NOTES + _BEYOND_TEXT):
        if lines[index].startswith(_BEYOND_TEXT):
            raise Unverifiable("the reply's diff copies a file, or changes a mode, a link or a binary file")
        old = NO_FILE if lines[index].startswith("new file") else old
        new = NO_FILE if lines[index].startswith("deleted file") else new
        index += 1
    return old, new, index


def read_hunks(lines: Sequence[str], index: int, *, fenced: bool) -> tuple[list[Hunk], int]:
    groups: list[list[str]] = [["@@"]]
    while index < len(lines) and not opens_diff(lines, index):
        line = lines[index]
        if line.startswith("@@"):
            groups.append([line])
        elif line[0] in " +-\\\n":
            if not fenced and line == "\n" and _prose_follows(lines, index):
                break
            groups[-1].append(line)
        elif fenced:
            groups[-1].append(" " + line)  # context that lost its space
        else:
            break
        index += 1
    hunks = [_hunk(head, body) for head, *body in groups]
    return [hunk for hunk in hunks if hunk.old != hunk.new or hunk.final_newline is not None], index


def _prose_follows(lines: Sequence[str], blank: int) -> bool:
    """With no fence to end a diff, a list after it would read as removed lines."""
    return blank + 1 < len(lines) and bool(re.match(r"[-+] \S|---\n", lines[blank + 1]))


def _hunk(head: str, body: list[str]) -> Hunk:
    start = _START.match(head)
    hunk = Hunk(int(start[1]) if start else None)
    while body and body[-1] == "\n":
        body.pop()
    sign = " "
    for line in body:
        if line[0] == "\\":
            hunk.final_newline = sign == "-" and hunk.final_newline is None
            continue
        sign, text = (" ", line) if line == "\n" else (line[0], line[1:])
        if sign != "+":
            hunk.old.append(text)
        if sign != "-":
            hunk.new.append(text)
    return hunk


def apply_diff(diff: Diff, draft: Draft, misses: Misses) -> None:
    if diff.old_name == NO_FILE:
        path = path_of(diff.new_name)
        if draft.read(path):
            misses.add(f"The diff makes {path} anew, but that file exists. Give a diff against its lines.")
        else:
            draft.write(path, _patched(path, "", diff.hunks, draft, misses))
        return
    source = path_of(diff.old_name)
    text = draft.read(source)
    if text is None and (diff.new_name != diff.old_name or any(hunk.old for hunk in diff.hunks)):
        misses.not_found("The diff", source, "", None)
    elif diff.new_name == NO_FILE:
        _patched(source, text or "", diff.hunks, draft, misses)
        draft.write(source, None)
    elif (target := path_of(diff.new_name)) != source and draft.exists(target):
        misses.add(f"The diff renames {source} to {target}, but that file exists.")
    elif target != source:
        draft.move(source, target, _patched(source, text or "", diff.hunks, draft, misses))
    elif diff.hunks:
        draft.write(source, _patched(source, text or "", diff.hunks, draft, misses))


def _patched(path: str, text: str, hunks: Sequence[Hunk], draft: Draft, misses: Misses) -> str:
    final_newline = not text or text.endswith("\n")
    lines = split_lines(text)
    shift = 0
    for number, hunk in enumerate(hunks, 1):
        draft.spend(50 + len(lines) // 4 + len(text) // 50)
        starts = _starts(lines, hunk, shift, draft)
        length = len(lines)
        if len(starts) == 1:
            lines[starts[0] : starts[0] + len(hunk.old)] = hunk.new
        elif starts:
            problem = f"Hunk {number} fits {len(starts)} places in {path}. Give more lines around these:"
            misses.add(problem, "".join(hunk.old))
        elif (loose := replace("".join(lines), "".join(hunk.old), "".join(hunk.new), draft.spend)) is not None:
            lines = split_lines(loose)
        else:
            misses.not_found(f"Hunk {number}", path, "".join(hunk.old), text)
        shift += len(lines) - length
        final_newline = final_newline if hunk.final_newline is None else hunk.final_newline
    return "".join(lines) if final_newline else "".join(lines).removesuffix("\n")


def _starts(lines: list[str], hunk: Hunk, shift: int, draft: Draft) -> list[int]:
    if not hunk.old:
        return [len(lines) if hunk.line is None else max(0, hunk.line + shift)]
    starts = list(places(lines, hunk.old, draft.spend))
    if hunk.line is None or not starts:
        return starts
    expected = hunk.line - 1 + shift
    return [min(starts, key=lambda start: abs(start - expected))]


def split_lines(text: str) -> list[str]:
    """At `\\n` alone, as diff does. Each line ends in one."""
    return [line + "\n" for line in ended(text).split("\n")[:-1]]
