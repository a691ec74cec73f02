"""The recent snapshots, by id."""

import threading
from collections import Counter

from cachetools import LRUCache

from passgate.verify.workspace.snapshots import Snapshot

MAX_SNAPSHOTS = 512
MAX_BYTES = 512 * 2**20
PATH_BYTES = 200
"""About what a snapshot spends on each of its paths."""


class SnapshotCache:
    """Forgets those that were used longest ago. Content that several share is counted once."""

    def __init__(self, max_bytes: int = MAX_BYTES) -> None:
        self._max_bytes = max_bytes
        self._snapshots: LRUCache[str, Snapshot] = LRUCache(MAX_SNAPSHOTS)
        self._references: Counter[int] = Counter()
        self._size = 0
        self._size_lock = threading.Lock()
        self._lookup_lock = threading.Lock()  # never held while sizes are counted, so the event loop may take it

    def get(self, id: str) -> Snapshot | None:
        with self._lookup_lock:
            return self._snapshots.get(id)

    def add(self, snapshot: Snapshot) -> Snapshot:
        """Returns its equal, if that is here already. This blocks."""
        with self._size_lock:
            if known := self.get(snapshot.id):
                return known if known.root == snapshot.root else snapshot
            self._count(snapshot, 1)
            # What an eviction frees depends on the snapshots that stay, which `getsizeof` cannot express.
            while len(self._snapshots) == MAX_SNAPSHOTS or (self._size > self._max_bytes and len(self._snapshots) > 1):
                with self._lookup_lock:
                    _, oldest = self._snapshots.popitem()
                self._count(oldest, -1)
            with self._lookup_lock:
                self._snapshots[snapshot.id] = snapshot
        return snapshot

    def _count(self, snapshot: Snapshot, change: int) -> None:
        self._size += change * PATH_BYTES * len(snapshot.entries)
        for entry in snapshot.entries.values():
            key = id(entry.data)
            before = self._references.pop(key, 0)
            if before + change:
                self._references[key] = before + change
            if not (before and before + change):
                self._size += change * len(entry.data)
