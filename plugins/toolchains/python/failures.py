"""What Python's tracebacks say of their cause."""

import glob
import posixpath
import re
from pathlib import PurePosixPath

from passgate.reasons import Failure
from passgate.toolchains import Project, TracePatterns

TRACE_PATTERNS = TracePatterns(
    noise_line=[r"\S+:\d+: in "], expectation_line=[r".*\bassert .*(?:==| in )", r"E +[-+?] "]
)
_PATH = re.compile(r"[\w./-]++")
_NO_NAME = re.compile(
    r"cannot import name '\w+' from (?:partially initialized module )?'([\w.]+)'|module '([\w.]+)' has no attribute"
)
_NO_MODULE = re.compile(r"No module named '?([\w.]+)")
_BAD_SYNTAX = re.compile(
    r'^E? +File "([^"\n]+)", line \d+\n(?:.*\n){0,3}?(?:E +)?(?:Syntax|Indentation|Tab)Error', re.M
)
# What a newer Python accepts, so the person's own may.
_NEWER_SYNTAX = re.compile(
    r"^E +(?:type \w+|(?:async def|def|class) \w+\[|SyntaxError: (?:f-string|multiple exception types))", re.M
)


def missing_package(trace: str, repository: Project) -> str | None:
    names = (name.partition(".")[0] for name in _NO_MODULE.findall(trace))
    return next((name for name in names if not _is_own(name, repository)), None)


def _is_own(package: str, repository: Project) -> bool:
    """It may be imported from a project's folder or its `src`, but not from inside another package."""
    found = re.compile(rf"(.*/)?{package}(?:\.py|/.*\.py)").fullmatch
    places = {place[1] or "" for place in map(found, repository.paths) if place}
    return any(f"{place}__init__.py" not in repository.paths for place in places)


def is_own_fault(trace: str, repository: Project) -> bool | None:
    if _NEWER_SYNTAX.search(trace):
        return False
    if found := _NO_MODULE.search(trace):
        importers = [path for path in _PATH.findall(trace) if path in repository.paths]
        return not _is_on_disk(found[1].replace(".", "/"), repository, importers)
    if found := _NO_NAME.search(trace):
        # Python gives the file of a module that lacks a name, which may lie in any folder.
        its_file = any(path in repository.paths for path in _PATH.findall(trace[found.end() :].partition("\n")[0]))
        return its_file or _is_own((found[1] or found[2]).partition(".")[0], repository)
    if found := _BAD_SYNTAX.search(trace):
        return found[1] in repository.paths
    return None


def _is_on_disk(module: str, repository: Project, importers: list[str]) -> bool:
    """What is built or generated is there for the person, but git ignores it, so the sandbox may lack it."""
    places = {".", "src", *(str(folder) for path in importers for folder in PurePosixPath(path).parents)}
    stems = {posixpath.normpath(f"{folder}/{module[:255]}") for folder in places}
    patterns = (glob.escape(stem) + end for stem in stems if not stem.startswith("..") for end in ("", ".*"))
    return any(glob.glob(pattern, root_dir=repository.root) for pattern in patterns)  # noqa: PTH207 (pathlib's can raise)


def summary(trace: str) -> str | None:
    """Of the lines that pytest marks, the last exception, or else the first line."""
    marked = [line[1:].strip() for line in map(str.strip, trace.splitlines()) if line.startswith("E  ")]
    errors = [line for line in marked if re.match(r"[\w.]+Error\b", line)]
    return next(iter(errors[-1:] or marked), None)


def classify(trace: str) -> Failure | None:
    if re.search(r"\b(?:SyntaxError|IndentationError|TabError)\b", trace):
        return "compile"
    raised = re.findall(r"^E +([\w.]+(?:Error|Exception)|Failed)\b", trace, re.MULTILINE)
    if not raised and trace.startswith("Traceback"):
        raised = re.findall(r"^([\w.]+(?:Error|Exception))\b", trace, re.MULTILINE)
    return None if not raised else "wrong_answer" if raised[-1] in ("AssertionError", "Failed") else "runtime"
