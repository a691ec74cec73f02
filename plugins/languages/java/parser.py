"""Runs tree-sitter's Java parser, within limits.

It is linear on valid code, but its recovery from errors is quadratic in time and memory: 24 KB of `x=;` takes 800 MB.
"""

from __future__ import annotations

import re
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from typing import TYPE_CHECKING

from passgate.checks import Unverifiable
from passgate.plugins.languages.java.splitter import TOKEN

if TYPE_CHECKING:
    from tree_sitter import Language, Node

MAX_RECOVERY_SECONDS = 2.0
MAX_UNMONITORED_BYTES = 4096
MAX_ERRORS = 100
"""In a text longer than MAX_UNMONITORED_BYTES. Its tree ends there."""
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
    from tree_sitter import Parser

    _check_nesting(text)
    # Java allows these in a literal and tree-sitter does not. Each substitute has as many bytes.
    source = re.sub("[\ud800-\udfff]", "\ufffd", text).replace("\0", " ").encode()
    deadline = time.thread_time() + _budget.seconds
    errors = 0

    def count_errors(_: object, message: str) -> None:
        nonlocal errors
        errors += message.startswith(("resume version", "skip_token"))

    def read(offset: int, _: object) -> bytes:
        gives_up = errors > MAX_ERRORS or (errors and time.thread_time() > deadline)
        return b"" if gives_up else source[offset : offset + 256]

    # A parser is cheap to make and not thread-safe. Only its log, which is slow, tells of an error as it happens.
    parser = Parser(_language())
    if len(source) > MAX_UNMONITORED_BYTES:
        parser.logger = count_errors
    root = parser.parse(read).root_node  # other threads can run at each call of `read`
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
