"""What a toolchain is given, and what it answers. Its methods may block, and may raise Unverifiable."""

import posixpath
import re
import tomllib
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any, Literal

from passgate.checks import Unverifiable
from passgate.jobs import Layer, Runtime, UserConfig
from passgate.reasons import Failure
from passgate.toolchains.reports import Output, Report
from passgate.verify.edits.files import Files

HELPERS_FOLDER = "/tmp/passgate"
"""Where a plan's helpers are written in the box."""


@dataclass(frozen=True, kw_only=True)
class Project:
    """A folder of a repository. The paths that its methods take and give are relative to that folder."""

    files: Files
    """Those of the whole repository."""
    root: Path
    folder: str = ""
    command: str | None = None
    """The user's own test command."""
    dependencies: Sequence[str] | None = None
    """The lists of packages that the user chose, in place of those that would be found."""
    pip: Sequence[str] = ()
    """What the route's `sandbox.pip` adds."""
    tag: str | None = None
    """The last tag in git."""
    has_own_image: bool = False
    baseline: "Project | None" = None
    """Set if a task has changed the lists of packages. Then no new code may run while there is a network."""

    @cached_property
    def paths(self) -> Collection[str]:
        prefix = self.folder and f"{self.folder}/"
        return dict.fromkeys(path.removeprefix(prefix) for path in self.files.paths if path.startswith(prefix))

    def from_root(self, path: str) -> str:
        return posixpath.normpath(posixpath.join(self.folder, path))

    def read(self, path: str) -> bytes | None:
        return self.files.read(self.from_root(path))

    def text(self, path: str) -> str:
        """Empty if there is no such file."""
        return (self.read(path) or b"").decode("utf-8-sig", errors="replace").replace("\r\n", "\n")

    def toml(self, path: str) -> dict[str, Any]:
        try:
            return tomllib.loads(self.text(path))
        except (tomllib.TOMLDecodeError, RecursionError) as error:
            raise Unverifiable(f"{self.from_root(path)} is not TOML: {error}", code="bad_settings") from None

    def nearest(self, name: str) -> str:
        """The text of a file in this folder, or in the closest above it."""
        return next(filter(None, (self.text("../" * up + name) for up in range(self.folder.count("/") + 2))), "")

    def asks_for(self, tool: str) -> str | None:
        """The version in asdf's or mise's file."""
        listed = f"{self.nearest('.tool-versions')}\n{self.nearest('mise.toml') or self.nearest('.mise.toml')}"
        found = re.search(rf"(?m)^(?:{tool})\b[ \t=\"']+(?:[a-z]+-)*v?(\d+(?:\.\d+)*)", listed)
        return found[1] if found else None

    def layer(self, script: str, files: Mapping[str, str | bytes]) -> Layer:
        """One that has a network and these files, and starts in this folder."""
        placed = {
            self.from_root(path): data.encode() if isinstance(data, str) else data for path, data in files.items()
        }
        return Layer(script, tuple(sorted(item for item in placed.items() if not item[0].startswith(("../", "/")))))


@dataclass(frozen=True, kw_only=True)
class Installed:
    """What this machine already has, for a sandbox with no images. It stands in for a plan's runtimes and layers."""

    mounts: Mapping[Path, str] = field(default_factory=dict)
    """Folders to show in the box, read-only, and where."""
    path: Sequence[str] = ()
    variables: Mapping[str, str] = field(default_factory=dict)
    setup: Sequence[str] = ()


@dataclass(frozen=True, kw_only=True)
class Plan:
    """How one project is installed and tested. Its scripts have `variables` and `path`, and start in its folder."""

    tests: Sequence[str] = ()
    """The test commands. Empty if it has no tests."""
    runtimes: Sequence[Runtime] = ()
    apt: Sequence[str] = ()
    layers: Sequence[Layer] = ()
    setup: Sequence[str] = ()
    """Run in the box before the tests, to install or build the project itself."""
    variables: Mapping[str, str] = field(default_factory=dict)
    path: Sequence[str] = ()
    helpers: Mapping[str, str] = field(default_factory=dict)
    """Files for `HELPERS_FOLDER`. One in `bin/` is first on the path, and finds what it wraps on `$PASSGATE_PATH`."""
    test_variables: Mapping[str, str] = field(default_factory=dict)
    """Set in the box, and not in a layer."""
    caches: Mapping[str, str] = field(default_factory=dict)
    """By a source's suffix, a glob for its Python bytecode. A baseline's run hands those files on."""
    build_caches: Sequence[str] = ()
    """Absolute globs for caches that are keyed by its sources' content. They are handed on while only those differ."""
    selection: Literal["narrows", "replaces"] | None = None
    """What `$PASSGATE_FILES` and `$PASSGATE_NAMES` do to the command's own choice of tests, if they are heeded."""
    needs: Sequence[str] = ()
    """Other toolchains, whose projects in this folder are a part of its build."""
    installed: Installed = Installed()


