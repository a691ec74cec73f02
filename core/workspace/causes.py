"""What a failure's text says of its cause."""

import re

from passgate.checks import Failure
from passgate.workspace.runs import COMMAND, Run
from passgate.workspace.snapshots import Snapshot

CANNOT_RUN = (126, 127)  # the shell's statuses for a program that is not there, or not executable

_PYTHON_MODULE = re.compile(r"No module named '?(\w+)")
_NODE_PACKAGE = re.compile(
    r"(?:Cannot find (?:module(?! '[^']*' imported from)|package)|Failed to (?:load url|resolve import))"
    r" ['\"]?([@\w][\w./-]*)"
)
_MAVEN_ARTIFACT = re.compile(r"in offline mode and the artifact (\S+)|(Could not resolve dependencies)")
_DOES_NOT_COMPILE = re.compile(r"\b(?:SyntaxError|IndentationError|TabError)\b|COMPILATION ERROR")
_TELLING = re.compile(r"E  +\S|\[ERROR\] \S+[:\s]|.{0,60}(?:Error\b|not found|No module named|no tests ran)")


def missing_package(trace: str, *snapshots: Snapshot) -> str | None:
    """The name of what could not be imported, unless it is or was the repository's own."""
    if found := _MAVEN_ARTIFACT.search(trace):
        return found[1] or "a Maven artifact"
    for name in (*_PYTHON_MODULE.findall(trace), *_NODE_PACKAGE.findall(trace)):
        if not any(is_own(name.partition("/")[0], snapshot) for snapshot in snapshots):
            return str(name)
    return None


def is_own(package: str, snapshot: Snapshot) -> bool:
    own = tuple(f"{folder}{package}{end}" for folder in ("", "src/") for end in ("/", ".py", ".js", ".ts"))
    return any(path.startswith(own) for path in snapshot.paths)


def kind(run: Run, id: str) -> Failure:
    trace = run.trace(id)
    if id == COMMAND or run.outcomes[id] == "broken":
        return "compile" if _DOES_NOT_COMPILE.search(trace) else "runtime"
    raised = re.findall(r"^E +([\w.]+(?:Error|Exception))\b", trace, re.MULTILINE)
    if raised:
        return "wrong_answer" if raised[-1] == "AssertionError" else "runtime"
    return "wrong_answer" if not trace or re.search(r"(?i)assert|expect|^E +Failed", trace, re.MULTILINE) else "runtime"


def gist(trace: str) -> str:
    """The line that says most."""
    lines = [line.strip() for line in trace.splitlines() if line.strip()]
    telling = [line for line in lines if _TELLING.match(line) and not line.startswith("[ERROR] COMPILATION")]
    marked = [line[1:].strip() for line in telling if line.startswith("E  ")]
    errors = [line for line in marked if re.match(r"[\w.]+Error\b", line)]
    last_words = [line for line in lines if not line.startswith("at ")]
    last_words = [" ".join(last_words)] if len(last_words) < 8 else last_words[-1:]
    return next(iter([*errors[-1:], *marked, *telling, *last_words]), "")[:300]
