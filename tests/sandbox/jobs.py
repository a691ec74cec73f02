"""Jobs for the runner in `runner.py`, and a view of boxes from outside."""

import asyncio
import contextlib
import json
import os
import uuid
from pathlib import Path

import docker

from passgate.jobs import Environment, Job

RUNNER = Path(__file__).with_name("runner.py").read_text()


def environment(extra="", name=None, apt=()):
    """Its name is unique, so that its containers can be told from everyone else's."""
    return Environment(
        name=name or f"test-{uuid.uuid4().hex}",
        apt=apt,
        modules=(("testing.runner", RUNNER + extra),),
        entry="testing.runner",
    )


class Bench:
    """A sandbox and one environment. Leaving it closes the sandbox."""

    def __init__(self, sandbox, env=None):
        self.sandbox = sandbox
        self.environment = env or environment()

    async def __aenter__(self):
        return self

    async def __aexit__(self, *error):
        await self.sandbox.close()

    async def prepare(self):
        return await self.sandbox.prepare(self.environment, lambda line: None)

    async def run(self, code, owner=""):
        return await self.sandbox.run(Job(environment=self.environment, payload={"code": code}, owner=owner))

    async def begin(self, code="import time; time.sleep(999)", owner=""):
        """The task of a job that its box has told of beginning, so that no other box will take it."""
        job = asyncio.create_task(self.run(code, owner))
        await until(lambda: job.done() or any(box.job and box._begun for box in list(self.sandbox.pool._boxes)))
        assert not job.done(), job.result()
        return job

    async def judge(self, code):
        return await self.sandbox.run(Job(environment=self.environment, payload={"judge": code}))

    async def answer(self, code, owner=""):
        check = await self.run(code, owner)
        assert check.verdict == "passed", check
        return json.loads(check.results[0].actual)

    async def box(self, owner=""):
        return await self.answer("answer = BOX", owner)


def containers(name):
    with contextlib.closing(docker.from_env()) as client:
        found = client.api.containers(all=True, filters={"label": f"passgate.sandbox={name}"})
    return [container["Id"] for container in found]


def children(pid):
    found = []
    for thread in Path(f"/proc/{pid}/task").glob("*"):
        with contextlib.suppress(OSError):
            found += map(int, (thread / "children").read_text().split())
    return found


def descendants(pid):
    return [each for child in children(pid) for each in (child, *descendants(child))]


def alive(pid):
    try:
        return Path(f"/proc/{pid}/stat").read_text().rpartition(") ")[2][0] != "Z"
    except OSError:
        return False


def bubbles():
    """The bwrap processes that this test process started."""
    found = []
    for pid in children(os.getpid()):
        with contextlib.suppress(OSError):
            found += [pid] if Path(f"/proc/{pid}/comm").read_text() == "bwrap\n" else []
    return found


async def until(condition, seconds=30):
    async with asyncio.timeout(seconds):
        while not await asyncio.to_thread(condition):  # noqa: ASYNC110 (it looks at other processes)
            await asyncio.sleep(0.05)
