"""Edits in a reply's text: whole files, SEARCH/REPLACE blocks and unified diffs."""

from collections.abc import Mapping

from passgate.checks import Unverifiable
from passgate.verify.edits.draft import Changes, Draft, path_of
from passgate.verify.edits.files import DoesNotApply, Files
from passgate.verify.edits.fuzzy_match import Misses, ended, replace
from passgate.verify.edits.reply_parser import Reader
from passgate.verify.edits.search_replace import Block
from passgate.verify.edits.thinking import with_or_without_thinking
from passgate.verify.edits.unified_diff import Diff, apply_diff
from passgate.verify.edits.whole_files import Names, apply_listing

__all__ = ["DoesNotApply", "Files", "apply"]


def apply(reply: str, files: Files) -> Mapping[str, bytes | None]:
    """The new content of each file that the reply's edits change; None deletes it. Empty if it holds no edit.

    Raises DoesNotApply, or Unverifiable if what a client would do with the reply cannot be told.
    """
    return with_or_without_thinking(reply, lambda text: _apply(text, files))


def _apply(reply: str, files: Files) -> Changes:
    draft, misses = Draft(files), Misses()
    listed: dict[str, str] = {}
    blocks = 0
    for edit in Reader(reply, Names(files)).edits():
        if isinstance(edit, Block):
            blocks += 1
            _apply_block(blocks, edit, draft, misses)
        elif isinstance(edit, Diff):
            apply_diff(edit, draft, misses)
        elif (text := draft.read(path := path_of(edit.name))) is None or ended(text) != edit.text:
            if listed.setdefault(path, edit.text) != edit.text:
                raise Unverifiable(f"the reply gives more than one version of {path}")
            apply_listing(path, edit.text, draft)
    misses.raise_any()
    return draft.changes()


def _apply_block(number: int, block: Block, draft: Draft, misses: Misses) -> None:
    path = path_of(block.name)
    text = draft.read(path)
    if not block.search.strip():
        draft.write(path, ended(text or "") + block.replace)
    elif text is None or (new := replace(text, block.search, block.replace, draft.spend)) is None:
        misses.not_found(f"SEARCH block {number}", path, block.search, text)
    else:
        draft.write(path, new if text.endswith("\n") else new.removesuffix("\n"))
