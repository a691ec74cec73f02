"""Snapshots on disk: what outlives a process, what is shared, and what a bad disk costs."""

import os
import sqlite3
import stat
import subprocess
import sys
import time
import tracemalloc
from contextlib import ExitStack, closing

import pytest

from passgate.checks import Unverifiable
from passgate.verify.workspace import blob_store
from passgate.verify.workspace.blob_store import BlobStore
from passgate.verify.workspace.scanner import Scanner
from passgate.verify.workspace.snapshot_store import SnapshotStore
from tests.support.repositories import commit, git, write
from tests.support.workspaces import ECOSYSTEMS, snapshot_of

FILES = {"zqname.py": "zqtext = 1", "empty": "", os.fsdecode(b"a b\n\xff"): b"\0\xff"}


@pytest.fixture
def folder(tmp_path):
    return tmp_path / "store"


@pytest.fixture
def blobs(folder):
    """Each call is as a new process."""
    with ExitStack() as stack:
        yield lambda: stack.enter_context(closing(BlobStore(folder)))


def kept(blobs, files=FILES):
    SnapshotStore(blobs()).keep(snapshot := snapshot_of(files))
    return snapshot


def load(blobs, snapshot):
    return SnapshotStore(blobs()).load(snapshot.id, snapshot.root)


def sql(folder, query):
    with closing(sqlite3.connect(folder / "snapshots.db", isolation_level=None)) as database:
        return database.execute(query).fetchall()


def test_another_process_loads_all_of_a_snapshot(blobs):
    snapshot = kept(blobs)
    loaded = load(blobs, snapshot)
    assert (loaded.id, dict(loaded.contents_with({}))) == (snapshot.id, dict(snapshot.contents_with({})))
    assert load(blobs, snapshot_of({"never": "kept"})) is None


def test_the_disk_shows_no_text_no_path_and_no_digest_and_is_the_owners_alone(blobs, folder):
    snapshot = kept(blobs)
    left = b"".join(path.read_bytes() for path in folder.iterdir())
    digests = [snapshot.id, *(entry.digest for entry in snapshot.entries.values())]
    assert [
        mark for mark in (b"zqtext", b"zqname", *map(str.encode, digests), *map(bytes.fromhex, digests)) if mark in left
    ] == []
    assert {stat.S_IMODE(path.stat().st_mode) for path in (folder, *folder.glob("*.db*"))} == {0o700, 0o600}


def test_git_does_not_see_a_store_in_its_repository(blobs, tmp_path):
    before = Scanner(commit(tmp_path, {"a.py": ""}), ECOSYSTEMS).snapshot()
    kept(blobs)
    git(tmp_path, "add", "-A")
    assert Scanner(tmp_path, ECOSYSTEMS).snapshot().id == before.id


def test_worktrees_share_their_contents_and_hold_none_in_memory(blobs, folder, tmp_path):
    files = {f"{n}.bin": os.urandom(2**18) for n in range(40)}
    roots = [write(tmp_path / name, files | {"own": name}) for name in "ab"]
    store = SnapshotStore(blobs())
    store.keep(snapshot_of({"imports": "the cipher"}))
    tracemalloc.start()
    snapshots = [Scanner(root, ECOSYSTEMS, store=store).snapshot() for root in roots]
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 5 * 2**20
    assert sql(folder, "SELECT count(*) FROM blobs") == [(2 + 40 + 2,)]
    assert snapshots[1].read("7.bin") == files["7.bin"]


def test_what_no_task_has_used_for_a_day_is_deleted(blobs, folder, monkeypatch):
    used, unused = kept(blobs, {"shared": "1", "a": "2"}), kept(blobs, {"shared": "1", "b": "3"})
    began = time.time()
    for day in (1, 2, 3):
        monkeypatch.setattr(time, "time", lambda day=day: began + day * 86_400)
        blobs().collect()
        assert load(blobs, used).read("shared") == b"1"
    assert (load(blobs, unused), sql(folder, "SELECT count(*) FROM blobs")) == (None, [(3,)])


def test_on_a_full_disk_a_snapshot_waits_in_memory_and_older_ones_still_load(blobs, monkeypatch, caplog):
    older, store, snapshot = kept(blobs), SnapshotStore(blobs()), snapshot_of({"new": "text"})
    monkeypatch.setattr(blob_store, "PAUSE_SECONDS", 0)
    with monkeypatch.context() as full:
        full.setattr(blob_store, "MIN_FREE_BYTES", 2**62)
        store.keep(snapshot)
        assert store.load(snapshot.id, snapshot.root).read("new") == b"text"
        assert (load(blobs, snapshot), load(blobs, older).id) == (None, older.id)
    assert "is nearly full" in caplog.text
    store.load(snapshot.id, snapshot.root)
    assert load(blobs, snapshot).read("new") == b"text"


def test_a_file_that_is_no_database_costs_only_durability(blobs, folder):
    write(folder, {"snapshots.db": "junk" * 1000})
    store, snapshot = SnapshotStore(blobs()), snapshot_of(FILES)
    store.keep(snapshot)
    assert (store.load(snapshot.id, snapshot.root).id, load(blobs, snapshot)) == (snapshot.id, None)


def test_a_damaged_content_is_never_served_and_can_be_saved_again(blobs, folder):
    snapshot = kept(blobs)
    sql(folder, "UPDATE blobs SET data = zeroblob(40) WHERE name IN (SELECT name FROM uses WHERE size = 10)")
    with pytest.raises(Unverifiable, match="damaged"):
        load(blobs, snapshot).read("zqname.py")
    assert load(blobs, snapshot) is None
    assert load(blobs, kept(blobs)).read("zqname.py") == b"zqtext = 1"


WRITER = """
import os, pathlib, sys
from passgate.verify.workspace.blob_store import BlobStore
store = BlobStore(pathlib.Path(sys.argv[1]))
assert all(store.save({str(n): bytes([n]) * 50_000}) for n in range(100))

class Fatal(dict):
    def items(self):
        yield "half", bytes(2**23)
        os._exit(0)

store.save(Fatal())
"""


@pytest.mark.slow
def test_two_processes_write_at_once_and_die_in_mid_write(blobs, folder):
    writers = [subprocess.Popen([sys.executable, "-c", WRITER, folder]) for _ in range(2)]
    assert [writer.wait() for writer in writers] == [0, 0]
    store = blobs()
    assert [store.read(str(n)) == bytes([n]) * 50_000 for n in range(100)] == [True] * 100
    assert (store.renew(["half"]), store.save({"more": b""})) == ({}, True)
