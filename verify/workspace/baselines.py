"""Whether a run can stand as a baseline, and if not, what to do about it. This blocks."""

from passgate.verify.workspace import failure_causes
from passgate.verify.workspace.ecosystems import Ecosystems
from passgate.verify.workspace.repository_settings import FILE
from passgate.verify.workspace.results import Run
from passgate.verify.workspace.snapshots import Snapshot

NO_REPORT = "have it write JUnit XML to $PASSGATE_REPORT"

_LIMITS = {"timeout": "sandbox.workspace_timeout", "memory": "sandbox.workspace_memory"}


def why_unusable(run: Run, snapshot: Snapshot, ecosystems: Ecosystems) -> str | None:
    """What keeps any task from passing here."""
    if why := why_no_baseline(run, snapshot, ecosystems):
        return why
    if run.collected:
        lacking = [id for id in run.failures if is_for_want(run.trace(id), snapshot, ecosystems)]
        return too_little_left(run, lacking, snapshot, ecosystems)
    foreign = (id for id in run.unloaded if not failure_causes.is_own_fault(run.trace(id), ecosystems, snapshot))
    return next((uncollected(run, id, snapshot, ecosystems) for id in foreign), None)


def is_for_want(trace: str, snapshot: Snapshot, ecosystems: Ecosystems) -> bool:
    return bool(ecosystems.missing_package(trace, snapshot)) or failure_causes.lacks_a_resource(trace, snapshot)


def why_no_baseline(run: Run, snapshot: Snapshot, ecosystems: Ecosystems) -> str | None:
    """Tests that do not load are no such cause: the task may be to make them."""
    if run.stopped:
        limit = _LIMITS.get(run.stopped.failure or "")
        return f"the tests did not finish: {run.stopped.reason}" + (f". Raise {limit}" if limit else "")
    if run.collected:
        return None
    if not run.unloaded:
        return f"the test command reported no tests: {NO_REPORT}"
    first = run.unloaded[0]
    if first in run.commands and run.commands[first][1] in failure_causes.CANNOT_RUN:
        gist = failure_causes.gist(run.trace(first))
        return f"the test command did not start: {gist}. Add its program under `apt` in {FILE}"
    are_wrong = (
        id in run.commands and not failure_causes.reached_the_code(run.trace(id), ecosystems) for id in run.unloaded
    )
    return uncollected(run, first, snapshot, ecosystems) if all(are_wrong) else None


def too_little_left(run: Run, set_aside: list[str], snapshot: Snapshot, ecosystems: Ecosystems) -> str | None:
    """A file that does not load is taken to hold as many tests as the others do."""
    tests = [id for id in set_aside if id not in run.commands]
    each_file = max(run.passes / max(len(run.files), 1), 1)
    if sum(each_file if run.outcomes[id] == "broken" else 1 for id in tests) <= run.passes + len(run.failures) - len(
        set_aside
    ):
        return None
    package = ecosystems.missing_package(run.trace(tests[0]), snapshot)
    cause = (
        lacks(package)
        if package
        else f"{failure_causes.gist(run.trace(tests[0]))}. See `services`, `env` and `apt` in {FILE}"
    )
    return f"too few tests are left to go by: {len(tests)} are set aside, such as {tests[0]}: {cause}"


def uncollected(run: Run, id: str, snapshot: Snapshot, ecosystems: Ecosystems) -> str:
    setups = [step for step in run.failures if step in run.commands and run.commands[step][0] == "setup"]
    package = ecosystems.missing_package(run.trace(id), snapshot)
    cause = lacks(package) if package else failure_causes.gist(run.trace(id))
    earlier = f". Before that, {setups[0]} failed: {failure_causes.gist(run.trace(setups[0]))}" if setups else ""
    return f"the tests could not be collected: {cause}{earlier}"


def lacks(package: str) -> str:
    return f"the sandbox lacks {package}. List it among the project's dependencies"
