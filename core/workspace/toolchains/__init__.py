"""What is particular to Python, Node and Maven.

Each module has `PROGRAMS`, the words by which a test command shows that it needs the toolchain;
`command(snapshot)`, which detects the test command; and `needs(snapshot, command, chosen)`, where `chosen`
names the files that list the dependencies, or is None.

An image is built with a network, so it is given only lists of packages, and never the repository's code.
"""

from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any


@dataclass(frozen=True, kw_only=True)
class Needs:
    apt: tuple[str, ...] = ()
    pip: tuple[str, ...] = ()
    files: Mapping[str, bytes] = field(default_factory=dict)
    scripts: tuple[str, ...] = ()
    at_hand: tuple[tuple[Path, str], ...] = ()


def table(document: Any, *keys: str) -> dict[str, Any]:
    """The mapping under these keys, or an empty one if anything else is there."""
    for key in keys:
        document = document.get(key) if isinstance(document, dict) else None
    return document if isinstance(document, dict) else {}
