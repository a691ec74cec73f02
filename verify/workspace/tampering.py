"""Which of a task's changes touch the tests that were there, or the way that they are run."""

import re
from collections.abc import Collection
from dataclasses import dataclass

from passgate.verify.workspace import repository_settings
from passgate.verify.workspace.ecosystems import Ecosystems
from passgate.verify.workspace.snapshots import Snapshot

MAX_BYTES = 2 * 2**20

_ASSERTION = re.compile(rb"\b(?:assert|expect|raises)")


@dataclass(frozen=True)
class ChangedTests:
    details: list[str]
    """What rules out a pass, in words."""
    paths: frozenset[str]
    """What to put back, to have the tests as they were."""
    has_fewer_assertions: bool


def find_changed_tests(
    baseline: Snapshot, tree: Snapshot, command: str, ecosystems: Ecosystems, files_with_tests: Collection[str] = ()
) -> ChangedTests:
    """`files_with_tests` has the files in which the runner found tests. This blocks."""
    runner_files = _scripts(baseline, tree, command, ecosystems)
    runner_files |= {repository_settings.FILE} if repository_settings.differ(baseline, tree) else set()
    links = [path for path, entry in baseline.entries.items() if entry.kind == "link" and ecosystems.is_test(path)]
    details, among_code, has_fewer = {}, [], False
    for path in dict.fromkeys([*tree.changed_from(baseline), *links]):
        before, after = (_content(snapshot, path) for snapshot in (baseline, tree))
        if before == after:
            continue
        toolchain = ecosystems.of_source(path) if max(len(before or b""), len(after or b"")) <= MAX_BYTES else None
        if path in runner_files or ecosystems.settings(path, before) != ecosystems.settings(path, after):
            details[path] = f"the test runner's settings in {path} were changed"
        elif before is None:
            continue
        elif not ecosystems.is_test(path):
            holds_tests = path in files_with_tests or (toolchain and toolchain.has_tests_among_code)
            if holds_tests and not (toolchain and toolchain.keeps_tests(before, after or b"")):
                among_code.append(f"existing tests in {path} were changed")  # to put it back would undo the work
        elif after is None:
            details[path] = f"{path} was deleted"
        elif not (toolchain and toolchain.only_adds(before, after)):
            details[path] = f"existing tests in {path} were changed"
        if path in details and len(_ASSERTION.findall(after or b"")) < len(_ASSERTION.findall(before or b"")):
            has_fewer = True
    return ChangedTests([*details.values(), *among_code], frozenset(details), has_fewer)


def _content(snapshot: Snapshot, path: str) -> bytes | None:
    """A commit may hold other line ends than the files that were checked out of it."""
    entry = snapshot.entries.get(path)
    return (snapshot.read(path) or entry.data).replace(b"\r\n", b"\n") if entry else None


def _scripts(baseline: Snapshot, tree: Snapshot, command: str, ecosystems: Ecosystems) -> set[str]:
    """The files by which the command runs the tests, or which the settings at the root name."""
    top = (path for path in baseline.paths if "/" not in path)
    parts = (part for path in top for part in ecosystems.settings(path, baseline.read(path)))
    named = " ".join([command, *(str(part) for part in parts if isinstance(part, dict))])
    words = {word.removeprefix("./") for word in re.findall(r"[\w./-]+", named)}
    words |= {"Makefile"} if "make" in words else set()
    runs_things = r"Makefile|(?:.*/)?(?:[^.]*|.*\.(?:sh|bash|ini|cfg)|.*(?:run|manage|setup|config)[^/]*)"
    files = (word for word in words if word in baseline.paths or word in tree.paths)
    return {word for word in files if re.fullmatch(runs_things, word)}
