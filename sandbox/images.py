"""The image for an environment: the base, python3 and the language's packages."""

import hashlib
import io
import json
import re
from collections import deque
from collections.abc import Sequence
from typing import TYPE_CHECKING

from passgate.jobs import BuildSettings, Environment, Progress, SandboxUnavailable

if TYPE_CHECKING:
    from docker import APIClient

# Packages come as arguments, so that no name is read as shell.
_APT = (
    "apt-get update && DEBIAN_FRONTEND=noninteractive"
    ' apt-get install -y --no-install-recommends -- "$@" && rm -rf /var/lib/apt/lists/*'
)
_APT_UNLESS_PYTHON = f"command -v python3 || {{ {_APT}; }}"
_APT_UNLESS_PIP = f"python3 -m pip --version || {{ {_APT}; }}"
_PIP = 'PIP_BREAK_SYSTEM_PACKAGES=1 python3 -m pip install --no-cache-dir -- "$@"'


def recipe(environment: Environment, build: BuildSettings) -> str:
    base = environment.image or build.base
    if not re.fullmatch(r"\w[\w.:/@-]*", base):
        key = "the route's sandbox.image" if environment.image else "sandbox.build.base"
        raise SandboxUnavailable(f"{key} is not the name of an image: {base!r}")
    steps: list[tuple[str, Sequence[str]]] = [(_APT, sorted({"python3", *environment.apt}))]
    if environment.image:  # it may bring its own Python, and need not be Debian's
        steps = [(_APT_UNLESS_PYTHON, ["python3"]), (_APT, sorted(environment.apt))]
    if environment.pip:
        steps += [(_APT_UNLESS_PIP, ["python3-pip", "ca-certificates"]), (_PIP, environment.pip)]
    runs = (f"RUN {json.dumps(['sh', '-c', script, 'sh', *names])}\n" for script, names in steps if names)
    return f"FROM {base}\nUSER root\n{''.join(runs)}"


def tag(environment: Environment, build: BuildSettings) -> str:
    return "passgate-sandbox:" + hashlib.sha256(recipe(environment, build).encode()).hexdigest()[:16]


def ensure(api: "APIClient", environment: Environment, build: BuildSettings, progress: Progress) -> None:
    """Build the image unless the engine has it. This blocks."""
    name = tag(environment, build)
    if api.images(name, quiet=True):
        return
    base = environment.image or build.base
    progress(f"Building {name} for {environment.name}, from {base}. This happens once.")
    recent: deque[str] = deque(maxlen=2)
    messages = api.build(
        fileobj=io.BytesIO(recipe(environment, build).encode()),
        tag=name,
        # An engine that runs without a bridge gives a build no other way to the packages.
        network_mode=build.network or (None if api.networks(names=["bridge"]) else "host"),
        rm=True,
        forcerm=True,
        decode=True,
    )
    for message in messages:
        if error := message.get("error") or message.get("errorDetail", {}).get("message"):
            raise SandboxUnavailable(
                f"the sandbox image could not be built: {' '.join(recent) or error}. Check that the engine"
                f" can pull {base} (sandbox.build.base), that the packages exist, and that a build can reach them"
                " (try sandbox.build.network: host)."
            )
        text = message.get("stream") or ("" if message.get("progress") else message.get("status", ""))
        for line in re.sub(r"\x1b\[[0-9;]*m", "", text).splitlines():
            if line.startswith(
                ("E: ", "ERROR: ")
            ):  # apt's or pip's own account says more than the engine's exit status
                recent.append(line)
            if line.strip():
                progress(line.strip())
