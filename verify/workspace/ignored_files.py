"""The files that git ignores, and that the tests get all the same. This blocks."""

import os
import re
from collections.abc import Iterator, Sequence
from itertools import islice
from pathlib import Path

from pathspec import GitIgnoreSpec

from passgate.checks import Unverifiable
from passgate.verify.workspace import git, repository_settings, secret_files
from passgate.verify.workspace.ecosystems import Ecosystems
from passgate.verify.workspace.snapshots import MAX_BYTES, MAX_FILES, Entry, Snapshot

MAX_UNLISTED_BYTES = 2**20
MAX_UNLISTED_TOTAL = 16 * 2**20
MAX_FILES_PER_FOLDER = 200

_BUILT = re.compile(r"\.(?:so|o|a|dll|dylib|exe|class|jar|wasm|node|pyc|pyd|whl|log|map)$|(?:^|/)(?:build|dist|out)/")


def find(snapshot: Snapshot, patterns: Sequence[str], ecosystems: Ecosystems, own_files: Sequence[Path]) -> Snapshot:
    """`own_files` are passgate's, which no test gets."""
    root = snapshot.root
    if not root.is_dir():
        return Snapshot(root, {})
    tops = git.list_ignored(root)
    found = dict(_needed(snapshot, tops, ecosystems)) | dict(_listed(root, tops, patterns))
    private = tuple(str(path.relative_to(root)) for path in own_files if path.is_relative_to(root))
    return Snapshot(root, {path: found[path] for path in found.keys() - snapshot.paths if not path.startswith(private)})


def _listed(root: Path, tops: Sequence[str], patterns: Sequence[str]) -> Iterator[tuple[str, Entry]]:
    if not patterns:
        return
    if secret := next(filter(secret_files.has_secret_name, patterns), None):
        raise Unverifiable(
            f"{repository_settings.FILE}: files: {secret} may hold secrets, so no sandbox gets it."
            " Give the tests harmless values under `env`",
            code="bad_settings",
        )
    try:
        spec, room = GitIgnoreSpec.from_lines(pattern.removeprefix("./") for pattern in patterns), MAX_BYTES
    except ValueError as error:
        raise Unverifiable(f"{repository_settings.FILE}: files: {error}", code="bad_settings") from None
    for path in (path for top in tops for path in islice(_files(root, top), MAX_FILES)):
        if spec.match_file(path) and not secret_files.has_secret_name(path):
            if not (entry := _read(root / path, room)):
                raise Unverifiable(
                    f"{repository_settings.FILE}: files: {path} is a link, unreadable or too large", code="bad_settings"
                )
            room -= len(entry.data)
            yield path, entry


def _needed(snapshot: Snapshot, tops: Sequence[str], ecosystems: Ecosystems) -> Iterator[tuple[str, Entry]]:
    """Data that lies among the tests, or that some code names. Code is never brought: it may be a stale build."""
    tools, room = GitIgnoreSpec.from_lines(ecosystems.ignored), MAX_UNLISTED_TOTAL
    candidates = {}
    for top in (top for top in tops if not (tools.match_file(top) or re.search(r"(?:^|/)\.[^/]*/", top))):
        paths = list(islice(_files(snapshot.root, top), MAX_FILES_PER_FOLDER + 1))
        for path in paths if len(paths) <= MAX_FILES_PER_FOLDER else ():
            if not (ecosystems.is_code(path) or _BUILT.search(path) or ecosystems.is_always_ignored(path)):
                candidates[path] = {os.fsencode(Path(name).name) for name in (top, path)}
    code = (entry.data for path, entry in snapshot.entries.items() if candidates and ecosystems.is_code(path))
    quoted = {name for data in code for name in re.findall(rb"(?<=[\"'`/])[\w.@+-]++(?=[\"'`/])", data)}
    for path, names in candidates.items():
        if ecosystems.is_test(path) or not quoted.isdisjoint(names):
            entry = _read(snapshot.root / path, min(MAX_UNLISTED_BYTES, room))
            if entry and not secret_files.is_suspect(path, entry.data):
                room -= len(entry.data)
                yield path, entry


def _files(root: Path, top: str) -> Iterator[str]:
    if not top.endswith("/"):
        yield top
        return
    for folder, inner, names in os.walk(root / top):
        if ".git" in (*inner, *names):  # another checkout
            inner.clear()
            continue
        yield from (str(Path(folder, name).relative_to(root)) for name in sorted(names))


def _read(path: Path, max_bytes: int) -> Entry | None:
    """No link is followed."""
    try:
        if path.resolve() != path or not path.is_file() or path.stat().st_size > max_bytes:
            return None
        return Entry.of(path.read_bytes(), "program" if os.access(path, os.X_OK) else "file")
    except (OSError, RuntimeError):
        return None
