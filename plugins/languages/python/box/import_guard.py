"""Keeping the judge from importing a file that the candidate wrote, whatever the tests add to sys.path."""

import os
import sys
from importlib.machinery import ModuleSpec, PathFinder
from pathlib import Path
from typing import Any

_folders: list[str] = []


class SealedFinder(PathFinder):
    @classmethod
    def find_spec(cls, fullname: str, path: Any = None, target: Any = None) -> ModuleSpec | None:
        return PathFinder.find_spec(fullname, _folders if path is None else path, target)


def seal_imports() -> None:
    _folders[:] = [folder for folder in sys.path if Path(folder).is_dir() and not os.access(folder, os.W_OK)]
    sys.meta_path[:] = [SealedFinder if finder is PathFinder else finder for finder in sys.meta_path]
