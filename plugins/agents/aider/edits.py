"""Edits as aider 0.86 applies them, slips included: the tree that is tested must be the one that it writes."""

import posixpath
from collections.abc import Callable, Mapping

from passgate.checks import Unverifiable
from passgate.plugins.agents.aider.chat import AiderDraft, Chat
from passgate.plugins.agents.aider.diff_format import apply_blocks
from passgate.plugins.agents.aider.udiff_format import apply_udiff
from passgate.plugins.agents.aider.whole_format import apply_whole
from passgate.verify.edits.draft import Changes
from passgate.verify.edits.files import DoesNotApply, Files

_FORMATS: Mapping[str, Callable[[str, Chat, AiderDraft], None]] = {
    "whole": apply_whole,
    "diff": apply_blocks,
    "udiff": apply_udiff,
}


def apply_as_aider(reply: str, chat: Chat, files: Files) -> Changes:
    if chat.edit_format not in _FORMATS:
        raise Unverifiable(f"aider's {chat.edit_format} edit format is not supported", code="unsupported_edit")
    draft = AiderDraft(files, chat)
    try:
        _FORMATS[chat.edit_format](reply.strip(), chat, draft)
        changes = draft.changes()
    except DoesNotApply:
        _refuse_mentions(reply, chat, files)
        raise
    if changes:
        _refuse_mentions(reply, chat, files)
    return changes


def _refuse_mentions(reply: str, chat: Chat, files: Files) -> None:
    """Before it looks for edits, aider offers to add each file that the reply names, and then asks again."""
    words = {word.rstrip(",.!;:?").strip("\"'`*_") for word in reply.split()}
    paths = {word.replace("\\", "/") for word in words}
    shown = {*chat.editable, *chat.read_only}
    by_name: dict[str, list[str]] = {}
    mentioned = []
    for path in files.paths:
        if path not in shown:
            by_name.setdefault(posixpath.basename(path), []).append(path)
            if path in paths:
                mentioned.append(path)
    for name in words.intersection(by_name).difference(map(posixpath.basename, shown)):
        if len(by_name[name]) == 1 and any(mark in name for mark in "._-"):
            mentioned += by_name[name]
    if mentioned:
        raise Unverifiable(
            f"the reply names {min(mentioned)}, which is not in aider's chat: aider may drop the edits",
            code="ambiguous_reply",
        )
