"""The snapshots that can still be recalled."""

import threading
from collections import Counter, OrderedDict

from passgate.verify.workspace.snapshots import Snapshot

MOST_SNAPSHOTS = 512
MOST_BYTES = 512 * 2**20
PATH_BYTES = 200
"""About what a snapshot spends on each of its paths."""


class SnapshotCache:
    """Forgets those that were used longest ago. Content that several share is counted once."""

    def __init__(self, most_bytes: int = MOST_BYTES) -> None:
        self._most_bytes = most_bytes
        self._snapshots: OrderedDict[str, Snapshot] = OrderedDict()
        self._holders: Counter[int] = Counter()
        self._size = 0
        self._lock = threading.Lock()

    def recall(self, id: str) -> Snapshot | None:
        """Takes no lock, so that the event loop may call it."""
        try:
            self._snapshots.move_to_end(id)
            return self._snapshots[id]
        except KeyError:
            return None

    def keep(self, snapshot: Snapshot) -> Snapshot:
        """Returns its equal, if that is here already. This blocks."""
        with self._lock:
            if known := self.recall(snapshot.id):
                return known if known.root == snapshot.root else snapshot
            self._snapshots[snapshot.id] = snapshot
            self._count(snapshot, 1)
            while len(self._snapshots) > MOST_SNAPSHOTS or (self._size > self._most_bytes and len(self._snapshots) > 2):
                self._count(self._snapshots.popitem(last=False)[1], -1)
        return snapshot

    def _count(self, snapshot: Snapshot, change: int) -> None:
        self._size += change * PATH_BYTES * len(snapshot.entries)
        for entry in snapshot.entries.values():
            key = id(entry.data)
            before = self._holders.pop(key, 0)
            if before + change:
                self._holders[key] = before + change
            if not (before and before + change):
                self._size += change * len(entry.data)
