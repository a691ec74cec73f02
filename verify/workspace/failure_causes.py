"""What a failure's text says of its cause, in any language."""

import re

from passgate.reasons import Failure
from passgate.verify.workspace.ecosystems import Ecosystems
from passgate.verify.workspace.results import Run
from passgate.verify.workspace.snapshots import Snapshot

CANNOT_RUN = (126, 127)  # the shell's statuses for a program that is not there, or not executable

_PATH = re.compile(r"[\w./@+-]++")
_RAISED = re.compile(r"(?:Error|Exception)\b")
_TELLING = re.compile(
    r"(?!name: )(?:E  +\S|\[ERROR\] \S+[:\s]|error\b|panic:|\S+:\d+(?::\d+)?: "
    r"(?!in )|.{0,60}(?:Error\b|Exception\b|not found))"
)
# The words of the C library, and the codes for them, which every runtime passes on.
_NO_NETWORK = re.compile(
    r"(?i)name resolution|name or service not known|network is unreachable|no route to host|connection refused"
    r"|could not resolve host|failed to lookup address|no such host|UnknownHostException|UnresolvedAddressException"
    r"|\b(?:ENOTFOUND|EAI_AGAIN|ECONNREFUSED|ENETUNREACH|EHOSTUNREACH)\b|dial (?:tcp|udp)|docker (?:daemon|environment)"
)
_NO_PROGRAM = re.compile(
    r"command not found|sh: \d+: \S+: not found|executable file not found|spawn(?:Sync)? \S+ ENOENT"
)
_NO_FILE = re.compile(r"(?im)^.*(?:no such file or directory|ENOENT|NoSuchFileException).*$")
_VARIES = re.compile(r"0x[0-9a-f]+|\b[0-9a-f]{7,}\b|[/.]tmp\S*|[\d.]+ ?m?s\b|\d+")


def paths_in(trace: str, snapshot: Snapshot, folder: str = "") -> list[str]:
    named = (path.removeprefix("./").rstrip(".") for path in _PATH.findall(trace))
    return [full for path in named for full in {path, f"{folder}/{path}"} if full in snapshot.paths]


def lacks_a_resource(trace: str, tree: Snapshot) -> bool:
    """Whether it failed for want of the network, a service, a program, or a file that only the sandbox lacks."""
    trace = re.sub(r"(?m)^.*\bassert .*(?:==| in ).*$|^E +[-+?] .*$", "", trace)  # words that a test merely expects
    if _NO_NETWORK.search(trace) or _NO_PROGRAM.search(trace):
        return True
    named = (path for line in _NO_FILE.findall(trace) for path in re.findall(r"['\" ]([\w./@+-]{1,200})['\":]", line))
    return any(_is_withheld(path, tree) for path in named)


def _is_withheld(path: str, tree: Snapshot) -> bool:
    if path.startswith("/"):
        return not path.startswith("/tmp/")
    return ".." not in path and path.removeprefix("./") not in tree.paths and (tree.root / path).is_file()


def reached_the_code(trace: str, ecosystems: Ecosystems) -> bool:
    """A command that is simply wrong raises nothing."""
    return bool(_RAISED.search(trace)) or ecosystems.failure(trace) == "compile"


def is_own_fault(
    trace: str, ecosystems: Ecosystems, tree: Snapshot, baseline: Snapshot | None = None, before: Run | None = None
) -> bool:
    """For tests that do not load. In doubt it is the sandbox's, since a model cannot mend that. This blocks."""
    if ecosystems.missing_package(trace, tree, baseline or tree):
        return False
    if (said := ecosystems.is_own_fault(trace, tree)) is not None:
        return said
    # Any other error may be for want of a variable or a service, unless it is new and comes from the task's own work.
    if not (baseline and before) or gist(trace) in map(gist, map(before.trace, before.unloaded)):
        return False
    return any(tree.entries[path] != baseline.entries.get(path) for path in paths_in(trace, tree))


def kind(run: Run, id: str, ecosystems: Ecosystems) -> Failure:
    trace = run.trace(id)
    said = ecosystems.failure(trace)
    if id in run.commands or run.outcomes[id] == "broken":
        return "compile" if said == "compile" else "runtime"
    if said and said != "compile":
        return said
    return "wrong_answer" if not trace or re.search(r"(?i)assert|expect", trace) else "runtime"


def gist(trace: str) -> str:
    """The line that says most."""
    lines = [line.strip() for line in trace.splitlines() if line.strip()]
    telling = [line for line in lines if _TELLING.match(line) and not line.startswith("[ERROR] COMPILATION")]
    marked = [line[1:].strip() for line in telling if line.startswith("E  ")]
    errors = [line for line in marked if re.match(r"[\w.]+Error\b", line)]
    last_words = [line for line in lines if not line.startswith("at ")]
    last_words = [" ".join(last_words)] if len(last_words) < 8 else last_words[-1:]
    return next(iter([*errors[-1:], *marked, *telling, *last_words]), "")[:300]


def steady(text: str) -> str:
    """Without its numbers: addresses, times, ports and process ids differ from run to run."""
    return _VARIES.sub("", text)
