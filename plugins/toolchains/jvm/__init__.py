"""What Maven and Gradle share: the JDK, its trust in the user's certificates, and Java's own files and failures."""

import re
from functools import cache
from importlib.resources import files
from pathlib import Path

from passgate.jobs import TOOLS_FOLDER, Runtime
from passgate.reasons import Failure
from passgate.toolchains import Installed, Project, Toolchain, TracePatterns, host

JAVA_HOME = f"{TOOLS_FOLDER}/openjdk/lib/jvm"
RELEASES = (17, 21, 25)

_TEST_NAME = re.compile(r"Tests?\.(?:java|kt)$")
_DOES_NOT_COMPILE = re.compile(r"COMPILATION ERROR|Compilation (?:failure|failed|error)")
_NO_PACKAGE = re.compile(r"package (\S+) does not exist")


class JvmToolchain(Toolchain):
    suffixes = (".java", ".kt", ".groovy")
    trace_patterns = TracePatterns(
        no_resource=["UnknownHostException", "UnresolvedAddressException"],
        no_file=["NoSuchFileException"],
        error_line=[r"\[ERROR\] \S+[:\s]"],
        noise_line=["at ", r"\[ERROR\] COMPILATION"],
    )

    def is_test(self, path: str) -> bool:
        return bool(_TEST_NAME.search(path)) and "src/main/" not in path

    def is_own_fault(self, trace: str, repository: Project) -> bool | None:
        if not _DOES_NOT_COMPILE.search(trace):
            return None
        return not (_NO_PACKAGE.search(trace) or re.search("no longer supported|not supported|invalid target", trace))

    def failure(self, trace: str) -> Failure | None:
        return "compile" if _DOES_NOT_COMPILE.search(trace) else None


def runtime(project: Project, levels: list[str], tool: str, program: str) -> Runtime:
    """The release that is asked for, or else the oldest long-lived one that compiles all these levels."""
    pinned = re.search(
        r"(?m)^(?:java=)?[a-z-]*(?:1\.)?(\d+)", project.nearest(".java-version") or project.asks_for("java") or ""
    )
    pinned = pinned or re.search(r"(?m)^java=(\d+)", project.nearest(".sdkmanrc"))
    numbers = [int(level.removeprefix("1.")) for level in levels]
    sufficient = next((release for release in RELEASES if release >= max(numbers, default=0)), max(numbers, default=0))
    default = 8 if 0 < max(numbers, default=0) < 7 else sufficient
    # A build tool may allow none later than 21.
    versions = (*([f"{pinned[1]}.*"] if pinned else []), f"{default}.*", f">={default}", "21.*")
    return Runtime(package="openjdk", versions=versions, also=(tool,), program=program)


def installed(program: str, mounts: dict[Path, str]) -> Installed:
    """Debian's are in every box already."""
    java, tool = host.prefix("javac"), host.prefix(program)
    own = {folder.parent: str(folder.parent) for folder in java if not folder.is_relative_to("/usr/lib")}
    own |= {folder: str(folder) for folder in tool if not folder.is_relative_to("/usr/share")}
    own |= {folder.with_name("conf"): str(folder.with_name("conf")) for folder in tool[:1] if folder in own}
    path = [str(folder) for folder in (*java, *tool) if folder.name == "bin"]
    return Installed(mounts=own | mounts, path=path, variables={"JAVA_HOME": str(java[0].parent) if java else ""})


@cache
def online(*names: str) -> str:
    """Lines that write these scripts to /tmp, and have every JVM use the user's certificates and proxy."""
    scripts = {name: (files(__name__) / name).read_text("utf-8") for name in ("java_options.py", *names)}
    written = "".join(f"cat >/tmp/{name} <<'END_OF_SCRIPT'\n{text}END_OF_SCRIPT\n" for name, text in scripts.items())
    return (
        f'{written}[ -d "$JAVA_HOME" ] || unset JAVA_HOME\nexport JAVA_TOOL_OPTIONS="$(python3 /tmp/java_options.py)"'
    )
