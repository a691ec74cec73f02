"""How many of the ledger's entries wait in the spool, those of earlier processes included."""

import threading
from pathlib import Path

_BLOCK_BYTES = 2**20


class SpoolBacklog:
    """Files of the spool only grow, so each byte is read once however long the database is unavailable."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._read: dict[Path, tuple[int, int]] = {}
        self._lock = threading.Lock()

    def count(self) -> int | None:
        """None if the spool cannot be read. This blocks."""
        with self._lock:
            try:
                self._read = {path: self._read_on(path) for path in self._folder.glob("*.jsonl")}
            except OSError:
                return None
            return sum(lines for _, lines in self._read.values())

    def _read_on(self, path: Path) -> tuple[int, int]:
        offset, lines = self._read.get(path, (0, 0))
        try:
            with path.open("rb") as file:
                file.seek(offset)
                while block := file.read(_BLOCK_BYTES):
                    offset, lines = offset + len(block), lines + block.count(b"\n")
        except FileNotFoundError:  # it has just been drained
            return 0, 0
        return offset, lines
