"""Runs a tree-sitter parser that can be stopped.

It is linear on valid code, but its recovery from errors is quadratic in time and memory: 24 KB of `x=;` takes 800 MB.
"""

from __future__ import annotations

import re
from collections.abc import Callable
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from tree_sitter import Language, Node

CHUNK_BYTES = 256
MAX_UNMONITORED_BYTES = 4096
MAX_ERRORS = 100
"""In a text longer than MAX_UNMONITORED_BYTES. Its tree ends there."""


def parse(language: Language, text: str, should_stop: Callable[[int], bool]) -> Node:
    """The root, whose offsets count bytes of UTF-8. `should_stop` is given the errors so far, before each chunk."""
    from tree_sitter import Parser

    # A literal may hold these, and tree-sitter's may not. Each substitute has as many bytes.
    source = re.sub("[\ud800-\udfff]", "\ufffd", text).replace("\0", " ").encode()
    errors = 0

    def count_errors(_: object, message: str) -> None:
        nonlocal errors
        errors += message.startswith(("resume version", "skip_token"))

    def read(offset: int, _: object) -> bytes:
        return b"" if errors > MAX_ERRORS or should_stop(errors) else source[offset : offset + CHUNK_BYTES]

    # A parser is cheap to make and not thread-safe. Only its log, which is slow, tells of an error as it happens.
    parser = Parser(language)
    if len(source) > MAX_UNMONITORED_BYTES:
        parser.logger = count_errors
    return parser.parse(read).root_node  # other threads can run at each call of `read`
