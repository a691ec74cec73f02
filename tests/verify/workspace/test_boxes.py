"""What a workspace's box is like, on both back ends."""

import asyncio
import os
import subprocess
import tempfile
from pathlib import Path

import pytest

from passgate.sandbox.bubblewrap import PYTHON
from tests.plugins.toolchains.samples import GO, NODE
from tests.support.repositories import commit, write
from tests.support.sandboxes import KINDS
from tests.support.workspaces import Bench

pytestmark = [pytest.mark.anyio, pytest.mark.slow]

BULK = os.urandom(2**20).hex()
FILES = {
    "data.txt": BULK,
    "test_data.py": f"def test_data():\n    assert len(open('data.txt').read()) == {len(BULK)}\n",
}
WRITES_EVERYWHERE = """import glob, os, sysconfig
PLACES = [os.path.expanduser("~"), "/var/tmp", "/tmp", *glob.glob(os.environ["VIRTUAL_ENV"])]
def test_writes():
    for place in PLACES:
        open(f"{place}/was-here", "x").close()
    for path in glob.glob("/proc/*/fd/*"):
        assert not os.path.exists(path) or "memfd" not in os.readlink(path)
"""


@pytest.fixture(scope="module", params=KINDS)
async def box(request):
    async with Bench(request.param, workspace_timeout=4, pool=1) as bench:
        yield bench


async def test_a_job_writes_where_tests_usually_do_and_the_next_sees_none_of_it(box):
    checks = [await box.judge(FILES | {"test_writes.py": WRITES_EVERYWHERE}, {"notes.txt": note}) for note in "ab"]
    assert [(check.verdict, check.tests_passed) for check in checks] == [("passed", 2)] * 2


async def test_the_baselines_bytecode_is_handed_on_but_never_a_tasks_own_or_a_stale_one(box):
    test = """import glob, os, py_compile
def test_rate():
    cached = os.path.exists("__pycache__")
    times = [os.stat(path).st_mtime_ns for path in ("expected", "rate.py", *glob.glob("__pycache__/*"))]
    import rate
    assert times[0] < times[1], "make would not generate it again"
    assert times[2:] in ([], [os.stat(rate.__cached__).st_mtime_ns]), "it was compiled again"
    assert f"{cached} {rate.RATE}" == open("expected").read()
    if os.path.exists("forge"):
        open("forged.py", "w").write("RATE = 666")
        unchecked = py_compile.PycInvalidationMode.UNCHECKED_HASH
        py_compile.compile("forged.py", rate.__cached__, invalidation_mode=unchecked)
"""
    files = {"tests/test_rate.py": test, "rate.py": "RATE = 1", "expected": "False 1"}
    steps = [
        {},
        {"expected": "True 1", "forge": ""},
        {"expected": "True 1"},
        {"expected": "False 2", "rate.py": "RATE = 2"},
    ]
    box.workspaces._runs._inherited.clear()
    checks = [await box.judge(files, step, prompt="passgate:edit-tests") for step in steps]
    assert [check.verdict for check in checks] == ["passed"] * 4, [check.reason for check in checks]


async def test_a_cancelled_job_leaves_room_for_the_next(box):
    await box.judge(FILES, {})
    slow = {"more.txt": BULK * 10, "test_slow.py": "import time\ntime.sleep(60)"}
    task = asyncio.create_task(box.judge(FILES, slow))
    while not box.sandbox.running:  # noqa: ASYNC110
        await asyncio.sleep(0.001)
    task.cancel()
    assert (await box.judge(FILES, {"more.txt": BULK * 10})).verdict == "passed"


async def test_tests_that_no_longer_finish_fail(box):
    check = await box.judge(FILES, {"test_slow.py": "import time\ntime.sleep(60)"})
    assert (check.failure, "after 4 s" in check.reason) == ("timeout", True)


async def test_a_quick_suites_limit_follows_its_baseline(bench, monkeypatch):
    monkeypatch.setattr("passgate.verify.workspace.runs.MIN_TIME_LIMIT", 1)
    await bench.judge(FILES, {})
    check = await bench.judge(FILES, {"test_slow.py": "import time\ntime.sleep(250)"})
    assert (check.failure, "after 900 s" in check.reason) == ("timeout", False)


async def test_an_image_has_what_a_ci_runner_has(bench):
    test = """import locale, shutil, subprocess, zoneinfo
def test_all():
    assert all(map(shutil.which, ("gcc", "g++", "make", "less", "curl")))
    assert zoneinfo.ZoneInfo("Asia/Tokyo") and locale.setlocale(locale.LC_ALL, "en_US.UTF-8")
    assert subprocess.check_output(["git", "ls-files"]) == b"test_all.py\\n"
"""
    assert (await bench.judge({"test_all.py": test}, {})).reason is None


@pytest.fixture
def root():
    with tempfile.TemporaryDirectory() as folder:  # pytest's own folders are closed to the box's user
        Path(folder).chmod(0o755)
        yield Path(folder)


@pytest.fixture
def installed_repository(root):
    """A repository that is installed in its own virtual environment, by its path on this machine."""
    subprocess.run([PYTHON, "-m", "venv", "--without-pip", "--system-site-packages", root / ".venv"], check=True)
    [packages] = root.glob(".venv/lib/*/site-packages")
    test = "import mounted, os, own\ndef test_a(): assert own.X == 2 and not os.access(mounted.__file__, os.W_OK)"
    write(packages, {"mounted.py": "", "own.pth": str(root / "lib")})
    (packages / "mounted.py").chmod(0o666)
    return write(root, {"lib/own.py": "X = 1", "test_a.py": test})


async def test_bubblewrap_mounts_the_roots_own_virtual_environment_read_only(installed_repository):
    async with Bench("bubblewrap") as bench:
        assert (await bench.judge(installed_repository, {"lib/own.py": "X = 2"})).reason is None


async def test_bubblewrap_uses_the_machines_node_and_the_repositorys_packages(root):
    commit(root, NODE.repository)  # with no commit, the old red test would be the task's
    await asyncio.to_thread(subprocess.run, ["npm", "install", "--ignore-scripts"], cwd=root, check=True)
    async with Bench("bubblewrap") as bench:
        checks = [await bench.judge(root, NODE.code(value)) for value in ("a + b", "a * b")]
    assert [check.verdict for check in checks] == ["passed", "failed"], checks[0].reason


async def test_bubblewrap_uses_the_machines_go():
    """In one run, since each compiles the standard library."""
    async with Bench("bubblewrap") as bench:
        check = await bench.judge(GO.repository, GO.code("a + b"), seen=False, test="go test -vet=off ./...")
    outcomes = {result.id.rpartition(".")[2]: result.outcome for result in check.results}
    assert outcomes == {"TestAdds": "passed", "TestZero": "passed", "TestUnrelated": "failed"}, check.reason
