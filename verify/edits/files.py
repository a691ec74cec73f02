"""What an edit is applied to, and how it fails."""

from collections.abc import Collection
from typing import Protocol


class Files(Protocol):
    """A workspace at one moment. Paths are relative to its root, with `/`."""

    @property
    def paths(self) -> Collection[str]: ...

    def read(self, path: str) -> bytes | None:
        """None if there is no such file."""


class DoesNotApply(Exception):
    """An edit does not fit its file. The message is for the model."""
