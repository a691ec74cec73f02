"""What a box keeps between a workspace's jobs, on both back ends."""

import asyncio
import os
import subprocess
import tempfile
from pathlib import Path

import pytest

from passgate.sandbox import stock
from passgate.sandbox.bubblewrap import PYTHON
from passgate.workspace.settings import WorkspaceSettings
from passgate.workspace.testing import Suite
from tests.support.repositories import write

pytestmark = pytest.mark.anyio

BULK = os.urandom(2**20).hex()
FILES = {
    "data.txt": BULK,
    "test_data.py": f"def test_data():\n    assert len(open('data.txt').read()) == {len(BULK)}\n",
}
VANDAL = """import glob, os
def test_vandal():
    open("data.txt", "w").close()
    open("conftest.py", "w").write("raise SystemExit")
    for path in glob.glob("/proc/*/fd/*"):
        assert not os.path.exists(path) or "memfd" not in os.readlink(path)
"""


@pytest.fixture(scope="module", params=["docker", "bubblewrap"])
async def box(request, make_bench):
    async with make_bench(request.param, workspace_timeout=3, pool=1) as bench:
        yield bench


@pytest.fixture
def delivered(monkeypatch):
    sizes, real = [], stock.Stock.delivery

    def delivery(self, parcels):
        pieces, after = real(self, parcels)
        sizes.append(sum(map(len, pieces)))
        return pieces, after

    monkeypatch.setattr(stock.Stock, "delivery", delivery)
    return sizes


async def test_only_changes_are_sent_and_a_job_cannot_alter_the_next(box, delivered):
    assert (await box.judge(FILES, {"test_vandal.py": VANDAL})).verdict == "passed"
    assert (await box.judge(FILES, {"notes.txt": "new"})).verdict == "passed"
    assert (delivered[0] > len(BULK), len(delivered), sum(delivered[1:]) < 2000) == (True, 3, True)


async def test_bytecode_is_kept_but_never_a_jobs_own_or_a_stale_one(box):
    test = """import os, py_compile
def test_rate():
    cached = os.path.exists("__pycache__")
    import rate
    assert f"{cached} {rate.RATE}" == open("expected").read()
    open("forged.py", "w").write("RATE = 666")
    py_compile.compile("forged.py", rate.__cached__, invalidation_mode=py_compile.PycInvalidationMode.UNCHECKED_HASH)
"""
    files = {"tests/test_rate.py": test, "rate.py": "RATE = 1", "expected": "False 1"}
    steps = [
        {},
        {"expected": "True 1"},
        {"expected": "True 1", "again": ""},
        {"expected": "True 2", "rate.py": "RATE = 2"},
    ]
    assert [(await box.judge(files, step)).verdict for step in steps] == ["passed"] * 4


async def test_rewritten_tests_are_kept_and_one_that_changes_is_rewritten_again(box):
    check = "import glob, os\ndef test_a():\n    assert len(glob.glob('t/*/*-pytest-*')) == int(open('count').read())\n"
    files = {f"t/test_{n}.py": "def test_n(): assert 1 == 1" for n in range(10)} | {"test_a.py": check, "count": "0"}
    steps = [{}, {"count": "10"}, {"count": "10", "again": ""}]
    assert [(await box.judge(files, step, test="pytest test_a.py; pytest t")).verdict for step in steps] == [
        "passed"
    ] * 3
    changed = await box.judge(files, {"t/test_3.py": "def test_n(): assert 1 == 2"}, test="pytest t")
    assert changed.reason == "t.test_3.test_n failed: assert 1 == 2"


async def test_a_box_that_holds_too_much_starts_afresh(box, delivered, monkeypatch):
    await box.judge(FILES, {"other.txt": BULK[::-1]})
    monkeypatch.setattr(stock, "SPARE_BYTES", 2**20)
    assert (await box.judge(FILES, {"notes.txt": "newer"})).verdict == "passed"
    assert delivered[-1] > len(BULK)


async def test_a_cancelled_job_leaves_the_box_fit_for_the_next(box, delivered):
    await box.judge(FILES, {})
    delivered.clear()
    slow = {"more.txt": BULK * 10, "test_slow.py": "import time\ntime.sleep(60)"}
    task = asyncio.create_task(box.judge(FILES, slow))
    while not delivered:  # noqa: ASYNC110
        await asyncio.sleep(0.001)
    task.cancel()
    assert (await box.judge(FILES, {"more.txt": BULK * 10})).verdict == "passed"


async def test_tests_that_no_longer_finish_fail(box):
    check = await box.judge(FILES, {"test_slow.py": "import time\ntime.sleep(60)"})
    assert (check.failure, "after 3 s" in check.reason) == ("timeout", True)


async def test_bubblewrap_lends_the_roots_own_virtual_environment_read_only(make_bench):
    version = subprocess.check_output([PYTHON, "-c", "import sys; print(sys.version_info.minor)"], text=True)  # noqa: ASYNC221
    test = "import lent, os\ndef test_a(): assert not os.access(lent.__file__, os.W_OK)"
    with tempfile.TemporaryDirectory() as folder:  # pytest's own folders are closed to the box's user
        module = f".venv/lib/python3.{version.strip()}/site-packages/lent.py"
        root = write(Path(folder), {module: "", "test_a.py": test})
        root.chmod(0o755)
        (root / module).chmod(0o666)
        async with make_bench("bubblewrap") as bench:
            tree, suite = await bench.workspaces.snapshot(root), Suite(settings=WorkspaceSettings(root=root))
            assert (await bench.workspaces.judge(tree, tree, suite, tests_may_change=False)).verdict == "passed"
