"""What a toolchain may ask of the machine that passgate runs on."""

import os
import re
import shutil
import subprocess
from functools import cache
from pathlib import Path


@cache
def command_output(*command: str) -> str:
    """What a program prints, outside any repository. Empty if it is not installed, or fails."""
    try:
        done = subprocess.run(command, cwd="/", stdin=subprocess.DEVNULL, capture_output=True, text=True, timeout=10)
    except (OSError, subprocess.TimeoutExpired):
        return ""
    return "" if done.returncode else done.stdout.strip()


def prefix(program: str | Path) -> list[Path]:
    """The folders of a program's installation that it needs to run. The rest of such a prefix may be private."""
    if not (found := shutil.which(program)) or (above := Path(found).resolve().parents[1]) == Path("/usr"):
        return []
    return [above / name for name in ("bin", "lib", "boot", "libexec", "include") if (above / name).is_dir()]


def variables(pattern: str) -> dict[str, str]:
    return {name: value for name, value in os.environ.items() if re.fullmatch(pattern, name)}


def files(*names: str) -> dict[str, bytes]:
    """Those of the home folder's that can be read."""
    paths = {name: Path.home() / name for name in names}
    return {name: path.read_bytes() for name, path in paths.items() if os.access(path, os.R_OK) and path.is_file()}


def variables_named_in(files: dict[str, bytes]) -> dict[str, str]:
    """Those that the user's own settings refer to, as `${NAME}` or `${env.NAME}`."""
    names = {name.decode() for data in files.values() for name in re.findall(rb"\$\{(?:env\.)?(\w+)", data)}
    return {name: os.environ[name] for name in names - {"HOME", "PATH"} if name in os.environ}
