"""Carries compiled files from a baseline's run to the runs that follow, as a developer's own checkout keeps them."""

import io
import os
import zipfile
from collections.abc import Mapping, Sequence
from pathlib import Path

MAX_BYTES = 3 * 2**20
_EPOCH = 1_000_000_000


def restore(archive: bytes, digests: Mapping[str, str], suffixes: tuple[str, ...]) -> dict[str, str]:
    """Returns each file with its source. A source's time is made from its content, so a stale file is noticed."""
    sources = {}
    for path, digest in digests.items():
        if path.endswith(suffixes):
            os.utime(path, (0, _EPOCH + int(digest[:7], 16)), follow_symlinks=False)
            sources[Path(path).parent, Path(path).stem] = path
    restored = {}
    if archive:
        with zipfile.ZipFile(io.BytesIO(archive)) as cached:
            for name in cached.namelist():
                source = sources.get((Path(name).parent.parent, Path(name).name.partition(".")[0]))
                if source and name not in digests and not Path(source).is_symlink():
                    restored[cached.extract(name)] = source
    return restored


def collect(globs: Sequence[str]) -> bytes:
    archive = io.BytesIO()
    with zipfile.ZipFile(archive, "w", zipfile.ZIP_DEFLATED, compresslevel=1, strict_timestamps=False) as cached:
        for path in (path for glob in globs for path in Path().glob(glob)):
            if path.is_file() and archive.tell() + path.stat().st_size < MAX_BYTES:
                cached.write(path)
    return archive.getvalue() if globs else b""
