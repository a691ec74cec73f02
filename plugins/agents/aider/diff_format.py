"""aider's `diff` and `diff-fenced` formats, which one parser reads."""

import difflib
import posixpath
from collections.abc import Iterator, Sequence

from passgate.checks import Unverifiable
from passgate.plugins.agents.aider.chat import BACKTICKS, AiderDraft, Chat
from passgate.verify.edits.draft import workspace_path
from passgate.verify.edits.files import DoesNotApply
from passgate.verify.edits.fuzzy_match import fuzzy_replace, with_final_newline
from passgate.verify.edits.mismatches import Mismatches
from passgate.verify.edits.search_replace import SearchReplace, is_divider, opens_block, read_block

_SHELLS = ("bash", "sh", "cmd", "batch", "powershell", "ps1", "zsh", "fish", "ksh", "csh", "tcsh")
_SHELL_FENCES = tuple(BACKTICKS + shell for shell in _SHELLS)


def apply_blocks(reply: str, chat: Chat, draft: AiderDraft) -> None:
    blocks = list(_parse_blocks(reply.splitlines(keepends=True), chat, draft))
    # aider picks each block's file by a dry run, in which no block sees the work of those before it.
    paths = [_place_block(block, workspace_path(block.name), chat, draft)[0] for block in blocks]
    for path in paths:
        draft.add_to_chat(path)
    mismatches = Mismatches()
    for number, (block, path) in enumerate(zip(blocks, paths, strict=True), 1):
        path, new = _place_block(block, path, chat, draft)
        if new:
            draft.write(path, new)
        elif new is None:  # else it is a new file, and stays empty
            _report_mismatch(number, block, path, draft, mismatches)
    mismatches.raise_if_any()


def _report_mismatch(number: int, block: SearchReplace, path: str, draft: AiderDraft, mismatches: Mismatches) -> None:
    text = draft.read(path) or ""
    if text.strip() == block.search.strip():
        mismatches.add(f"SEARCH block {number} would leave {path} empty, which is refused. Keep a line in that file.")
    else:
        is_missing = not text and draft.files.read(path) is None
        mismatches.add_not_found(f"SEARCH block {number}", path, block.search, None if is_missing else text)


def _place_block(block: SearchReplace, path: str, chat: Chat, draft: AiderDraft) -> tuple[str, str | None]:
    """A block that does not fit its own file goes to any other in the chat that it fits."""
    new = _apply_block(block, path, chat, draft)
    if new or not block.search.strip():
        return path, new
    fits = {
        other: text for other in sorted(draft.in_chat - {path}) if (text := _apply_block(block, other, chat, draft))
    }
    if len(fits) > 1:
        raise Unverifiable(
            f"a block for {path} fits {' and '.join(list(fits)[:2])} instead: aider may edit either",
            code="ambiguous_reply",
        )
    return fits.popitem() if fits else (path, None)


def _apply_block(block: SearchReplace, path: str, chat: Chat, draft: AiderDraft) -> str | None:
    text = draft.read(path)
    if text is None:
        return None
    search, new = (_unwrap(side, path, chat, draft) for side in (block.search, block.replace))
    return fuzzy_replace(text, search, new, draft.count_steps, may_empty=False) if search.strip() else text + new


def _unwrap(side: str, path: str, chat: Chat, draft: AiderDraft) -> str:
    """aider takes a first line that ends in the file's name for a heading, even if it is a comment."""
    lines = side.splitlines()
    draft.count_steps(len(lines) + len(side) // 50)
    if lines and lines[0].strip().endswith(posixpath.basename(path)):
        del lines[0]
        if not lines:
            raise DoesNotApply(f"A block for {path} has a side of one line that ends in that name. Give more lines.")
    if lines and lines[0].startswith(chat.fence[0]) and lines[-1].startswith(chat.fence[1]):
        lines = lines[1:-1]
    return with_final_newline("\n".join(lines))


def _parse_blocks(lines: Sequence[str], chat: Chat, draft: AiderDraft) -> Iterator[SearchReplace]:
    name = None
    index = 0
    while index < len(lines):
        ahead = lines[index + 1 : index + 3]
        if lines[index].strip().startswith(_SHELL_FENCES) and not any(map(opens_block, ahead)):
            later = range(index + 1, len(lines))
            index = next((end for end in later if lines[end].strip().startswith(BACKTICKS)), len(lines))
        elif opens_block(lines[index]):
            known = [] if ahead and is_divider(ahead[0]) else sorted(chat.editable)
            name = _best_name(_names_above(lines[max(0, index - 3) : index], chat), known, draft) or name
            if not name:
                raise DoesNotApply(
                    f"The SEARCH block on line {index + 1} of the reply names no file. No file was changed."
                    " Send all of the edits again, each with its file's path alone on a line just above it."
                )
            block, index = read_block(lines, index, name)
            yield block
        index += 1


def _names_above(lines: Sequence[str], chat: Chat) -> list[str]:
    fences = (chat.fence[0], BACKTICKS)
    names = []
    for line in reversed(lines):
        bare = line.strip()
        if fence := next(filter(bare.startswith, fences), None):
            info = bare.removeprefix(fence)
            names.append(info if "." in info or "/" in info else "")
        elif bare != "...":
            names.append(bare.rstrip(":").lstrip("#").strip().strip("`").strip("*"))
        if not line.startswith(fences):
            break
    return [name for name in names if name]


def _best_name(names: Sequence[str], known: Sequence[str], draft: AiderDraft) -> str | None:
    def guesses() -> Iterator[str]:
        yield from (name for name in names if name in known)
        yield from (path for name in names for path in known if posixpath.basename(path) == name)
        for name in names:
            draft.count_steps(min(len(name), 250) * sum(map(len, known)) // 10)
            yield from difflib.get_close_matches(name, known, 1, 0.8)
        yield from (name for name in names if "." in name)
        yield from names

    draft.count_steps(50 + 5 * len(known))
    return next(guesses(), None)
