"""Repositories' jobs beside small checks: their share of the boxes, their files, and their time."""

import asyncio
import contextlib
import tracemalloc
from dataclasses import replace

import pytest

from passgate.checks import Unverifiable
from passgate.jobs import Dependencies, Job, SandboxSettings
from passgate.policy import Limits
from passgate.sandbox import hosts, pooled_sandbox
from passgate.sandbox.backend import BoxSpec
from passgate.sandbox.box import wire
from passgate.sandbox.pooled_sandbox import PooledSandbox
from tests.sandbox.jobs import environment, until

pytestmark = pytest.mark.anyio

SMALL = environment()
REPOSITORY = replace(environment(), workspace=Dependencies())
PASSED = b'returned\n{"unverified": "it ran", "reason_code": "other"}\n'


class Stream:
    """A box that ends a job at once if its payload says `quick`, and otherwise never."""

    def __init__(self, boxes):
        self._output, self._boxes, self.received = asyncio.StreamReader(), boxes, 0
        self.read = self._output.readexactly
        self._say(wire.READY)
        boxes.append(self)

    def _say(self, kind, body=b""):
        self._output.feed_data(wire.HEADER.pack(kind, len(body)) + body)

    def write(self, data):
        self.received += len(data)
        if data[:1] == wire.JOB:
            self._say(wire.BEGUN)
        if data[:1] == wire.JOB and b"quick" in data:
            self._say(wire.ENDED, PASSED)
            self._say(wire.READY)

    async def destroy(self):
        self._boxes.remove(self)
        return ""


class Backend:
    def __init__(self, *_):
        self.boxes = []

    async def prepare(self, environment, progress):
        return "boxes that run nothing"

    async def start(self, environment):
        return Stream(self.boxes)

    def close(self):
        pass


@pytest.mark.parametrize(("slow", "quick"), [(REPOSITORY, SMALL), (SMALL, REPOSITORY)], ids=["repositories", "checks"])
@pytest.mark.parametrize(("pool", "host_count"), [(1, 0), (3, 0), (1, 2), (2, 2)])
async def test_a_flood_of_one_kind_leaves_a_box_for_the_other(monkeypatch, slow, quick, pool, host_count):
    monkeypatch.setattr(hosts, "Containers", Backend)
    monkeypatch.setattr(hosts, "REBALANCE_SECONDS", 0.02)
    monkeypatch.setattr(pooled_sandbox, "MAX_WAITING", 5)
    settings = SandboxSettings(pool=pool, hosts=tuple(f"unix:///unused-{n}" for n in range(host_count)))
    sandbox = hosts.HostedSandbox(settings) if host_count else PooledSandbox(Backend(), settings)
    slots = pool * max(host_count, 1)
    async with contextlib.AsyncExitStack() as stack, asyncio.timeout(60):
        stack.push_async_callback(sandbox.close)
        flood = [asyncio.create_task(sandbox.run(Job(environment=slow, payload={}))) for _ in range(slots + 6)]
        assert (await flood[-1]).cause == "sandbox_busy"
        await until(lambda: sandbox.running == slots)
        for owner in ("", "another", ""):
            check = await sandbox.run(Job(environment=quick, payload={"quick": 1}, owner=owner))
            assert check.reason == "it ran"
        assert (sandbox.running, sum(job.done() for job in flood)) == (slots, 1)
        pools = [host.sandbox.pool for host in sandbox._hosts] if host_count else [sandbox.pool]
        assert max(len(each._boxes) for each in pools) <= pool + 1
    await asyncio.gather(*flood)


class Generated(dict):
    def sizes(self):
        return [2**19] * 60

    def items(self):
        return ((str(n), bytes(2**19)) for n in range(60))


class Lost(dict):
    def items(self):
        raise Unverifiable("a copy is gone", code="workspace_unavailable")


async def test_files_are_sent_a_few_at_a_time_and_a_lost_one_is_unverified():
    sandbox = PooledSandbox(backend := Backend(), SandboxSettings(pool=1))
    try:
        check = await sandbox.run(Job(environment=REPOSITORY, payload={}, parcels=Lost()))
        assert (check.cause, check.reason) == ("workspace_unavailable", "a copy is gone")
        tracemalloc.start()
        job = asyncio.create_task(sandbox.run(Job(environment=REPOSITORY, payload={}, parcels=Generated())))
        await until(lambda: any(box.received > 30 * 2**20 for box in backend.boxes))
        assert tracemalloc.get_traced_memory()[1] < 10 * 2**20
    finally:
        tracemalloc.stop()
        await sandbox.close()
    assert (await job).verdict == "unverified"


def test_by_default_no_limit_stops_a_suite_of_six_minutes():
    spec = BoxSpec.of(REPOSITORY, SandboxSettings())
    assert 2 * 360 < spec.timeout < wire.wall_limit(spec.timeout)
    assert Limits().seconds is None
