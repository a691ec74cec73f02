"""Edits in a reply's text: whole files, SEARCH/REPLACE blocks and unified diffs."""

from collections.abc import Mapping

from passgate.checks import Unverifiable
from passgate.verify.edits.draft import Changes, Draft, workspace_path
from passgate.verify.edits.files import DoesNotApply, Files
from passgate.verify.edits.fuzzy_match import fuzzy_replace, with_final_newline
from passgate.verify.edits.mismatches import Mismatches
from passgate.verify.edits.reply_parser import ReplyParser
from passgate.verify.edits.search_replace import SearchReplace
from passgate.verify.edits.thinking import apply_despite_thinking
from passgate.verify.edits.unified_diff import Diff, apply_diff
from passgate.verify.edits.whole_files import FileNameFinder, apply_whole_file

__all__ = ["DoesNotApply", "Files", "apply"]


def apply(reply: str, files: Files) -> Mapping[str, bytes | None]:
    """The new content of each file that the reply's edits change; None deletes it. Empty if it holds no edit.

    Raises DoesNotApply, or Unverifiable if what a client would do with the reply cannot be told.
    """
    return apply_despite_thinking(reply, lambda text: _apply(text, files))


def _apply(reply: str, files: Files) -> Changes:
    draft, mismatches = Draft(files), Mismatches()
    whole_files: dict[str, str] = {}
    blocks = 0
    for edit in ReplyParser(reply, FileNameFinder(files)).edits():
        if isinstance(edit, SearchReplace):
            blocks += 1
            _apply_block(blocks, edit, draft, mismatches)
        elif isinstance(edit, Diff):
            apply_diff(edit, draft, mismatches)
        elif (text := draft.read(path := workspace_path(edit.name))) is None or with_final_newline(text) != edit.text:
            if whole_files.setdefault(path, edit.text) != edit.text:
                raise Unverifiable(f"the reply gives more than one version of {path}", code="ambiguous_reply")
            apply_whole_file(path, edit.text, draft)
    mismatches.raise_if_any()
    return draft.changes()


def _apply_block(number: int, block: SearchReplace, draft: Draft, mismatches: Mismatches) -> None:
    path = workspace_path(block.name)
    text = draft.read(path)
    if not block.search.strip():
        draft.write(path, with_final_newline(text or "") + block.replace)
    elif text is None or (new := fuzzy_replace(text, block.search, block.replace, draft.count_steps)) is None:
        mismatches.add_not_found(f"SEARCH block {number}", path, block.search, text)
    else:
        draft.write(path, new if text.endswith("\n") else new.removesuffix("\n"))
