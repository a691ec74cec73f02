"""Reads a root into a snapshot. This blocks. It never writes to the root, and follows no link."""

import contextlib
import errno
import os
import posixpath
import re
import stat
import threading
import time
from collections.abc import Iterator, Mapping, Sequence
from functools import partial
from itertools import chain
from operator import attrgetter
from pathlib import Path
from typing import NamedTuple

from passgate.checks import Unverifiable
from passgate.verify.workspace import git, secret_files
from passgate.verify.workspace.ecosystems import Ecosystems
from passgate.verify.workspace.snapshot_store import SnapshotStore
from passgate.verify.workspace.snapshots import Entry, Kind, Snapshot, refuse_if_large

SETTLED_NS = 3 * 10**9
"""A file changed more lately than this may change again and keep its times, so it is read again."""
MAX_NESTED = 8
_GONE = (errno.ENOENT, errno.ENOTDIR, errno.ELOOP)
_KINDS: dict[str, Kind] = {"100755": "program", "120000": "link"}

Stamp = tuple[int, ...]
_stamp_of = attrgetter("st_ino", "st_mode", "st_size", "st_mtime_ns", "st_ctime_ns")


class _Listing(NamedTuple):
    names_hash: int
    folders: dict[str, list[str]]
    """The paths in each folder. Every folder above one is listed before it."""


class _Folder(NamedTuple):
    """Its own files, as they were last seen."""

    entries: dict[str, Entry]
    stamps: dict[str, Stamp]
    """Of those that had settled."""
    size: int = 0


_UNSEEN = _Folder({}, {})


