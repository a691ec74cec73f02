"""Which columns hold users' and models' text. A test fails for a new column until it is classed."""

from collections.abc import Mapping
from typing import Any

from passgate.ledger import reasons

TEXT = {
    "requests": ("prompt",),
    "attempts": ("results", "feedback", "reply", "code"),
    "journal": ("call",),
}
REASONS = {"requests": ("reason", "stopped_because"), "attempts": ("reason",)}
"""Ours in part, and they may quote text."""


def erasure(table: str, row: Mapping[Any, Any], failure: str | None = None) -> dict[str, Any]:
    """The changes that leave this row, or part of one, without text."""
    changes: dict[str, Any] = {name: None for name in TEXT.get(table, ()) if row.get(name)}
    for name in REASONS.get(table, ()):
        if (kept := reasons.without_text(row.get(name), failure if name == "reason" else None)) != row.get(name):
            changes[name] = kept
    return changes
