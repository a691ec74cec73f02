"""Which folders of a repository hold its projects."""

import posixpath
import re
from collections.abc import Iterable

MAX_DEPTH = 4

_NOT_ITS_OWN = re.compile(
    r"(?i)(?:^|/)(?:[._][^/]*|tests?|testing|testdata|(?:test[-_])?fixtures?|e2e|it|docs?|website|examples?|samples?"
    r"|demos?|playgrounds?|templates?|vendor|third[-_]party|node_modules|bench(?:es|marks?)?|fuzz|[^/]*\{\{[^/]*)/"
)


def containing(paths: Iterable[str], *names: str) -> list[str]:
    """The folders with a file of one of these names, outermost first, less examples, fixtures and the like."""
    found = {
        posixpath.dirname(path)
        for path in paths
        if posixpath.basename(path) in names and path.count("/") <= MAX_DEPTH and not is_example(path)
    }
    return sorted(found, key=lambda folder: (bool(folder), folder.count("/"), folder))


def is_example(path: str) -> bool:
    return bool(_NOT_ITS_OWN.search(path))


def is_within(path: str, folder: str) -> bool:
    return not folder or path == folder or path.startswith(f"{folder}/")


def outermost(folders: Iterable[str]) -> list[str]:
    listed = list(folders)
    return [folder for folder in listed if not any(other != folder and is_within(folder, other) for other in listed)]


def matches(folder: str, patterns: Iterable[object]) -> bool:
    """Against a workspace's globs for its members, of which one that begins with `!` excludes."""
    found = False
    for pattern in map(str, patterns):
        glob = re.escape(posixpath.normpath(pattern.removeprefix("!")))
        regex = glob.replace(r"\*\*/", "(?:.*/)?").replace(r"\*\*", ".*").replace(r"\*", "[^/]*")
        if glob.count("*") < 8 and re.fullmatch(regex, folder):
            found = not pattern.startswith("!")
    return found
