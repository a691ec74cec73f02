"""One verdict from those of a repository's projects. This blocks."""

import posixpath
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, replace

from passgate.checks import Check
from passgate.reasons import Reason
from passgate.toolchains import Toolchain, folders
from passgate.verify.workspace.ecosystems import PROSE, Ecosystems
from passgate.verify.workspace.results import MAX_RESULTS, first_and_count
from passgate.verify.workspace.snapshots import Snapshot


@dataclass(frozen=True, kw_only=True)
class TargetVerdict:
    """The verdict on the projects of one environment."""

    name: str
    places: Sequence[tuple[Toolchain, str]]
    """Each project's toolchain and folder."""
    check: Check
    unread: frozenset[str] = frozenset()
    is_testable: bool = True
    """False if no task could pass there."""


def combine(found: Sequence[TargetVerdict], baseline: Snapshot, tree: Snapshot, ecosystems: Ecosystems) -> Check:
    """A project that cannot be tested is set aside, unless the task changed it."""
    tested, changed = [each for each in found if each.is_testable], tree.changed_from(baseline)
    if not tested:
        return _with_flags(found[0].check)
    untestable = [each for each in found if not each.is_testable]
    touched = (each for each in untestable if any(_owns_path(each, path, ecosystems) for path in changed))
    unverified_reasons = [
        Reason(each.check.cause or "tests_not_run", f"{each.name} cannot be tested: {each.check.reason}")
        for each in touched
    ]

    written = [path for path in changed if path in tree.paths and ecosystems.is_code(path)]
    unread = [path for path in written if all(path in each.unread for each in tested)]
    unverified_reasons += _never_loaded([path for path in written if not ecosystems.is_test(path)], unread, ecosystems)
    if unrun := [path for path in unread if path not in baseline.paths and ecosystems.is_named_as_test(path)]:
        unverified_reasons.append(
            Reason("tests_not_run", f"the test command does not run the task's new tests: {first_and_count(unrun)}")
        )

    checks = [each.check for each in tested]
    whole = min(checks, key=lambda check: ("failed", "unverified", "passed").index(check.verdict))
    if whole.verdict == "passed" and unverified_reasons:
        whole = Check.unverified(unverified_reasons[0])
    results = (result for check in checks for result in check.results)
    shown = sorted(results, key=lambda result: (result.outcome != "failed", result.outcome != "set_aside"))
    merged = replace(
        whole,
        results=tuple(shown[:MAX_RESULTS]),
        flags=tuple({flag: None for check in checks for flag in check.flags}),
        set_aside=(*(id for check in checks for id in check.set_aside), *(each.name for each in untestable)),
        changed_tests=tuple({id: None for check in checks for id in check.changed_tests}),
        fixed=tuple(id for check in checks for id in check.fixed),
    )
    return _with_flags(merged)


def _with_flags(check: Check) -> Check:
    more = ["set_aside"] * bool(check.set_aside) + ["tests_changed"] * bool(check.changed_tests)
    more += ["unsealed"] * (check.verdict == "passed")
    return replace(check, flags=(*check.flags, *more))


def _owns_path(finding: TargetVerdict, path: str, ecosystems: Ecosystems) -> bool:
    """Projects of two ecosystems may share a folder, so another's source is not its own. Nor is prose."""
    return not path.endswith(PROSE) and any(
        folders.is_within(path, folder) and (path.endswith(toolchain.suffixes) or not ecosystems.of_source(path))
        for toolchain, folder in finding.places
        if folder or "/" not in path or path.endswith(toolchain.suffixes)
    )


def _never_loaded(code: Sequence[str], unread: Sequence[str], ecosystems: Ecosystems) -> list[Reason]:
    """It is enough that one file in each language was read, since a script or an example often changes too."""
    languages = defaultdict(list)
    for path in code:
        languages[ecosystems.of_source(path) or posixpath.splitext(path)[1]].append(path)
    missed = [path for paths in languages.values() if set(paths) <= set(unread) for path in paths]
    if not missed:
        return []
    return [
        Reason(
            "change_not_tested", f"the changed code was never built or loaded by the tests: {first_and_count(missed)}"
        )
    ]
