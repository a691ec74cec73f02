"""Carries a task's baseline to the other replicas, which could not otherwise tell that it weakened the tests.

They see the same repository, so only what differs from its last commit has to travel.
"""

import asyncio
import base64
import json
import zlib
from pathlib import Path

from passgate.verify.task.session_stores import Store
from passgate.verify.workspace.snapshots import Entry, Snapshot

MAX_BYTES = 8 * 2**20


async def share(store: Store, key: str, baseline: Snapshot, committed: Snapshot | None) -> None:
    if packed := await asyncio.to_thread(_pack, baseline, committed):
        await store.put({key: packed})


async def fetch(store: Store, key: str, root: Path, committed: Snapshot | None) -> Snapshot | None:
    """It is another tree if there has been a commit since: compare its id."""
    packed = await store.get(key)
    return await asyncio.to_thread(_unpack, packed, root, committed) if packed else None


def _pack(baseline: Snapshot, committed: Snapshot | None) -> bytes | None:
    changed = {path: baseline.entries.get(path) for path in baseline.changed_from(committed or Snapshot(Path(), {}))}
    if sum(entry.size for entry in changed.values() if entry) > MAX_BYTES:
        return None
    files = {path: entry and (entry.kind, base64.b64encode(entry.data).decode()) for path, entry in changed.items()}
    return zlib.compress(json.dumps(files).encode(), 1)


def _unpack(packed: bytes, root: Path, committed: Snapshot | None) -> Snapshot:
    files = json.loads(zlib.decompress(packed))
    kept = {path: entry for path, entry in (committed.entries if committed else {}).items() if path not in files}
    written = {path: Entry.of(base64.b64decode(file[1]), file[0]) for path, file in files.items() if file}
    return Snapshot(root, kept | written)
