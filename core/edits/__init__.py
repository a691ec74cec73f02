"""Edits in a reply's text: whole files, SEARCH/REPLACE blocks and unified diffs."""

from passgate.edits.files import DoesNotApply, Files

__all__ = ["DoesNotApply", "Files"]
