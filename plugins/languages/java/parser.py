"""Parses Java with tree-sitter, within limits on nesting and on time."""

from __future__ import annotations

import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from typing import TYPE_CHECKING

from passgate.checks import Unverifiable
from passgate.plugins.languages import bounded_parse
from passgate.plugins.languages.java.splitter import TOKEN

if TYPE_CHECKING:
    from tree_sitter import Language, Node

MAX_RECOVERY_SECONDS = 2.0
MAX_NESTING = 1000
"""Each `<` of a statement counts: it can be read in two ways, and the step that unwinds those cannot be stopped."""


class _Budget(threading.local):
    seconds = MAX_RECOVERY_SECONDS


_budget = _Budget()


@contextmanager
def recovery_budget() -> Iterator[None]:
    """Within it, the parses that meet errors share MAX_RECOVERY_SECONDS of this thread's CPU time."""
    _budget.seconds = MAX_RECOVERY_SECONDS
    yield


def parse_tree(text: str) -> Node:
    """The root, whose offsets count the bytes of `text` in UTF-8. Raises Unverifiable past a limit."""
    _check_nesting(text)
    deadline = time.thread_time() + _budget.seconds
    root = bounded_parse.parse(_language(), text, lambda errors: errors > 0 and time.thread_time() > deadline)
    if root.has_error:
        _budget.seconds = deadline - time.thread_time()
    if _budget.seconds < 0:
        raise Unverifiable("the Java takes too long to parse", code="too_large")
    return root


@cache
def _language() -> Language:
    import tree_sitter_java
    from tree_sitter import Language

    return Language(tree_sitter_java.language())


def _check_nesting(text: str) -> None:
    brackets = angles = 0
    for token in TOKEN.findall(text):
        brackets = max(0, brackets + (token in "({") - (token in ")}"))
        angles = 0 if token == ";" else angles + (token == "<")
        if brackets + angles > MAX_NESTING:
            raise Unverifiable(f"the Java nests more than {MAX_NESTING} brackets", code="too_large")
