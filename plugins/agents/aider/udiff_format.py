"""aider's `udiff` format. A hunk is a search and replace of plain text, and its line numbers are ignored."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from passgate.checks import Unverifiable
from passgate.plugins.agents.aider.chat import BACKTICKS, AiderDraft, Chat
from passgate.verify.edits.draft import workspace_path
from passgate.verify.edits.files import DoesNotApply
from passgate.verify.edits.fuzzy_match import with_final_newline
from passgate.verify.edits.mismatches import Mismatches

_MALFORMED = (
    "A diff cannot be read. No file was changed. Send all of the edits again: each file in a ```diff block of its"
    " own, which begins with the lines `--- path` and `+++ path`."
)


class _Hunk(NamedTuple):
    path: str
    old: str
    new: str


def apply_udiff(reply: str, chat: Chat, draft: AiderDraft) -> None:
    hunks: list[_Hunk] = []
    path = None
    for name, lines in _parse_hunks(with_final_newline(reply).splitlines(keepends=True)):
        path = workspace_path(name) if name else path
        if path:
            draft.add_to_chat(path)
        old, new = _side(lines, "-"), _side(lines, "+")
        if old != new:
            if not path:
                raise DoesNotApply(_MALFORMED)
            hunks.append(_Hunk(path, old, new))
    mismatches = Mismatches()
    for number, hunk in enumerate(dict.fromkeys(hunks), 1):
        text = draft.read(hunk.path) or ""
        if edited := _apply_hunk(text, hunk, draft):
            draft.write(hunk.path, edited)
        elif not text:
            mismatches.add(
                f"Hunk {number} changes {hunk.path}, which is empty or missing. Put no a/ or b/ before a path."
            )
        elif _removes_what_is_not_there(text, hunk):
            mismatches.add_not_found(f"Hunk {number}", hunk.path, hunk.old, text)
        else:
            mismatches.raise_if_any()
            raise Unverifiable(
                f"a hunk fits {hunk.path} only loosely, and where aider puts it cannot be told", code="ambiguous_reply"
            )
    mismatches.raise_if_any()


def _apply_hunk(text: str, hunk: _Hunk, draft: AiderDraft) -> str | None:
    if not hunk.old.strip():
        return text + hunk.new
    if sum(len(line.strip()) for line in hunk.old.splitlines()) < 10 and text.count(hunk.old) > 1:
        return None
    as_given = (text, hunk.old, hunk.new)
    for whole, old, new in (as_given, [part.strip("\n") + "\n" for part in as_given]):
        if count := whole.count(old):
            draft.count_steps(count * len(new) // 10)
            if result := whole.replace(old, new):
                return result
    return None


def _removes_what_is_not_there(text: str, hunk: _Hunk) -> bool:
    """aider either refuses such a hunk, or adds its new lines and leaves the old ones in. Both need a fix."""
    known = {line.strip() for line in (text + "\n" + hunk.new).splitlines()}
    return any(line.strip() not in known for line in hunk.old.splitlines() if line.strip())


def _side(lines: Sequence[str], sign: str) -> str:
    kept = [line if len(line) < 2 else line[1:] for line in lines if len(line) < 2 or line[0] in (" ", sign)]
    if any(not line.endswith("\n") or line == "\r\n" for line in kept):
        raise Unverifiable("the reply's diff has unusual line ends", code="unsupported_edit")
    return "".join("\n" if line.isspace() else line for line in kept)


def _parse_hunks(lines: Sequence[str]) -> Iterator[tuple[str | None, list[str]]]:
    index = 0
    while index < len(lines):
        if lines[index].startswith(BACKTICKS + "diff"):
            start = index + 1
            if start == len(lines):
                raise DoesNotApply(_MALFORMED)
            index = next((end for end in range(start, len(lines)) if lines[end].startswith(BACKTICKS)), len(lines) - 1)
            yield from _hunks_in_fence([*lines[start:index], "@@\n"])
        index += 1


def _hunks_in_fence(lines: list[str]) -> Iterator[tuple[str | None, list[str]]]:
    name = None
    if lines[0].startswith("--- ") and lines[1].startswith("+++ "):
        old, name = lines[0][4:].strip(), lines[1][4:].strip()
        # Only a block's first header loses git's prefixes.
        name = name.removeprefix("b/") if old.startswith("a/") or old == "/dev/null" else name
        lines = lines[2:]
    hunk: list[str] = []
    for line in lines:
        if line.startswith("+++ ") and (not hunk or hunk[-1].startswith("--- ")):
            if len(hunk) < 2:
                raise DoesNotApply(_MALFORMED)
            yield name, hunk[: -2 if hunk[-2] == "\n" else -1]
            name, hunk = line[4:].strip(), []
        elif line.startswith("@"):
            if any(kept.startswith(("-", "+")) for kept in hunk):
                yield name, hunk
            hunk = []
        else:
            hunk.append(line)
