"""Carries compiled files from a baseline's run to the runs that follow, as a developer's own checkout keeps them."""

import hashlib
import io
import struct
import zipfile
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path

MAX_BYTES = 32 * 2**20
_OUTSIDE = ".git/outside"
"""Goes before an absolute path in the archive. No file of a snapshot is named so."""
_TIME = slice(8, 12)
"""Where a .pyc file names its source's time: see PEP 552."""


def restore(archive: bytes, digests: Mapping[str, str], suffixes: tuple[str, ...], outside: bool) -> dict[str, str]:
    """Only what was compiled from a source as it now is. Returns each file with that source."""
    if not archive:
        return {}
    sources, restored = _sources(digests, suffixes), {}
    with zipfile.ZipFile(io.BytesIO(archive)) as cached:
        for entry in cached.infolist():
            name, digest, then = entry.filename, entry.comment[4:].decode(), entry.comment[:4]
            if name.startswith(_OUTSIDE):
                if outside:
                    _write(Path(name.removeprefix(_OUTSIDE)), cached.read(entry))
                continue
            source, data = sources.get(_place(name)), cached.read(entry)
            if source and (digests[source], data[_TIME]) == (digest, then) and name not in digests:
                _write(Path(name), data[: _TIME.start] + _time_of(source) + data[_TIME.stop :])
                restored[name] = source
    return restored


def matching(globs: Iterable[str]) -> set[str]:
    return {str(path) for glob in globs for path in Path(Path(glob).root).glob(glob.lstrip("/"))}


def pack(paths: Sequence[str], files: Iterable[str], suffixes: tuple[str, ...]) -> bytes:
    if not paths:
        return b""
    archive, sources = io.BytesIO(), _sources(files, suffixes)
    with zipfile.ZipFile(archive, "w") as cached:
        for path in map(Path, paths):
            entry, source = zipfile.ZipInfo(str(path)), sources.get(_place(str(path)))
            if path.is_absolute():
                entry.filename = f"{_OUTSIDE}{path}"
            elif source:  # as the run left it
                entry.comment = _time_of(source) + hashlib.sha256(Path(source).read_bytes()).hexdigest()[:32].encode()
            else:
                continue
            if path.is_file() and archive.tell() + path.stat().st_size < MAX_BYTES:
                cached.writestr(entry, path.read_bytes(), zipfile.ZIP_DEFLATED, 1)
    return archive.getvalue()


def _sources(files: Iterable[str], suffixes: tuple[str, ...]) -> dict[tuple[Path, str], str]:
    paths = (Path(file) for file in files if file.endswith(suffixes))
    return {(path.parent, path.stem): str(path) for path in paths if path.is_file() and not path.is_symlink()}


def _place(compiled: str) -> tuple[Path, str]:
    """Of its source."""
    return Path(compiled).parent.parent, Path(compiled).name.rpartition(".cpython-")[0]


def _time_of(source: str) -> bytes:
    return struct.pack("<I", int(Path(source).stat().st_mtime) & 0xFFFFFFFF)


def _write(file: Path, data: bytes) -> None:
    file.parent.mkdir(parents=True, exist_ok=True)
    file.write_bytes(data)
