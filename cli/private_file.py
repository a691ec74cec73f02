"""Opens an output file that only its owner can read, since it may hold prompts and code."""

import os
import stat
from pathlib import Path
from typing import BinaryIO


def open_private(path: Path) -> BinaryIO:
    file = open(path, "wb", opener=lambda name, flags: os.open(name, flags, 0o600))  # noqa: SIM115
    if stat.S_ISREG(os.fstat(file.fileno()).st_mode):  # it may have been there before
        os.fchmod(file.fileno(), 0o600)
    return file
