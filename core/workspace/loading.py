"""Whether tests that do not load are the repository's fault, which a task can mend, or the sandbox's."""

import glob
import posixpath
import re
from pathlib import PurePosixPath

from passgate.workspace import causes
from passgate.workspace.runs import Run
from passgate.workspace.snapshots import Snapshot

_RAISED = re.compile(r"Error\b|COMPILATION ERROR")
_PATH = re.compile(r"[\w./-]++")
_NO_NAME = re.compile(
    r"cannot import name '\w+' from (?:partially initialized module )?'([\w.]+)'|module '([\w.]+)' has no attribute"
)
_NO_EXPORT = re.compile(r"The requested module '\.[^']*' does not provide an export")
_NO_MODULE = re.compile(r"No module named '([\w.]+)'")
_NO_SCRIPT = re.compile(r"(?:Cannot find module|Failed to (?:load url|resolve import)) ['\"]?[./]*+([\w./-]+)")
_BAD_SYNTAX = re.compile(r'^E +File "([^"\n]+)", line \d+\n(?:.*\n){0,3}?E +(?:Syntax|Indentation|Tab)Error', re.M)
# What Python 3.12 and later accept, so the person's own Python may.
_NEWER_SYNTAX = re.compile(
    r"^E +(?:type \w+|(?:async def|def|class) \w+\[|SyntaxError: (?:f-string|multiple exception types))", re.M
)
_NO_JAVA_PACKAGE = re.compile(r"package \S+ does not exist")


def reached_the_code(trace: str) -> bool:
    """A command that is simply wrong raises nothing."""
    return bool(_RAISED.search(trace))


def is_own_fault(trace: str, tree: Snapshot, baseline: Snapshot | None = None, before: Run | None = None) -> bool:
    """In doubt it is not, since a model cannot mend the sandbox. This blocks."""
    if causes.missing_package(trace, tree, baseline or tree) or _NEWER_SYNTAX.search(trace):
        return False
    named = [path for path in _PATH.findall(trace) if path in tree.paths]
    if found := _NO_MODULE.search(trace):
        return not _is_on_disk(found[1].replace(".", "/"), tree, named)
    if found := _NO_SCRIPT.search(trace):
        return "node_modules" not in found[1] and not _is_on_disk(found[1], tree, named)
    if found := _NO_NAME.search(trace):
        return causes.is_own((found[1] or found[2]).partition(".")[0], tree) or _ends_in_own(found, trace, tree)
    if found := _BAD_SYNTAX.search(trace):
        return found[1] in tree.paths
    if "COMPILATION ERROR" in trace:
        return not _NO_JAVA_PACKAGE.search(trace)
    if _NO_EXPORT.search(trace):
        return True
    # Any other error may be for want of a variable or a service, unless it is new and comes from the task's own work.
    if not (named and baseline and before) or causes.gist(trace) in map(
        causes.gist, map(before.trace, before.unloaded)
    ):
        return False
    culprits = named[-1:] if named[-1].endswith(".py") else named  # only Python's traces end at the innermost
    return any(tree.entries[path] != baseline.entries.get(path) for path in culprits)


def _ends_in_own(found: re.Match[str], trace: str, tree: Snapshot) -> bool:
    """Python gives the file of a module that lacks a name, which may lie in any folder."""
    return any(path in tree.paths for path in _PATH.findall(trace[found.end() :].partition("\n")[0]))


def _is_on_disk(module: str, tree: Snapshot, importers: list[str]) -> bool:
    """What is built or generated is there for the person, but git ignores it, so the sandbox lacks it."""
    folders = {".", "src", *(str(folder) for path in importers for folder in PurePosixPath(path).parents)}
    stems = {posixpath.normpath(f"{folder}/{module[:255]}") for folder in folders}
    patterns = (glob.escape(stem) + end for stem in stems if not stem.startswith("..") for end in ("", ".*"))
    return any(glob.glob(pattern, root_dir=tree.root) for pattern in patterns)  # noqa: PTH207 (pathlib's can raise)
