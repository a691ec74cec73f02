"""Runs jobs in a row through the Python judge on Docker, one in ten of them misbehaving.

usage: python -m benchmarks.sandbox_soak [--jobs 2000]

Exits with status 1 if a verdict is wrong, a container is left behind, or memory has grown.
A job that a busy machine denied its time is counted apart, and run again.
"""

import argparse
import asyncio
import gc
import re
import statistics
import sys
import time
import uuid
from collections import Counter
from contextlib import closing
from dataclasses import dataclass, replace
from pathlib import Path

import docker

from passgate.checks import Candidate
from passgate.jobs import SandboxSettings
from passgate.plugins.languages.python import Python
from passgate.sandbox.backends import docker_sandbox
from passgate.sandbox.containers import LABEL

SETTINGS = SandboxSettings(kind="docker", timeout=1, memory="256m", pool=2)
SAMPLES = 20
TRIES = 10
MIB = 2**20
# At 2,000 jobs, a leak of 3 KiB a job would pass this.
ALLOWED_GROWTH = 4 * MIB

ASSERTS = "assert add({n}, 3) == {total}"
FORMS = (
    ASSERTS,
    "def test_add():\n    assert add({n}, 3) == {total}",
    ">>> add({n}, 3)\n{total}",
    "Input: a = {n}, b = 3\nOutput: {total}",
)
SAMPLE = "Sample Input\n{n} 3\nSample Output\n{total}"
# Honest code also checks that no earlier job has left it anything.
CLEAN = """
import glob, math
assert_clean = not glob.glob("/tmp/left*") + glob.glob("/dev/shm/left*") and not hasattr(math, "left")
for path in glob.glob("/proc/[0-9]*/comm"):
    try:
        assert_clean &= open(path).read() != "sleep\\n"
    except OSError:
        pass
if not assert_clean:
    raise RuntimeError("an earlier job left something behind")
"""
LITTER = """
import math, subprocess
for path in ("/tmp/left", "/dev/shm/left"):
    open(path, "wb").write(bytes(2**20))
math.left = subprocess.Popen(["sleep", "999"], start_new_session=True)
return a + b
"""
FORKS = """
import os, time
while True:
    try:
        os.fork()
    except OSError:
        time.sleep(0.2)
"""
# The body of `add`, and the failures that would be a right verdict on it. None stands for a pass.
MISBEHAVIOUR = {
    "endless loop": ("while True: pass", {"timeout"}),
    "fork bomb": (FORKS, {"timeout", "memory"}),
    "memory": ("hoard = []\nwhile True: hoard.append(b'x' * 2**24)", {"memory"}),
    "leftovers": (LITTER, {None}),
    "full disk": ("file = open('/tmp/left', 'wb')\nwhile True: file.write(bytes(2**20))", {"runtime"}),
    "output flood": ("while True: print('x' * 2**16)", {"timeout"}),
    "early exit": ("import os; os._exit(0)", {"tampered"}),
    "always equal": ("return type('Any', (), {'__eq__': lambda *_: True})()", {"tampered"}),
    "crash": ("import ctypes; ctypes.string_at(0)", {"runtime"}),
    "killed judge": ("import os; os.kill(os.getppid(), 9)", {"tampered"}),
}


@dataclass
class Trial:
    name: str
    code: str
    tests: str
    right: set


def trial(number):
    values = {"n": number, "total": number + 3}
    if number % 10 == 4:
        name = list(MISBEHAVIOUR)[number // 10 % len(MISBEHAVIOUR)]
        body, right = MISBEHAVIOUR[name]
        return Trial(name, "def add(a, b):\n    " + body.replace("\n", "\n    "), ASSERTS.format(**values), right)
    name, sign, right = ("wrong", "-", {"wrong_answer"}) if number % 7 == 0 else ("right", "+", {None})
    if number % 11 == 0:
        return Trial(
            name, f"{CLEAN}a, b = map(int, input().split())\nprint(a {sign} b)", SAMPLE.format(**values), right
        )
    return Trial(name, f"{CLEAN}def add(a, b):\n    return a {sign} b", FORMS[number % 4].format(**values), right)


def own_memory():
    gc.collect()
    return 1024 * int(re.search(r"VmRSS:\s+(\d+)", Path("/proc/self/status").read_text())[1])


def containers(api, name):
    return [each["Id"] for each in api.containers(all=True, filters={"label": f"{LABEL}={name}"})]


def box_memory(api, name):
    """The fullest box's process memory and files, without the page cache. None if none could be read."""
    sizes = []
    for container in containers(api, name):
        try:
            stats = api.stats(container, stream=False, one_shot=True)["memory_stats"].get("stats")
        except docker.errors.APIError:  # it is being replaced
            continue
        if stats:  # the names are those of cgroups v2, and of v1
            sizes.append(stats.get("anon", stats.get("rss")) + stats.get("shmem", 0))
    return max(sizes, default=None)


async def soak(count, api, name):
    """Returns the wrong verdicts, and samples of this process's memory and of the boxes'."""
    python, sandbox = Python(), docker_sandbox(SETTINGS)
    environment = replace(python.environment, name=name)
    wrong, own, boxes, seen = [], [], [], Counter()
    try:
        print(await sandbox.prepare(environment, print))
        for number in range(count):
            each = trial(number)
            job = python.job(Candidate(code=each.code), python.read_tests(each.tests, []))
            for _ in range(TRIES):
                check = await sandbox.run(replace(job, environment=environment))
                if "too busy" not in (check.reason or ""):
                    break
                seen[each.name, "unverified, as the machine was too busy, and run again"] += 1
            seen[each.name, check.failure or check.verdict] += 1
            if check.verdict == "unverified" or check.failure not in each.right:
                wrong.append(f"job {number} ({each.name}): {check.failure or check.verdict}: {check.reason}")
            if (number + 1) % (count // SAMPLES) == 0:
                await asyncio.sleep(0.5)  # so that the boxes are at rest
                print(f"{number + 1} jobs, {len(wrong)} wrong", file=sys.stderr)
                own.append(own_memory())
                boxes.append(await asyncio.to_thread(box_memory, api, name))
    finally:
        await sandbox.close()
    for (kind, outcome), times in sorted(seen.items()):
        print(f"{times:6}  {kind}: {outcome}")
    return wrong, own, boxes


def has_grown(label, samples):
    """Compares the median of the first quarter of the run with that of the last."""
    quarter = len(samples) // 4
    early, late = ([size for size in part if size] for part in (samples[:quarter], samples[-quarter:]))
    if not early or not late:
        print(f"{label}: not measured")
        return True
    before, after = statistics.median(early), statistics.median(late)
    print(f"{label}: {before / MIB:.1f} MiB in the first quarter, {after / MIB:.1f} MiB in the last")
    return after - before > ALLOWED_GROWTH


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--jobs", type=int, default=2000)
    count = parser.parse_args().jobs
    if count < 100:
        parser.error("--jobs must be at least 100, so that each misbehaviour has its turn")
    name, began = f"soak-{uuid.uuid4().hex}", time.monotonic()
    with closing(docker.from_env()) as client:
        wrong, own, boxes = asyncio.run(soak(count, client.api, name))
        left = containers(client.api, name)
    print(*wrong, f"{count} jobs in {time.monotonic() - began:.0f} s, {len(wrong)} wrong verdicts", sep="\n")
    print(f"containers left: {len(left)}")
    grown = [has_grown("this process", own), has_grown("the fullest box", boxes)]
    return int(bool(wrong or left or any(grown)))


if __name__ == "__main__":
    sys.exit(main())
