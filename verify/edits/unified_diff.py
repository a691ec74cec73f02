"""Unified diffs, as git writes them or without line numbers. A model's counts are often wrong, so none is trusted."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, field

from passgate.checks import Unverifiable
from passgate.verify.edits.draft import Draft, workspace_path
from passgate.verify.edits.fuzzy_match import find_lines, fuzzy_replace, with_final_newline
from passgate.verify.edits.mismatches import Mismatches

NO_FILE = "/dev/null"
_HUNK_START = re.compile(r"@@ -(\d{1,9})")
_GIT_HEADERS = ("index ", "new file mode ", "deleted file mode ", "similarity index ", "rename from ", "rename to ")
_UNSUPPORTED_HEADERS = ("old mode ", "copy from ", "Binary files ", "GIT binary patch", "new file mode 120000")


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
        raise Unverifiable("the reply's diff has a quoted file name", code="unsupported_edit")
    hunks, index = read_hunks(lines, index, fenced=fenced)
    return Diff(old, new, hunks), index


def _git_header(lines: Sequence[str], index: int) -> tuple[str, str, int]:
    old, _, new = lines[index].removeprefix("diff --git ").strip().partition(" b/")
    old = old.removeprefix("a/")
    index += 1
    while index < len(lines) and lines[index].startswith(_GIT_HEADERS + _UNSUPPORTED_HEADERS):
        if lines[index].startswith(_UNSUPPORTED_HEADERS):
            raise Unverifiable(
                "the reply's diff copies a file, or changes a mode, a link or a binary file", code="unsupported_edit"
            )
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
    hunks = [_parse_hunk(head, body) for head, *body in groups]
    return [hunk for hunk in hunks if hunk.old != hunk.new or hunk.final_newline is not None], index


def _prose_follows(lines: Sequence[str], blank: int) -> bool:
    """With no fence to end a diff, a list after it would read as removed lines."""
    return blank + 1 < len(lines) and bool(re.match(r"[-+] \S|---\n", lines[blank + 1]))


def _parse_hunk(head: str, body: list[str]) -> Hunk:
    start = _HUNK_START.match(head)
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


def apply_diff(diff: Diff, draft: Draft, mismatches: Mismatches) -> None:
    if diff.old_name == NO_FILE:
        path = workspace_path(diff.new_name)
        if draft.read(path):
            mismatches.add(f"The diff makes {path} anew, but that file exists. Give a diff against its lines.")
        else:
            draft.write(path, _apply_hunks(path, "", diff.hunks, draft, mismatches))
        return
    source = workspace_path(diff.old_name)
    text = draft.read(source)
    if text is None and (diff.new_name != diff.old_name or any(hunk.old for hunk in diff.hunks)):
        mismatches.add_not_found("The diff", source, "", None)
    elif diff.new_name == NO_FILE:
        _apply_hunks(source, text or "", diff.hunks, draft, mismatches)
        draft.write(source, None)
    elif (target := workspace_path(diff.new_name)) != source and draft.exists(target):
        mismatches.add(f"The diff renames {source} to {target}, but that file exists.")
    elif target != source:
        draft.move(source, target, _apply_hunks(source, text or "", diff.hunks, draft, mismatches))
    elif diff.hunks:
        draft.write(source, _apply_hunks(source, text or "", diff.hunks, draft, mismatches))


def _apply_hunks(path: str, text: str, hunks: Sequence[Hunk], draft: Draft, mismatches: Mismatches) -> str:
    final_newline = not text or text.endswith("\n")
    lines = split_lines(text)
    shift = 0
    for number, hunk in enumerate(hunks, 1):
        draft.count_steps(50 + len(lines) // 4 + len(text) // 50)
        starts = _hunk_positions(lines, hunk, shift, draft)
        length = len(lines)
        if len(starts) == 1:
            lines[starts[0] : starts[0] + len(hunk.old)] = hunk.new
        elif starts:
            problem = f"Hunk {number} fits {len(starts)} places in {path}. Give more lines around these:"
            mismatches.add(problem, "".join(hunk.old))
        elif (
            loose := fuzzy_replace("".join(lines), "".join(hunk.old), "".join(hunk.new), draft.count_steps)
        ) is not None:
            lines = split_lines(loose)
        else:
            mismatches.add_not_found(f"Hunk {number}", path, "".join(hunk.old), text)
        shift += len(lines) - length
        final_newline = final_newline if hunk.final_newline is None else hunk.final_newline
    return "".join(lines) if final_newline else "".join(lines).removesuffix("\n")


def _hunk_positions(lines: list[str], hunk: Hunk, shift: int, draft: Draft) -> list[int]:
    if not hunk.old:
        return [len(lines) if hunk.line is None else max(0, hunk.line + shift)]
    starts = list(find_lines(lines, hunk.old, draft.count_steps))
    if hunk.line is None or not starts:
        return starts
    expected = hunk.line - 1 + shift
    return [min(starts, key=lambda start: abs(start - expected))]


def split_lines(text: str) -> list[str]:
    """At `\\n` alone, as diff does. Each line ends in one."""
    return [line + "\n" for line in with_final_newline(text).split("\n")[:-1]]
