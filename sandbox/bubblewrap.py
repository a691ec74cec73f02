"""Boxes as bubblewrap namespaces around the host's own python3."""

import os
import shutil
import stat
from collections.abc import Iterator
from pathlib import Path

from passgate.jobs import Dependencies, Environment, Progress, SandboxSettings, SandboxUnavailable
from passgate.sandbox import backend, seccomp
from passgate.sandbox.backend import BoxSpec, BoxStream, in_thread
from passgate.sandbox.box_process import BoxProcess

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


def _can_mount(folder: Path) -> bool:
    """It is reached through no link, and by the user that bwrap runs as."""
    if not folder.is_dir() or folder.resolve() != folder:
        return False
    return os.geteuid() != 0 or all(path.stat().st_mode & stat.S_IXOTH for path in (folder, *folder.parents))


def _workspace_options(dependencies: Dependencies) -> Iterator[list[str]]:
    for link, target in dependencies.links:
        yield ["--symlink", target, link]
    for source, target in dependencies.mounts:
        if _can_mount(source):
            yield ["--ro-bind", str(source), target]


def _command(bwrap: str, rules: int, environment: Environment, spec: BoxSpec) -> list[str]:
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
        *(["--size", str(spec.disk), "--tmpfs", folder] for folder in spec.writable),
        *(_workspace_options(environment.workspace) if environment.workspace else ()),
        ["--remount-ro", "/dev", "--remount-ro", "/", "--chdir", "/"],
    ]
    return [bwrap, *(word for option in options for word in option), PYTHON, *spec.arguments]


class Bubblewrap:
    def __init__(self, settings: SandboxSettings) -> None:
        self._settings = settings
        self._bwrap = ""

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

    async def start(self, environment: Environment) -> BoxStream:
        spec = BoxSpec.of(environment, self._settings)
        # Mapped onto the real root, the box would own root's files and be exempt from the process limit.
        user = backend.NOBODY if os.geteuid() == 0 else None
        with os.fdopen(os.memfd_create("seccomp"), "wb", buffering=0) as rules:
            rules.write(seccomp.program())
            rules.seek(0)
            return await BoxProcess.start(
                await in_thread(lambda: _command(self._bwrap, rules.fileno(), environment, spec)),
                pass_fds=[rules.fileno()],
                cwd="/",
                env={**spec.variables, "PATH": "/usr/bin:/bin"},
                user=user,
                group=user,
                extra_groups=[] if user else None,
            )

    def advice(self, environment: Environment) -> str:
        packages = " ".join(("python3", *environment.apt))
        return (
            "This needs bubblewrap 0.8 or later, unprivileged user namespaces (try `unshare --user true`),"
            f" and the host's packages: `apt install {packages}`. Or use Docker."
        )

    def close(self) -> None:
        pass
