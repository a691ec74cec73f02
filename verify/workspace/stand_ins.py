"""Finds a declared dependency that a task replaced with something of its own. This blocks."""

import re
from collections.abc import Iterable, Iterator
from dataclasses import replace

from passgate.checks import Unverifiable
from passgate.reasons import Reason
from passgate.verify.workspace.results import Run
from passgate.verify.workspace.snapshots import Snapshot
from passgate.verify.workspace.targets import Target


def find(earlier: Target, target: Target, before: Run, after: Run, tree: Snapshot) -> Iterator[Reason]:
    """The repository now supplies it, or the tests that lacked it pass though nothing new was installed."""
    cleared = (id for id in before.failures if id not in after.failures and earlier.environment == target.environment)
    traces = {before.trace(id) for id in cleared}
    for part in earlier.parts:
        toolchain, project = part.toolchain, part.project
        try:
            declared = _names(toolchain.declared_packages(project)) - _names(toolchain.own_packages(project))
            supplied = _names(toolchain.own_packages(replace(project, files=tree))) if declared else set()
        except (Unverifiable, ValueError, RecursionError):  # its plan says so
            continue
        lacked = _names(toolchain.missing_package(trace, project) or "" for trace in traces if declared)
        for name in sorted(declared & (supplied | lacked)):
            yield Reason("missing_dependency", f"the tests ran with a stand-in for the dependency {name}")


def _names(packages: Iterable[str]) -> set[str]:
    return {re.sub(r"[-_]+", "-", name.lower()) for name in packages}
