"""Whether a run can stand as a baseline, and if not, what to do about it. This blocks."""

from passgate.reasons import Reason, ReasonCode
from passgate.verify.workspace import failure_causes
from passgate.verify.workspace.ecosystems import Ecosystems
from passgate.verify.workspace.repository_settings import FILE
from passgate.verify.workspace.results import Run
from passgate.verify.workspace.snapshots import Snapshot

NO_REPORT = "have it write JUnit XML to $PASSGATE_REPORT"

_LIMITS = {"timeout": "sandbox.workspace_timeout", "memory": "sandbox.workspace_memory"}


def why_unusable(run: Run, snapshot: Snapshot, ecosystems: Ecosystems) -> Reason | None:
    """What keeps any task from passing here."""
    if why := why_no_baseline(run, snapshot, ecosystems):
        return why
    if run.collected:
        lacking = [id for id in run.failures if is_sandbox_fault(run.trace(id), snapshot, ecosystems)]
        return why_too_few_tests(run, lacking, snapshot, ecosystems)
    foreign = (id for id in run.unloaded if not failure_causes.is_own_fault(run.trace(id), ecosystems, snapshot))
    return next((collection_error(run, id, snapshot, ecosystems) for id in foreign), None)


def is_sandbox_fault(trace: str, snapshot: Snapshot, ecosystems: Ecosystems) -> bool:
    return bool(ecosystems.missing_package(trace, snapshot)) or failure_causes.lacks_a_resource(
        trace, snapshot, ecosystems
    )


def why_no_baseline(run: Run, snapshot: Snapshot, ecosystems: Ecosystems) -> Reason | None:
    """Tests that do not load are no such cause: the task may be to make them."""
    if run.stopped:
        limit = _LIMITS.get(run.stopped.failure or "")
        advice = f". Raise {limit}" if limit else ""
        return Reason("tests_unfinished", f"the tests did not finish: {run.stopped.reason}{advice}")
    if run.collected:
        return None
    if not run.unloaded:
        return Reason("tests_not_run", f"the test command reported no tests: {NO_REPORT}")
    first = run.unloaded[0]
    if first in run.commands and run.commands[first][1] in failure_causes.CANNOT_RUN:
        cause = failure_causes.summary(run.trace(first), ecosystems)
        return Reason(
            "missing_dependency", f"the test command did not start: {cause}. Add its program under `apt` in {FILE}"
        )
    are_wrong = (
        id in run.commands and not failure_causes.reached_the_code(run.trace(id), ecosystems) for id in run.unloaded
    )
    return collection_error(run, first, snapshot, ecosystems) if all(are_wrong) else None


def why_too_few_tests(run: Run, set_aside: list[str], snapshot: Snapshot, ecosystems: Ecosystems) -> Reason | None:
    """A file that does not load is taken to hold as many tests as the others do."""
    tests = [id for id in set_aside if id not in run.commands]
    each_file = max(run.passes / max(len(run.files), 1), 1)
    lost = sum(each_file if run.outcomes[id] == "broken" else 1 for id in tests)
    if lost <= run.passes + len(run.failures) - len(set_aside):
        return None
    lead, trace = (
        f"too few tests are left to go by: {len(tests)} are set aside, such as {tests[0]}",
        run.trace(tests[0]),
    )
    if package := ecosystems.missing_package(trace, snapshot):
        return Reason("missing_dependency", f"{lead}: {missing_package(package).detail}")
    code: ReasonCode = "needs_outside_access" if is_sandbox_fault(trace, snapshot, ecosystems) else "old_failures"
    return Reason(
        code, f"{lead}: {failure_causes.summary(trace, ecosystems)}. See `services`, `env` and `apt` in {FILE}"
    )


def collection_error(run: Run, id: str, snapshot: Snapshot, ecosystems: Ecosystems) -> Reason:
    package = ecosystems.missing_package(run.trace(id), snapshot)
    cause = (
        missing_package(package)
        if package
        else Reason("tests_not_run", failure_causes.summary(run.trace(id), ecosystems))
    )
    detail = f"the tests could not be collected: {cause.detail}"
    if setups := [step for step in run.failures if step in run.commands and run.commands[step][0] == "setup"]:
        detail += f". Before that, {setups[0]} failed: {failure_causes.summary(run.trace(setups[0]), ecosystems)}"
    return Reason(cause.code, detail)


def missing_package(package: str) -> Reason:
    return Reason("missing_dependency", f"the sandbox lacks {package}. List it among the project's dependencies")
