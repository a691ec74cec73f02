"""The pool heals after a real restart of a Docker engine: a second one, which this test starts and stops.

It needs root or sudo.
"""

import asyncio
import os
import subprocess
import tempfile

import pytest

from tests.sandbox.jobs import Bench, containers, until
from tests.support.paths import ROOT
from tests.support.sandboxes import make_sandbox, require_engine

pytestmark = [pytest.mark.anyio, pytest.mark.slow]

SCRIPT = ROOT / "scripts" / "test-engine"


@pytest.fixture
def engine(monkeypatch):
    """Gives `engine("start")` and `engine("stop")`."""
    require_engine()
    folder = tempfile.mkdtemp(prefix="pg", dir="/tmp")  # short, since it holds Unix sockets

    def control(command):
        subprocess.run([SCRIPT, command, folder], check=True)

    try:
        control("start")
        monkeypatch.setenv("DOCKER_HOST", f"unix://{folder}/docker.sock")
        yield control
    finally:
        control("stop")
        as_root = ["sudo"] if os.getuid() else []
        # A build on the host's network leaves this mounted.
        subprocess.run([*as_root, "umount", "--quiet", f"{folder}/exec/netns/default"], check=False)
        subprocess.run([*as_root, "rm", "-rf", "--one-file-system", folder], check=True)


@pytest.mark.timeout(900)
async def test_the_pool_heals_after_the_engine_restarts(engine):
    async with Bench(make_sandbox(pool=2, timeout=120)) as bench:
        name = bench.environment.name
        first = await bench.box()
        await until(lambda: len(containers(name)) == 2)
        before = set(containers(name))
        running = await bench.begin()

        await asyncio.to_thread(engine, "stop")
        assert (await running).verdict == "unverified"
        assert (await bench.run("pass")).verdict == "unverified"

        await asyncio.to_thread(engine, "start")
        assert await bench.box() != first
        await until(lambda: len(now := containers(name)) == 2 and before.isdisjoint(now))
    assert containers(name) == []
