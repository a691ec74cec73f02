"""What a task remembers of its conversation and its repository. No test is run here."""

import pytest

from passgate import Agent, Turn
from passgate.checks import Check
from passgate.jobs import SandboxSettings
from passgate.verify.task.change_tracker import ChangeTracker
from passgate.verify.task.kept_trees import KeptTrees
from passgate.verify.task.session_state import Edits, TaskState
from passgate.verify.task.session_stores import MemoryStore
from passgate.verify.verifier import Guard
from passgate.verify.workspace.settings import WorkspaceSettings
from passgate.verify.workspace.workspaces import Suite, TaskScope, Workspaces
from tests.support.repositories import commit
from tests.support.workspaces import TOOLCHAINS
from tests.verify.task.shop import MENDED, TOOLS, calls, stock, writes

pytestmark = [pytest.mark.anyio, pytest.mark.slow]


class Counting(Agent):
    classed = 0

    def changes_files(self, turn, message):
        self.classed += 1
        return super().changes_files(turn, message)


class Untested(Workspaces):
    """Notes the baseline of each judging."""

    check = Check(verdict="passed")
    speculations = 0

    def warm(self, baseline, suite):
        pass

    def speculate(self, root, baseline, suite, scope):
        self.speculations += 1

    async def judge(self, baseline, tree, suite, scope, **_):
        self.held_to, self.scope = baseline, scope
        return self.check


@pytest.fixture
def workspaces():
    return Untested(None, SandboxSettings(), TOOLCHAINS)


@pytest.fixture
def look(workspaces, tmp_path):
    async def look(task, replies, agent=None, root=tmp_path):
        suite = Suite(settings=WorkspaceSettings(root=root))
        trees = KeptTrees(workspaces=workspaces, store=MemoryStore(), is_shared=False, owner="", task=task)
        tracker = ChangeTracker(
            workspaces=workspaces, suite=suite, account=None, trees=trees, may_restart=False, task=task
        )
        turn = Turn(messages=[], params={"tools": TOOLS})
        target = await tracker.update(agent or Agent(), turn, [each.message for each in replies], may_use_shell=False)
        return await target.pending if target.pending else target

    stock(tmp_path)
    return look


async def test_a_long_task_is_read_in_linear_time(look):
    task, agent, replies = TaskState(id="1"), Counting(), [calls("bash", command="make")] * 20
    for count in range(len(replies) + 1):
        await look(task, replies[:count], agent)
    assert (task.edits, agent.classed < 2 * len(replies)) == (Edits.POSSIBLE, True)


async def test_testing_begins_early_after_each_turn_that_may_have_written(look, workspaces, tmp_path):
    task, counts = TaskState(id="1"), []
    replies = [calls("bash", command="ls"), writes(MENDED), calls("bash", command="cat cart.py"), writes(MENDED)]
    for count in range(len(replies) + 1):
        if count == 2:
            (tmp_path / "cart.py").write_text(MENDED)
        await look(task, replies[:count])
        counts.append(workspaces.speculations)
    assert counts == [0, 0, 1, 1, 2]


async def test_a_commit_is_remembered_after_a_compaction(look, tmp_path):
    commit(tmp_path, {"cart.py": MENDED})
    task = TaskState(id="1")
    assert (await look(task, [writes(MENDED)])).checkout.baseline
    await look(task, [writes(MENDED), calls("bash", command="git commit -am work")])
    assert (await look(task, [])).checkout.baseline is None


async def test_with_the_tests_from_before_a_failed_task_forgotten_there_is_no_baseline(look, workspaces, tmp_path):
    task = TaskState(id="1", root=str(tmp_path.resolve()), origin="forgotten")
    view = await look(task, [])
    (tmp_path / "cart.py").write_text(MENDED)
    await view.checkout.judge_disk(TaskScope(), Guard("1", None))
    assert workspaces.held_to is None


async def test_those_tests_count_though_another_root_had_the_same_files(look, workspaces, tmp_path_factory, tmp_path):
    twin = await workspaces.snapshot(stock(tmp_path_factory.mktemp("twin")))
    await workspaces.keep(twin)
    task = TaskState(id="1", root=str(tmp_path.resolve()), origin=twin.id)
    origin = (await look(task, [])).checkout.origin
    assert (origin.id, origin.root) == (twin.id, tmp_path.resolve())
    assert (await look(task, [], root=twin.root)).checkout.origin is None


async def claim(look, task, root):
    (root / "cart.py").write_text(MENDED)
    view = await look(task, [writes(MENDED)])
    return (await view.checkout.judge_disk(TaskScope(), Guard("1", None)))[1]


@pytest.mark.parametrize("baseline", [None, "lost"])
async def test_a_guessed_baseline_can_fail_a_task_but_never_pass_it(look, workspaces, tmp_path, baseline):
    commit(tmp_path, {})
    task = TaskState(id="1", baseline=baseline, edits=Edits.PLAIN)
    check = await claim(look, task, tmp_path)
    assert (check.verdict, "start was not seen" in check.reason) == ("unverified", True)
    workspaces.check = Check(verdict="failed", failure="wrong_answer")
    assert (await claim(look, task, tmp_path)).verdict == "failed"


async def test_a_lost_baseline_that_equals_the_last_commit_is_no_guess(look, workspaces, tmp_path):
    start = await workspaces.snapshot(commit(tmp_path, {}))
    task = TaskState(id="1", baseline=start.id, edits=Edits.PLAIN)
    assert (await claim(look, task, tmp_path)).verdict == "passed"


async def test_only_against_its_own_baseline_is_a_change_to_a_test_the_tasks(look, workspaces, tmp_path):
    await look(earlier := TaskState(id="1"), [])
    await claim(look, earlier, tmp_path)
    assert not workspaces.scope.tests_may_change
    (tmp_path / "cart.py").write_text("")
    await look(task := TaskState(id="2", root=earlier.root, origin=earlier.baseline), [])
    await claim(look, task, tmp_path)
    assert (workspaces.held_to.id, workspaces.scope.tests_may_change) == (earlier.baseline, True)
