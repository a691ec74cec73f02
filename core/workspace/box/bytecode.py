"""Keeps Python's bytecode from job to job, as a developer's own checkout does.

What a job compiled is never kept, since it could have been forged. It only shows which files are worth it:
the next judge has those compiled, before any of its job's code runs.
"""

import contextlib
import marshal
import os
import py_compile
import subprocess
from collections.abc import Mapping
from importlib.util import cache_from_source
from pathlib import Path

MOST_BYTES = 64 * 2**20
LEAST_TO_REWRITE = 10
"""Starting pytest's rewriter costs more than it saves on fewer files."""
MODIFIED = 1_000_000_000
"""Older pytest knows a test file by its time and size, so one that has not changed must keep its time."""

# These functions are pytest's private ones. If they change, this fails, and pytest does the work in the job.
_REWRITER = """import os, pathlib, sys
from _pytest.assertion import rewrite
for path in map(pathlib.Path, os.fsdecode(sys.stdin.buffer.read()).split("\\0")):
    try:
        facts, code = rewrite._rewrite_test(path.absolute(), None)
    except (SyntaxError, ValueError):
        continue
    rewrite._write_pyc(None, code, facts, path.parent / "__pycache__" / (path.stem + rewrite.PYC_TAIL))
"""


class Bytecode:
    def __init__(self, store: int, files: Mapping[str, str]) -> None:
        """`store` is a file that only judges can reach, and `files` has each path's digest."""
        self._store = store
        self._sources = {path: digest for path, digest in files.items() if path.endswith(".py")}
        if any("__pycache__" in path for path in files):  # it could pass for what is compiled here
            self._sources = {}
        self._kept: dict[str, tuple[str, str, bytes]]
        """By the compiled file's path: its source, the digest of that when it was compiled, and its content."""
        try:
            self._kept = marshal.loads(os.pread(store, os.fstat(store).st_size, 0))
        except (EOFError, ValueError):  # this is the first job, or the last was stopped as it wrote
            self._kept = {}

    def lay_out(self, python: str) -> None:
        """`python` is the one that has the tests' pytest."""
        earlier, self._kept, stale = self._kept, {}, {}
        for cached, (path, digest, code) in earlier.items():
            if Path(path).is_symlink():  # its digest says nothing of its target
                continue
            with contextlib.suppress(OSError, KeyError):
                is_fresh = digest == self._sources[path]
                Path(cached).parent.mkdir(exist_ok=True)
                os.utime(path, (MODIFIED, MODIFIED))
                if not is_fresh:
                    stale[cached] = path
                    continue
                self._kept[cached] = path, digest, code
                if code:
                    Path(cached).write_bytes(code)
        room = MOST_BYTES - sum(len(code) for *_, code in self._kept.values())
        for cached, path in _compile(stale, python).items() if room > 0 else ():
            code = Path(cached).read_bytes() if Path(cached).is_file() else b""
            room -= len(code)
            self._kept[cached] = path, self._sources[path], code if room > 0 else b""

    def save(self) -> None:
        for folder in {path.rpartition("/")[0] for path in self._sources}:
            with contextlib.suppress(OSError):
                for cached in Path(folder, "__pycache__").iterdir():
                    path = str(Path(folder, f"{cached.name.partition('.')[0]}.py"))
                    if path in self._sources and len(self._kept) < 2 * len(self._sources):
                        self._kept.setdefault(str(cached), (path, "", b""))
        os.ftruncate(self._store, 0)
        os.pwrite(self._store, marshal.dumps(self._kept), 0)


def _compile(stale: Mapping[str, str], python: str) -> dict[str, str]:
    """Returns those that were tried."""
    plain = {cached: path for cached, path in stale.items() if cached == cache_from_source(path)}
    for path in plain.values():
        with contextlib.suppress(OSError, py_compile.PyCompileError):
            checked = py_compile.PycInvalidationMode.CHECKED_HASH
            py_compile.compile(path, dfile=str(Path.cwd() / path), doraise=True, invalidation_mode=checked)
    tests = {cached: path for cached, path in stale.items() if "-pytest-" in Path(cached).name}
    if len(tests) < LEAST_TO_REWRITE:
        return plain
    # Isolated, it imports nothing from the repository.
    subprocess.run([python, "-I", "-c", _REWRITER], input=os.fsencode("\0".join(tests.values())), check=False)
    return plain | tests
