"""The image for an environment: the base, python3 and the language's packages."""

import hashlib
import io
import json
import re
import tarfile
from collections import deque
from collections.abc import Sequence
from typing import TYPE_CHECKING

from passgate.jobs import PROJECT_FOLDER, BuildSettings, Environment, Progress, SandboxUnavailable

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
# An installer's own account says more than the engine's exit status.
_COMPLAINTS = ("E: ", "ERROR: ", "npm ERR! ", "npm error ", "[ERROR] ")
_BOILERPLATE = re.compile(r"complete log|_logs/|\[Help 1\] http|[Rr]e-run Maven|For more information|^\S+( \S+)?\s*$")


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
    runs = [f"RUN {json.dumps(['sh', '-c', script, 'sh', *names])}\n" for script, names in steps if names]
    if (own := environment.workspace) and own.scripts:
        runs.append(f"COPY project {PROJECT_FOLDER}\nWORKDIR {PROJECT_FOLDER}\n")
        runs += [f"RUN {json.dumps(['sh', '-c', script])}\n" for script in own.scripts]
    return f"FROM {base}\nUSER root\n{''.join(runs)}"


def _context(environment: Environment, build: BuildSettings) -> dict[str, bytes]:
    own = environment.workspace.files if environment.workspace else ()
    return {"Dockerfile": recipe(environment, build).encode(), **{f"project/{name}": data for name, data in own}}


def _archive(files: dict[str, bytes]) -> io.BytesIO:
    archive = io.BytesIO()
    with tarfile.open(fileobj=archive, mode="w") as tar:
        for name, data in files.items():
            member = tarfile.TarInfo(name)
            member.size = len(data)
            tar.addfile(member, io.BytesIO(data))
    archive.seek(0)
    return archive


def tag(environment: Environment, build: BuildSettings) -> str:
    digest = hashlib.sha256(recipe(environment, build).encode())
    if environment.workspace and environment.workspace.files:
        digest.update(repr(environment.workspace.files).encode())
    return "passgate-sandbox:" + digest.hexdigest()[:16]


def ensure(api: "APIClient", environment: Environment, build: BuildSettings, progress: Progress) -> None:
    """Build the image unless the engine has it. This blocks."""
    name = tag(environment, build)
    if api.images(name, quiet=True):
        return
    base = environment.image or build.base
    progress(f"Building {name} for {environment.name}, from {base}. This happens once.")
    recent: deque[str] = deque(maxlen=2)
    messages = api.build(
        fileobj=_archive(_context(environment, build)),
        custom_context=True,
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
            if line.startswith(_COMPLAINTS) and not _BOILERPLATE.search(line):
                recent.append(line[:300])
            if line.strip():
                progress(line.strip())
