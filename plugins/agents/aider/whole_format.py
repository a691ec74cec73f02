"""aider's `whole` format. Every fenced block is a file, whatever it holds."""

from collections.abc import Iterator
from pathlib import PurePosixPath

from passgate.plugins.agents.aider.chat import AiderDraft, Chat
from passgate.verify.edits.draft import workspace_path
from passgate.verify.edits.files import DoesNotApply


def apply_whole(reply: str, chat: Chat, draft: AiderDraft) -> None:
    # A name above the fence outranks one in the prose, which outranks the chat's only file. Then the first wins.
    texts: dict[str, str] = {}
    for _, name, text in sorted(_fenced_files(reply, chat), key=lambda file: file[0]):
        texts.setdefault(name, text)
    for name, text in texts.items():
        draft.add_to_chat(path := workspace_path(name))
        draft.write(path, text)


def _fenced_files(reply: str, chat: Chat) -> Iterator[tuple[int, str, str]]:
    lines = reply.splitlines(keepends=True)
    fences = [index for index, line in enumerate(lines) if line.startswith(chat.fence)]
    quoted = {f"`{name}`": name for name in chat.editable}
    prose_start = 0
    for start, end in zip(fences[::2], [*fences[1::2], len(lines)], strict=False):
        words = (word.rstrip(".:,;!") for word in "".join(lines[prose_start:start]).split())
        in_prose = [quoted[word] for word in words if word in quoted]
        text = "".join(lines[start + 1 : end])
        if start and (name := _name_on(lines[start - 1], chat)):
            yield 0, name, text
        elif in_prose:
            yield 1, in_prose[-1], text
        elif len(chat.editable) == 1:
            yield 2, next(iter(chat.editable)), text
        else:
            raise DoesNotApply(
                f"The {chat.fence[0]} block on line {start + 1} of the reply has no file's path on the line above it."
                " No file was changed. Send each file again under its path, and put nothing else in a fence."
            )
        prose_start = end + 1


def _name_on(line: str, chat: Chat) -> str:
    name = line.strip().strip("*").rstrip(":").strip("`").lstrip("#").strip()
    if len(name) > 250:
        return ""
    base = PurePosixPath(name).name
    return base if name not in chat.editable and base in chat.editable else name
