"""Keeps snapshots by id. Their contents are on disk, and only the lists of the recent ones are in memory."""

import threading
import time
from collections.abc import Iterable, Iterator
from dataclasses import replace
from pathlib import Path
from typing import TypeVar, cast

from cachetools import LRUCache, TTLCache

from passgate.checks import Unverifiable
from passgate.verify.workspace.blob_store import RENEW_SECONDS, BlobStore
from passgate.verify.workspace.snapshots import MAX_FILES, Entry, Kind, Snapshot

BATCH_BYTES = 2**20
MAX_RECENT_PATHS = 3 * MAX_FILES
MAX_UNSAVED_BYTES = 512 * 2**20
PATH_BYTES = 200
"""About what a snapshot spends on each of its paths."""

Label = TypeVar("Label")


class SnapshotStore:
    """Only `recent` does not block. With no `blobs`, or while they cannot be written, snapshots stay in memory."""

    def __init__(self, blobs: BlobStore | None = None) -> None:
        self._blobs = blobs
        self._lock = threading.Lock()
        # The wall clock, which the blobs expire by, goes on while a laptop sleeps.
        self._recent: TTLCache[tuple[str, Path], Snapshot] = TTLCache(
            MAX_RECENT_PATHS, RENEW_SECONDS, time.time, lambda snapshot: len(snapshot.entries) + 100
        )
        self._unsaved: LRUCache[str, Snapshot] = LRUCache(MAX_UNSAVED_BYTES, _bytes_in_memory)

    def offload(self, entries: Iterable[tuple[Label, Entry]]) -> Iterator[tuple[Label, Entry]]:
        """The same entries in any order, with their contents moved to disk a few at a time."""
        batch, size = [], 0
        for label, entry in entries:
            if not entry.is_in_memory:
                yield label, entry
                continue
            batch.append((label, entry))
            size += entry.size
            if size >= BATCH_BYTES:
                yield from self._offload_batch(batch)
                batch, size = [], 0
        yield from self._offload_batch(batch)

    def recent(self, id: str, root: Path) -> Snapshot | None:
        """One that was kept or loaded so lately that it needs no renewal."""
        with self._lock:
            return self._recent.get((id, root))

    def keep(self, snapshot: Snapshot) -> None:
        """So that `load` finds it, in any process, for as long as it is asked for at least once a day."""
        saved = Snapshot(snapshot.root, dict(self.offload(snapshot.entries.items())))
        is_saved = False
        if self._blobs and not any(entry.is_in_memory for entry in saved.entries.values()):
            self._blobs.renew({entry.digest for entry in saved.entries.values()})
            is_saved = self._blobs.save({saved.id: saved.listing()})  # the id is the listing's digest
        with self._lock:
            if is_saved:
                self._recent[saved.id, saved.root] = saved
                self._unsaved.pop(saved.id, None)
            elif _bytes_in_memory(saved) <= MAX_UNSAVED_BYTES:
                self._unsaved[saved.id] = saved

    def load(self, id: str, root: Path) -> Snapshot | None:
        """None unless all of it is there. Roots with equal files share one id."""
        with self._lock:
            unsaved = self._unsaved.get(id)
        if unsaved:
            self.keep(snapshot := Snapshot(root, unsaved.entries))  # the disk may have room again
            return snapshot
        if not (self._blobs and self._blobs.renew([id])):
            return None
        try:
            listing = self._blobs.read(id).decode(errors="surrogateescape")
        except Unverifiable:
            return None
        files = [line.split(" ", 2) for line in listing.split("\0")[:-1]]
        sizes = self._blobs.renew({digest for _, digest, _ in files})
        if any(digest not in sizes for _, digest, _ in files):
            return None
        entries = {path: Entry(cast(Kind, kind), digest, sizes[digest], self._blobs) for kind, digest, path in files}
        snapshot = Snapshot(root, entries)
        with self._lock:
            self._recent[id, root] = snapshot
        return snapshot

    def _offload_batch(self, batch: list[tuple[Label, Entry]]) -> list[tuple[Label, Entry]]:
        if batch and self._blobs and self._blobs.save({entry.digest: entry.data for _, entry in batch}):
            return [(label, replace(entry, source=self._blobs)) for label, entry in batch]
        return batch


def _bytes_in_memory(snapshot: Snapshot) -> int:
    return PATH_BYTES + sum(PATH_BYTES + entry.size * entry.is_in_memory for entry in snapshot.entries.values())
