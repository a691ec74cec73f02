"""The APIs that clients and models speak. The engine and the policies see Chat Completions alone."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any


@dataclass(frozen=True, kw_only=True)
class Origin:
    """A request as the client sent it, in an API other than Chat Completions."""

    path: str
    """`responses` or `messages`."""
    body: Mapping[str, Any]
