"""Installs the other proxies, by the hashes in peers.lock, into a folder that git ignores."""

import filecmp
import shutil
import subprocess
import sys
import venv
from pathlib import Path

LOCK = Path(__file__).with_name("peers.lock")
FOLDER = Path(__file__).parents[2] / ".peers"


def install() -> Path:
    """Returns the folder of their commands."""
    installed, commands = FOLDER / LOCK.name, FOLDER / "bin"
    if not (installed.exists() and filecmp.cmp(LOCK, installed, shallow=False)):
        print(f"Installing the peers into {FOLDER}. This takes a few minutes, once.", file=sys.stderr)
        venv.create(FOLDER, clear=True, symlinks=True, with_pip=True)
        subprocess.run([commands / "pip", "install", "--quiet", "--require-hashes", "-r", LOCK], check=True)
        shutil.copy(LOCK, installed)
    return commands
