"""One verdict from those of a repository's targets. This blocks."""

import posixpath
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace

from passgate.checks import Check
from passgate.toolchains import folders
from passgate.workspace.ecosystems import Ecosystems
from passgate.workspace.judging import MOST_RESULTS, Trial, some
from passgate.workspace.runs import Untestable
from passgate.workspace.targets import Target


def combine(found: Sequence[tuple[Trial, Check | Untestable]], changed: Sequence[str], ecosystems: Ecosystems) -> Check:
    """`changed` has the files that the task wrote. A project that cannot be tested is set aside, if none is its."""
    checks = [check for _, check in found if isinstance(check, Check)]
    untestable = [(trial.target, error) for trial, error in found if isinstance(error, Untestable)]
    if not checks:
        return Check(verdict="unverified", reason=str(untestable[0][1]))
    read = [trial.unread for trial, check in found if isinstance(check, Check) and check.results]
    code = [path for path in changed if ecosystems.is_code(path) and not ecosystems.is_test(path)]
    unread = [path for path in code if all(path in each for each in read)]
    doubts = [f"{target.name} cannot be tested: {why}" for target, why in untestable if _holds_any(target, unread)]
    doubts += _never_loaded(code, unread, ecosystems)

    whole = min(checks, key=lambda check: ("failed", "unverified", "passed").index(check.verdict))
    if whole.verdict == "passed" and doubts:
        whole = Check(verdict="unverified", reason=doubts[0])
    results = sorted((result for check in checks for result in check.results), key=lambda each: not each.trace)
    set_aside = (*(id for check in checks for id in check.set_aside), *(target.name for target, _ in untestable))
    flags = [flag for check in checks for flag in check.flags]
    flags += ["set_aside"] * bool(set_aside) + ["unsealed"] * (whole.verdict == "passed")
    return replace(
        whole,
        results=tuple(sorted(results, key=lambda result: result.outcome != "failed")[:MOST_RESULTS]),
        flags=tuple(dict.fromkeys(flags)),
        set_aside=set_aside,
        fixed=tuple(id for check in checks for id in check.fixed),
    )


def _holds_any(target: Target, paths: Sequence[str]) -> bool:
    return any(
        folders.is_within(path, part.project.folder) and path.endswith(part.toolchain.suffixes)
        for part in target.parts
        for path in paths
    )


def _never_loaded(code: Sequence[str], unread: Sequence[str], ecosystems: Ecosystems) -> list[str]:
    """It is enough that one file in each language was read, since a script or an example often changes too."""
    languages = defaultdict(list)
    for path in code:
        languages[ecosystems.of_source(path) or posixpath.splitext(path)[1]].append(path)
    missed = [path for paths in languages.values() if set(paths) <= set(unread) for path in paths]
    return [f"the changed code was never built or loaded by the tests: {some(missed)}"] if missed else []
