"""Boxes as bubblewrap namespaces around the host's own python3."""

import asyncio
import os
import shutil
import socket
import stat
import subprocess
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from passgate.jobs import HOME, WORK_FOLDER, Dependencies, Environment, Progress, SandboxSettings, SandboxUnavailable
from passgate.sandbox import backend, seccomp
from passgate.sandbox.backend import Link, in_thread

PYTHON = "/usr/bin/python3"
# Programs and libraries only: the rest of /usr and /etc may hold applications and their keys.
VISIBLE = (
    "/bin",
    "/lib",
    "/lib64",
    "/usr/bin",
    "/usr/lib",
    "/usr/lib64",
    "/usr/libexec",
    "/usr/local/lib",
    "/usr/share",
    "/etc/alternatives",
    "/etc/ld.so.cache",
)
# Debian's JDK keeps part of itself here. Its `management` folder, which may hold a password, stays out.
VISIBLE_IN_ETC = ("java-*-openjdk/*.*", "java-*-openjdk/security", "maven/m2.conf", "maven/logging")


def _lendable(folder: Path) -> bool:
    """It is reached through no link, and by the user that bwrap runs as."""
    if not folder.is_dir() or folder.resolve() != folder:
        return False
    return os.geteuid() != 0 or all(path.stat().st_mode & stat.S_IXOTH for path in (folder, *folder.parents))


def _workspace_options(own: Dependencies, disk: int) -> Iterator[list[str]]:
    for folder in (WORK_FOLDER, HOME, "/var/tmp"):
        yield ["--size", str(disk), "--tmpfs", folder]
    for link, target in own.links:
        yield ["--symlink", target, link]
    for source, target in own.mounts:
        if _lendable(source):
            yield ["--ro-bind", str(source), target]


def _command(bwrap: str, rules: int, environment: Environment, disk: int) -> list[str]:
    options = [
        ["--unshare-all", "--unshare-user", "--disable-userns", "--hostname", "sandbox"],
        ["--uid", str(backend.NOBODY), "--gid", str(backend.NOBODY), "--cap-drop", "ALL"],
        ["--as-pid-1", "--die-with-parent", "--new-session", "--seccomp", str(rules)],
        *(
            ["--symlink", str(path.readlink()), str(path)]
            if path.is_symlink()
            else ["--ro-bind-try", str(path), str(path)]
            for path in map(Path, VISIBLE)
        ),
        *(["--ro-bind", str(path), str(path)] for pattern in VISIBLE_IN_ETC for path in Path("/etc").glob(pattern)),
        ["--proc", "/proc", "--dev", "/dev", "--mqueue", "/dev/mqueue"],
        # The box's user owns its namespaces, and could change their settings for the jobs that follow.
        ["--ro-bind", "/proc/sys", "/proc/sys"],
        ["--size", str(backend.SHM_BYTES), "--tmpfs", "/dev/shm"],
        ["--size", str(disk), "--tmpfs", "/tmp"],
        *(_workspace_options(environment.workspace, disk) if environment.workspace else ()),
        ["--remount-ro", "/dev", "--remount-ro", "/", "--chdir", "/"],
    ]
    return [bwrap, *(word for option in options for word in option), PYTHON, *backend.PYTHON_ARGUMENTS]


class Bubblewrap:
    def __init__(self, settings: SandboxSettings) -> None:
        self._settings = settings
        self._bwrap = ""
        # --die-with-parent follows the thread that spawned, so that thread has to last.
        self._spawner = ThreadPoolExecutor(1, "passgate-sandbox")

    async def prepare(self, environment: Environment, progress: Progress) -> str:
        if self._settings.runtime:
            raise SandboxUnavailable("sandbox.runtime needs Docker: start an engine, or remove the setting.")
        if environment.image or (environment.workspace and environment.workspace.dockerfile):
            raise SandboxUnavailable("an image of your own needs Docker: start an engine, or remove the setting.")
        return await in_thread(self._prepare)

    def _prepare(self) -> str:
        if not (bwrap := shutil.which("bwrap")):
            raise SandboxUnavailable("bubblewrap is not installed. On Debian: `apt install bubblewrap`.")
        if not Path(PYTHON).exists():
            raise SandboxUnavailable(f"bubblewrap needs {PYTHON}. On Debian: `apt install python3`.")
        self._bwrap = bwrap
        return f"bubblewrap, with this machine's {Path(PYTHON).resolve()}"

    async def start(self, environment: Environment) -> Link:
        try:
            process, stream = await asyncio.wrap_future(self._spawner.submit(self._spawn, environment))
        except OSError as error:
            raise SandboxUnavailable(f"bwrap did not run: {error}. {self.advice(environment)}") from error
        return _ProcessLink(process, *await asyncio.open_connection(sock=stream))

    def _spawn(self, environment: Environment) -> tuple[subprocess.Popen[bytes], socket.socket]:
        # Mapped onto the real root, the box would own root's files and be exempt from the process limit.
        user = backend.NOBODY if os.geteuid() == 0 else None
        ours, theirs = socket.socketpair()
        with ours, theirs, os.fdopen(os.memfd_create("seccomp"), "wb", buffering=0) as rules:
            rules.write(seccomp.program())
            rules.seek(0)
            process = subprocess.Popen(
                _command(self._bwrap, rules.fileno(), environment, backend.room_for(environment, self._settings).disk),
                pass_fds=[rules.fileno()],
                stdin=theirs.fileno(),
                stdout=theirs.fileno(),
                stderr=subprocess.PIPE,
                cwd="/",
                env={**backend.VARIABLES, "PATH": "/usr/bin:/bin"},
                user=user,
                group=user,
                extra_groups=[] if user else None,
                start_new_session=True,  # Ctrl-C is for the proxy, which then closes its boxes
            )
            return process, ours.dup()

    def advice(self, environment: Environment) -> str:
        packages = " ".join(("python3", *environment.apt))
        return (
            "This needs bubblewrap 0.8 or later, unprivileged user namespaces (try `unshare --user true`),"
            f" and the host's packages: `apt install {packages}`. Or use Docker."
        )

    def close(self) -> None:
        self._spawner.shutdown(wait=False)


class _ProcessLink:
    def __init__(
        self, process: subprocess.Popen[bytes], reader: asyncio.StreamReader, writer: asyncio.StreamWriter
    ) -> None:
        self._process = process
        self._reader = reader
        self._writer = writer

    def write(self, data: bytes) -> None:
        if not self._writer.is_closing():
            self._writer.write(data)

    async def read(self, size: int) -> bytes:
        return await self._reader.readexactly(size)

    async def destroy(self) -> str:
        self._writer.transport.abort()
        return await in_thread(self._stop)

    def _stop(self) -> str:
        try:
            # A supervisor exits when its stream closes, and bwrap then waits for the whole box to end.
            stderr = self._process.communicate(timeout=0.5)[1]
        except subprocess.TimeoutExpired:
            self._process.kill()
            stderr = self._process.communicate()[1]
        return stderr.decode(errors="replace")
