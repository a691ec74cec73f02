"""What a failure's text says of its cause, in any language."""

import os
import re

from passgate.reasons import Failure
from passgate.toolchains import ReportedTest
from passgate.verify.workspace.ecosystems import Ecosystems
from passgate.verify.workspace.results import Run
from passgate.verify.workspace.snapshots import Snapshot

CANNOT_RUN = (126, 127)  # the shell's statuses for a program that is not there, or not executable
MAX_SUMMARY = 300

_PATH = re.compile(r"[\w./@+-]++")
_RAISED = re.compile(r"(?:Error|Exception)\b")
_ERROR_LINE = re.compile(r"error\b|\S+:\d+(?::\d+)?: |.{0,60}(?:Error\b|Exception\b|not found)")
# The words of the C library and the shell, and the codes for them, which every runtime passes on.
_NO_NETWORK = re.compile(
    r"(?i)name resolution|name or service not known|network is unreachable|no route to host|connection refused"
    r"|could not resolve host|\b(?:ENOTFOUND|EAI_AGAIN|ECONNREFUSED|ENETUNREACH|EHOSTUNREACH)\b"
    r"|docker (?:daemon|environment)"
)
_NO_PROGRAM = re.compile(r"command not found|sh: \d+: \S+: not found")
_NO_FILE = re.compile(r"(?i)no such file or directory|ENOENT")
# Addresses, ids, temporary files, durations, and the number after a thread's name.
_INCIDENTAL = re.compile(r"0x[0-9a-f]+|\b(?!\d+\b)[0-9a-f]{7,}\b|[/.]tmp\S*|[\d.]+ ?m?s\b|' \(\d+\)")
_VARIES = re.compile(rf"{_INCIDENTAL.pattern}|\d+")


def paths_in(trace: str, snapshot: Snapshot, folder: str = "") -> list[str]:
    named = (path.removeprefix("./").rstrip(".") for path in _PATH.findall(trace))
    return [full for path in named for full in {path, f"{folder}/{path}"} if full in snapshot.paths]


def lacks_a_resource(trace: str, tree: Snapshot, ecosystems: Ecosystems) -> bool:
    """Whether it failed for lack of the network, a service, a program, or a file that only the sandbox lacks."""
    lines = [line for line in trace.splitlines() if not ecosystems.expectation_line.match(line)]
    if any(pattern.search(line) for line in lines for pattern in (_NO_NETWORK, _NO_PROGRAM, ecosystems.no_resource)):
        return True
    about_files = (line for line in lines if _NO_FILE.search(line) or ecosystems.no_file.search(line))
    named = (path for line in about_files for path in re.findall(r"['\" ]([\w./@+-]{1,200})['\":]", line))
    return any(_is_withheld(path, tree) for path in named)


def _is_withheld(path: str, tree: Snapshot) -> bool:
    if path.startswith("/"):
        return not path.startswith("/tmp/") and os.path.exists(path)  # noqa: PTH110 (pathlib may raise)
    return ".." not in path and path.removeprefix("./") not in tree.paths and (tree.root / path).is_file()


def reached_the_code(trace: str, ecosystems: Ecosystems) -> bool:
    """A command that is simply wrong raises nothing."""
    return bool(_RAISED.search(trace)) or ecosystems.failure(trace) == "compile"


def is_own_fault(
    trace: str, ecosystems: Ecosystems, tree: Snapshot, baseline: Snapshot | None = None, before: Run | None = None
) -> bool:
    """For tests that do not load. In doubt it is the sandbox's, since a model cannot fix that. This blocks."""
    if ecosystems.missing_package(trace, tree, baseline or tree):
        return False
    if (answer := ecosystems.is_own_fault(trace, tree)) is not None:
        return answer
    # Any other error may be for lack of a variable or a service, unless it is new and comes from the task's own work.
    if not (baseline and before):
        return False
    if summary(trace, ecosystems) in (summary(before.trace(id), ecosystems) for id in before.unloaded):
        return False
    return any(tree.entries[path] != baseline.entries.get(path) for path in paths_in(trace, tree))


def classify(run: Run, id: str, ecosystems: Ecosystems) -> Failure:
    trace = run.trace(id)
    answer = ecosystems.failure(trace)
    if id in run.commands or run.outcomes[id] == "broken":
        return "compile" if answer == "compile" else "runtime"
    if answer and answer != "compile":
        return answer
    return "wrong_answer" if not trace or re.search(r"(?i)assert|expect", trace) else "runtime"


def summary(trace: str, ecosystems: Ecosystems) -> str:
    """The line that says most."""
    lines = [line for line in map(str.strip, trace.splitlines()) if line and not ecosystems.noise_line.match(line)]
    errors = (line for line in lines if _ERROR_LINE.match(line) or ecosystems.error_line.match(line))
    ending = " ".join(lines) if len(lines) < 8 else lines[-1]
    return (ecosystems.summary(trace) or next(errors, ending))[:MAX_SUMMARY]


def are_alike(one: ReportedTest, other: ReportedTest, ecosystems: Ecosystems, *, exactly: bool = False) -> bool:
    """`exactly` counts numbers: a test that lacks its set-up fails at the same line as one that finds a wrong sum."""
    varying = _INCIDENTAL if exactly else _VARIES
    return len({(each.outcome, varying.sub("", summary(each.trace, ecosystems))) for each in (one, other)}) == 1


def repeated(first: Run, second: Run, ecosystems: Ecosystems) -> list[str]:
    """The failures that came again, for the same cause. Run alone, a test may well fail for another."""
    both = (id for id in first.failures if id in second.tests)
    return [id for id in both if are_alike(first.tests[id], second.tests[id], ecosystems)]


def without_numbers(text: str) -> str:
    """Addresses, times, ports and process ids differ from run to run."""
    return _VARIES.sub("", text)
