"""What a task changed, as a diff for the ledger."""

from collections.abc import Iterator
from difflib import unified_diff

from passgate.verify.workspace.snapshots import Snapshot

MAX_FILES = 30
MAX_BYTES = 500_000
MAX_LINES = 1000  # between the first change and the last: difflib's time can grow with the square
CONTEXT = 3


def diff(before: Snapshot, after: Snapshot) -> str:
    paths = after.changed_from(before)
    lines = [line for path in paths[:MAX_FILES] for line in _file_diff(path, before.read(path), after.read(path))]
    if len(paths) > MAX_FILES:
        lines.append(f"{len(paths) - MAX_FILES} more files changed")
    return "\n".join(lines)


def _file_diff(path: str, before: bytes | None, after: bytes | None) -> Iterator[str]:
    contents = (before or b"", after or b"")
    if all(len(content) <= MAX_BYTES and b"\0" not in content for content in contents):
        old, new = (content.decode(errors="replace").splitlines() for content in contents)
        start = _common(old, new)
        end = _common(old[start:][::-1], new[start:][::-1])
        if min(len(old), len(new)) - start - end <= MAX_LINES:
            start, end = max(start - CONTEXT, 0), max(end - CONTEXT, 0)
            lines = unified_diff(old[start : len(old) - end], new[start : len(new) - end], n=CONTEXT, lineterm="")
            yield f"--- {'/dev/null' if before is None else path}\n+++ {'/dev/null' if after is None else path}"
            yield from ("@@" if line.startswith("@@") else line for line in list(lines)[2:])
            return
    yield f"{path} changed"


def _common(old: list[str], new: list[str]) -> int:
    differing = (index for index, (a, b) in enumerate(zip(old, new, strict=False)) if a != b)
    return next(differing, min(len(old), len(new)))
