"""The proxy's memory, with a task under way in each of several worktrees of a large repository.

    python -m benchmarks.worktrees [--worktrees 8] [--megabytes 70] [--sandbox docker] [--json]

The repository is generated, in files of 20 KB of which no two are alike. Each worktree has an uncommitted file of
its own, so no two tasks have the same baseline. All the tasks begin at once, fix a failing test, and claim at once.
The figure is the proxy's peak resident memory, `VmHWM`, so it leaves out the boxes. The exit status is 1 if that is
300 MB or more.
"""

import argparse
import json
import os
import random
import re
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from tests.support.proxy import Proxy
from tests.support.repositories import commit, git, write
from tests.support.upstream import Say, Upstream
from tests.verify.task.shop import BUGGY, MENDED, TEST, TESTS, ScriptedAgent, writes

TARGET_MB = 300
FILE_BYTES = 20_000


def repository(megabytes):
    generator = random.Random(0)
    files = {"cart.py": BUGGY, "test_cart.py": TESTS, ".gitignore": ".trees/\n"}
    for n in range(megabytes * 10**6 // FILE_BYTES):
        text = generator.randbytes(FILE_BYTES // 2).hex()
        files |= {f"shop/p{n // 50}/m{n}.py": f'TABLE = "{text}"\n'} if n % 2 else {f"data/d{n // 50}/{n}.txt": text}
    return files


def peak_mb(proxy):
    return int(re.search(r"VmHWM:\s+(\d+)", Path(f"/proc/{proxy.process.pid}/status").read_text())[1]) * 1024 / 10**6


def model(body):
    return Say("Done.") if body["messages"][-1]["role"] == "tool" else writes(MENDED)


def measure(folder, count, megabytes, sandbox):
    root = commit(folder / "shop", repository(megabytes))
    trees = [root / f".trees/{n}" for n in range(count)]
    for tree in trees:
        git(root, "worktree", "add", "-q", tree)
        write(tree, {"note.txt": tree.name})
    with Upstream(model) as upstream, ThreadPoolExecutor(count) as threads:
        config = {
            "models": {"m": {"base_url": upstream.url}},
            "routes": {"repo": {"policy": "single", "model": "m", "workspace": {"root": str(root), "test": TEST}}},
            "sandbox": {"kind": sandbox},
        }
        with Proxy(folder, config) as proxy:
            proxy.client.timeout = 900
            agents = [ScriptedAgent(proxy, "repo", tree, system=f"Working directory: {tree}\n") for tree in trees]
            for agent in agents:
                agent.messages.append({"role": "user", "content": "Fix the cart's total."})
            found = {"worktrees": count, "megabytes": megabytes}
            for stage in ("begun", "claimed"):
                began = time.monotonic()
                list(threads.map(ScriptedAgent.step, agents))
                found |= {f"{stage}_seconds": time.monotonic() - began, f"{stage}_mb": peak_mb(proxy)}
    assert all(agent.told[-1]["verdict"] == "passed" for agent in agents), [agent.told[-1] for agent in agents]
    return found | {"disk_mb": sum(file.stat().st_size for file in folder.glob("*-spool/snapshots/*")) / 10**6}


def main():
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--worktrees", type=int, default=8)
    parser.add_argument("--megabytes", type=int, default=70)
    parser.add_argument("--sandbox", default="docker")
    parser.add_argument("--json", action="store_true")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        found = measure(Path(folder).resolve(), options.worktrees, options.megabytes, options.sandbox)
    found |= {"cores": os.cpu_count(), "load": os.getloadavg()[0]}
    line = (
        "{worktrees} worktrees of {megabytes} MB: the proxy's peak is {begun_mb:.0f} MB once the tasks have begun "
        "({begun_seconds:.1f} s), and {claimed_mb:.0f} MB once all have passed ({claimed_seconds:.1f} s). "
        "Their snapshots take {disk_mb:.0f} MB on disk. Load {load:.1f} on {cores} cores."
    )
    print(json.dumps(found) if options.json else line.format(**found))
    return found["claimed_mb"] >= TARGET_MB


if __name__ == "__main__":
    sys.exit(main())