class Scanner:
    def __init__(
        self, root: Path, ecosystems: Ecosystems, own_files: Sequence[Path] = (), store: SnapshotStore | None = None
    ) -> None:
        self._store = store or SnapshotStore()
        self._root = root
        self._ecosystems = ecosystems
        self._own = tuple(str(path.relative_to(root)) for path in own_files if path.parent.is_relative_to(root))
        self._lock = threading.Lock()
        self._folders: dict[tuple[str, str], _Folder] = {}
        """By repository and path."""
        self._listings: dict[str, _Listing] = {}
        """By repository."""
        self._latest: Snapshot | None = None
        self._committed: tuple[str, Snapshot | None] | None = None

    def snapshot(self) -> Snapshot:
        if not self._root.is_dir():
            raise Unverifiable(
                f"the workspace's root is not a folder that the proxy can see: {self._root}",
                code="workspace_unavailable",
            )
        with self._lock:
            try:
                folders = self._scan()
            except OSError as error:
                raise Unverifiable(
                    f"{error.filename} in the workspace cannot be read ({error.strerror}):"
                    " let the proxy's user read it, or list it in .gitignore",
                    code="workspace_unavailable",
                ) from None
            if not self._latest or _entries_of(folders) != _entries_of(self._folders):
                self._latest = Snapshot(self._root, dict(chain(*(each.entries.items() for each in folders.values()))))
            self._folders = folders
            return self._latest

    def _scan(self) -> dict[tuple[str, str], _Folder]:
        """Most files are as they were, and cost one `stat`. Only the others are opened."""
        with contextlib.ExitStack() as stack:
            found = dict(self._walk(self._open("", stack), "", 0))
        folders = {key: each for key, each in found.items() if isinstance(each, _Folder)}
        changed = {key: each for key, each in found.items() if not isinstance(each, _Folder)}
        sizes = [status.st_size for statuses in changed.values() for status in statuses.values()]
        refuse_if_large(
            len(sizes) + sum(len(each.entries) for each in folders.values()),
            sum(sizes) + sum(each.size for each in folders.values()),
        )
        read = dict(self._store.offload(chain(*(self._entries(key, each) for key, each in changed.items()))))
        settled = {path: stamp for path, stamp in read if stamp}
        entries = {path: entry for (path, _), entry in read.items()}
        for key, statuses in changed.items():
            own = {path: entries[path] for path in statuses if path in entries}
            stamps = {path: settled[path] for path in own if path in settled}
            folders[key] = _Folder(own, stamps, sum(entry.size for entry in own.values()))
        return {key: folders[key] for key in found}

    def _entries(
        self, key: tuple[str, str], statuses: Mapping[str, os.stat_result]
    ) -> Iterator[tuple[tuple[str, Stamp | None], Entry]]:
        """Each comes with its path, and its stamp if that can be trusted."""
        settled, before = time.time_ns() - SETTLED_NS, self._folders.get(key, _UNSEEN)
        with _unless_gone(), contextlib.ExitStack() as stack:
            folder = self._open(key[1], stack)
            for path, first_look in statuses.items():
                earlier = before.entries.get(path)
                if earlier and before.stamps.get(path) == _stamp_of(first_look):
                    yield (path, before.stamps[path]), earlier
                elif (status := _status(posixpath.basename(path), folder)) and (
                    entry := self._read(path, folder, status)
                ):
                    is_same = earlier and (earlier, earlier.mode) == (entry, entry.mode)
                    if not is_same:
                        self._latest = None
                    trusted = _stamp_of(status) if status.st_ctime_ns < settled else None
                    yield (path, trusted), earlier if earlier and is_same else entry

    def committed(self, revision: str = "HEAD") -> Snapshot | None:
        if not (commit := git.resolve_commit(self._root, revision)):
            return None
        with self._lock:
            if not self._committed or self._committed[0] != commit:
                entries = dict(self._store.offload(self._committed_entries("", commit, 0)))
                self._committed = commit, Snapshot(self._root, entries) if entries else None
            return self._committed[1]

    def _committed_entries(self, prefix: str, commit: str, depth: int) -> Iterator[tuple[str, Entry]]:
        folder = self._root / prefix
        listed = [row for row in git.list_tree(folder, commit) if self._is_included(prefix + row[0])]
        refuse_if_large(len(listed), sum(size for *_, size in listed))
        files = [row for row in listed if row[1] != git.SUBMODULE]
        for (path, mode, *_), data in zip(files, git.read_objects(folder, [row[2:] for row in files]), strict=True):
            yield prefix + path, self._entry(prefix + path, data, _KINDS.get(mode, "file"))
        for path, mode, pinned, _ in listed:
            if mode == git.SUBMODULE and depth < MAX_NESTED and self._is_repository(prefix + path):
                yield from self._committed_entries(f"{prefix}{path}/", pinned, depth + 1)

    def _is_included(self, path: str) -> bool:
        ours = path.startswith(self._own) and any(re.match(rf"{re.escape(own)}($|[-./])", path) for own in self._own)
        return not (ours or self._ecosystems.is_always_ignored(path))

    def _is_repository(self, path: str) -> bool:
        folder = self._root / path
        return folder.resolve() == folder and (folder / ".git").exists() and not git.is_worktree(folder)

    def _walk(
        self, root: int, prefix: str, depth: int
    ) -> Iterator[tuple[tuple[str, str], _Folder | dict[str, os.stat_result]]]:
        """Each folder as it was last seen, or else the status of each of its files."""
        gone, lstat = set(), partial(os.stat, dir_fd=root, follow_symlinks=False)
        for folder, paths in self._listing(prefix).items():
            status = _status(folder or ".", root)
            if folder.rpartition("/")[0] in gone or not (status and stat.S_ISDIR(status.st_mode)):
                gone.add(folder)  # a link may have taken its place
                continue
            known = self._folders.get((prefix, folder))
            with _unless_gone():
                is_settled = known and len(known.entries) == len(paths) and list(known.stamps) == paths
                if known and is_settled and list(map(_stamp_of, map(lstat, paths))) == list(known.stamps.values()):
                    yield (prefix, folder), known
                    continue
            statuses = {path: status for path in paths if (status := _status(path, root))}
            inner = [path for path, status in statuses.items() if stat.S_ISDIR(status.st_mode)]
            yield (
                (prefix, folder),
                {path: status for path, status in statuses.items() if not stat.S_ISDIR(status.st_mode)},
            )
            for path in inner:
                if depth < MAX_NESTED and self._is_repository(path):
                    yield from self._walk(root, f"{path}/", depth + 1)

    def _listing(self, prefix: str) -> dict[str, list[str]]:
        tracked, others = git.list_files(self._root / prefix, self._ecosystems.ignored)
        refuse_if_large(len(tracked) + len(others), 0)
        names_hash = hash((*tracked, "", *others))
        if (known := self._listings.get(prefix)) and known.names_hash == names_hash:
            return known.folders
        beside = self._ecosystems.build_folders
        manifests = (name.rpartition("/") for name in (*tracked, *others))
        built = tuple(f"{folder}{slash}{beside[name]}/" for folder, slash, name in manifests if name in beside)
        names = [
            *dict.fromkeys(tracked),
            *(name for name in others if not (name.startswith(built) or secret_files.has_secret_name(name))),
        ]
        folders: dict[str, list[str]] = {"": []}
        for path in filter(self._is_included, (prefix + name for name in names)):
            above = folder = path.rpartition("/")[0]
            while above not in folders:
                folders[above], above = [], above.rpartition("/")[0]
            folders[folder].append(path)
        self._listings[prefix] = _Listing(names_hash, dict(sorted(folders.items())))
        return self._listings[prefix].folders

    def _open(self, path: str, stack: contextlib.ExitStack) -> int:
        """One step at a time, since a link may have taken the place of any folder."""
        folder = None
        for part in [str(self._root), *filter(None, path.split("/"))]:
            if part == "..":
                raise FileNotFoundError(errno.ENOENT, part)
            folder = os.open(part, os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW, dir_fd=folder)
            stack.callback(os.close, folder)
        assert folder is not None
        return folder

    def _read(self, path: str, folder: int, status: os.stat_result) -> Entry | None:
        name = path.rpartition("/")[2]
        with _unless_gone():
            if stat.S_ISLNK(status.st_mode):
                return self._entry(path, os.fsencode(os.readlink(name, dir_fd=folder)), "link")
            if stat.S_ISREG(status.st_mode):
                with os.fdopen(os.open(name, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK, dir_fd=folder), "rb") as file:
                    data = file.read(status.st_size) or b""
                return Entry.of(data, "program" if status.st_mode & stat.S_IXUSR else "file", status.st_mode)
        return None

    def _entry(self, path: str, data: bytes, kind: Kind) -> Entry:
        """A link that names its target by the root's own path must still work in a box."""
        if kind == "link" and data.startswith(os.fsencode(self._root) + b"/"):
            data = os.path.relpath(data, os.fsencode((self._root / path).parent))
        return Entry.of(data, kind)


def _entries_of(folders: Mapping[tuple[str, str], _Folder]) -> list[object]:
    return [each.entries for each in folders.values()]


def _status(path: str, folder: int) -> os.stat_result | None:
    try:
        return os.stat(path, dir_fd=folder, follow_symlinks=False)
    except OSError as error:
        if error.errno not in _GONE:
            raise
        return None


@contextlib.contextmanager
def _unless_gone() -> Iterator[None]:
    """An agent may be at work while its files are read."""
    try:
        yield
    except OSError as error:
        if error.errno not in _GONE:
            raise