@dataclass(frozen=True, kw_only=True)
class TracePatterns:
    """Regular expressions for what an ecosystem's failures print. The C library's and the shell's words are known."""

    no_resource: Sequence[str] = ()
    """The network, a service or a program is not there."""
    no_file: Sequence[str] = ()
    """A file is not there, which the same line names."""
    error_line: Sequence[str] = ()
    """How a line begins that states an error, and so can sum up a trace."""
    noise_line: Sequence[str] = ()
    """How one begins that cannot, such as a stack frame."""
    expectation_line: Sequence[str] = ()
    """How one begins that only quotes what a test compared."""


class Toolchain:
    """One ecosystem. Only `find` and `plan` must be written."""

    programs: Collection[str] = ()
    """The words by which a user's command shows that it needs this toolchain."""
    suffixes: tuple[str, ...] = ()
    """Of its source files."""
    has_tests_among_code: bool = False
    """Whether any source file may hold tests, even one that no report names."""
    ignored: Sequence[str] = ()
    """Patterns for what its tools leave in a repository, as .gitignore would have them."""
    cache_folders: Sequence[str] = ()
    """Names of folders that are no part of a repository even if they are committed."""
    build_folders: Mapping[str, str] = {}
    """By a manifest's name, the folder beside it that a build fills."""
    trace_patterns: TracePatterns = TracePatterns()
    failed_name: str | None = None
    """A regular expression for a failure in a report that `read` reads. Its one group is the test's name, if any."""

    def find(self, repository: Project) -> Iterable[str]:
        """The folders of its projects, with "" for the root."""
        raise NotImplementedError

    def plan(self, project: Project) -> Plan:
        raise NotImplementedError

    def steps(self, project: Project, command: str) -> Sequence[str]:
        """The commands that this one stands for, so that each runs even if one before it fails."""
        return [command]

    def user_config(self) -> UserConfig:
        """The user's mirrors and credentials for its package managers."""
        return UserConfig()

    def read(self, output: Output) -> Report:
        """Results in a format of its own. JUnit XML and passgate's own events are read without it."""
        return Report()

    def is_test(self, path: str) -> bool:
        """Files in a folder such as `tests` count without it."""
        return False

    def settings(self, path: str, data: bytes) -> object:
        """The part of a file that configures its test runners, or None. It may raise ValueError."""
        return None

    def with_tests(self, code: bytes, tests: bytes) -> bytes | None:
        """Of two versions of a file that holds tests among its code, the code of one with the tests of the other.

        It is `code` itself if their tests are the same, and None if tests cannot be told from code.
        """
        return None

    def declared_packages(self, project: Project) -> Iterable[str]:
        """The names of the dependencies that it lists."""
        return ()

    def own_packages(self, project: Project) -> Iterable[str]:
        """The names under which it supplies code from the repository itself."""
        return ()

    def missing_package(self, trace: str, repository: Project) -> str | None:
        """The dependency that a failure lacks. What is the repository's own is none."""
        return None

    def is_own_fault(self, trace: str, repository: Project) -> bool | None:
        """Whether tests that do not load are the repository's fault or the sandbox's. None if it cannot tell."""
        return None

    def failure(self, trace: str) -> Failure | None:
        return None

    def summary(self, trace: str) -> str | None:
        """The line that says most, where `trace_patterns` cannot find it."""
        return None


def table(document: Any, *keys: str) -> dict[str, Any]:
    """The mapping under these keys, or an empty one if anything else is there."""
    for key in keys:
        document = document.get(key) if isinstance(document, dict) else None
    return document if isinstance(document, dict) else {}
