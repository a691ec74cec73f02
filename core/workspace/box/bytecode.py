"""Keeps Python's bytecode from job to job, as a developer's own checkout does.

What a job compiled is never kept, since it could have been forged. It only shows which files are worth it:
the next judge compiles those itself, before any of its job's code runs.
"""

import contextlib
import marshal
import os
import py_compile
from collections.abc import Mapping
from importlib.util import cache_from_source
from pathlib import Path

MOST_BYTES = 64 * 2**20


class Bytecode:
    def __init__(self, store: int, files: Mapping[str, str]) -> None:
        """`store` is a file that only judges can reach, and `files` has each path's digest."""
        self._store = store
        self._sources = {path: digest for path, digest in files.items() if path.endswith(".py")}
        try:
            self._kept: dict[str, tuple[str, bytes]] = marshal.loads(os.pread(store, os.fstat(store).st_size, 0))
        except (EOFError, ValueError):  # this is the first job, or the last was stopped as it wrote
            self._kept = {}

    def lay_out(self) -> None:
        earlier, self._kept, size = self._kept, {}, 0
        for path, (digest, code) in earlier.items():
            if path not in self._sources or size > MOST_BYTES:
                continue
            cached = Path(cache_from_source(path))
            with contextlib.suppress(OSError, py_compile.PyCompileError):
                if digest == self._sources[path]:
                    cached.parent.mkdir(exist_ok=True)
                    cached.write_bytes(code)
                else:
                    checked = py_compile.PycInvalidationMode.CHECKED_HASH
                    py_compile.compile(path, dfile=str(Path.cwd() / path), doraise=True, invalidation_mode=checked)
                    code = cached.read_bytes()
                self._kept[path] = self._sources[path], code
                size += len(code)

    def save(self) -> None:
        folders = {path.rpartition("/")[0] for path in self._sources}
        used = {folder for folder in folders if os.access(Path(folder, "__pycache__"), os.F_OK)}
        for path in self._sources:
            if path.rpartition("/")[0] in used and os.access(cache_from_source(path), os.F_OK):
                self._kept.setdefault(path, ("", b""))
        os.ftruncate(self._store, 0)
        os.pwrite(self._store, marshal.dumps(self._kept), 0)
