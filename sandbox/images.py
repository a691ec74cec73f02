"""The image for an environment: the base, python3 and the language's packages."""

import hashlib
import io
import json
import re
from collections import deque
from typing import TYPE_CHECKING

from passgate.jobs import BuildSettings, Environment, Progress, SandboxUnavailable

if TYPE_CHECKING:
    from docker import APIClient

# Packages come as arguments, so that no name is read as shell.
_INSTALL = (
    "apt-get update && DEBIAN_FRONTEND=noninteractive"
    ' apt-get install -y --no-install-recommends -- "$@" && rm -rf /var/lib/apt/lists/*'
)


def recipe(environment: Environment, build: BuildSettings) -> str:
    if not re.fullmatch(r"\w[\w.:/@-]*", build.base):
        raise SandboxUnavailable(f"sandbox.build.base is not the name of an image: {build.base!r}")
    command = ["sh", "-c", _INSTALL, "sh", *sorted({"python3", *environment.apt})]
    return f"FROM {build.base}\nUSER root\nRUN {json.dumps(command)}\n"


def tag(environment: Environment, build: BuildSettings) -> str:
    return "passgate-sandbox:" + hashlib.sha256(recipe(environment, build).encode()).hexdigest()[:16]


def ensure(api: "APIClient", environment: Environment, build: BuildSettings, progress: Progress) -> None:
    """Build the image unless the engine has it. This blocks."""
    name = tag(environment, build)
    if api.images(name, quiet=True):
        return
    progress(f"Building {name} for {environment.name}, from {build.base}. This happens once.")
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
                f" can pull {build.base} (sandbox.build.base) and that a build can reach Debian's packages"
                " (try sandbox.build.network: host)."
            )
        text = message.get("stream") or ("" if message.get("progress") else message.get("status", ""))
        for line in re.sub(r"\x1b\[[0-9;]*m", "", text).splitlines():
            if line.startswith("E: "):  # apt's own account says more than the engine's exit status
                recent.append(line)
            if line.strip():
                progress(line.strip())
