"""The time and memory of `passgate report --json --html` over N attempts, beside a tenth as many.

usage: python -m benchmarks.report_scale [ATTEMPTS]

The ledgers are made up. Their programs are functions of Python's standard library, and a retry is the same one, the
same with one more line, or another. A million attempts need a few GB in the temporary folder.
"""

import ast
import json
import os
import random
import subprocess
import sys
import sysconfig
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from datetime import UTC, datetime
from itertools import count
from pathlib import Path
from statistics import fmean, median

MAX_RATIO, MAX_BYTES = 12, 10**9
ARMS, RUNS = ("resample", "repair", "escalate", "single"), 5
FAILURES = ("wrong_answer", "wrong_answer", "wrong_answer", "runtime", "compile", "timeout")
NOW = datetime.now(UTC)


def programs():
    found = []
    for file in sorted(Path(sysconfig.get_path("stdlib")).glob("*.py")):
        text = file.read_text(encoding="utf-8")
        lines = text.split("\n")
        functions = (node for node in ast.parse(text).body if isinstance(node, ast.FunctionDef))
        found += ["\n".join(lines[node.lineno - 1 : node.end_lineno]) for node in functions]
    return [program for program in found if 300 <= len(program) <= 1500]


def story(rng, sources, index, most, live):
    """One request and its attempts."""
    arm, run, task = ARMS[index % len(ARMS)], index // len(ARMS) % RUNS + 1, index // (len(ARMS) * RUNS)
    request_id, code, attempts = f"{rng.getrandbits(80):020x}", rng.choice(sources), []
    for number in range(1, min(1 if live or arm == "single" else 10, most) + 1):
        passed = rng.random() < (0.1 + task % 9 / 10) / number
        attempts.append(
            {"request_id": request_id, "number": number, "model": "big" if arm == "escalate" else "small"}
            | {"action": "first" if number == 1 else arm, "started_at": NOW, "seconds": 2, "temperature": 0.8}
            | {"verdict": "passed" if passed else "failed", "failure": None if passed else rng.choice(FAILURES)}
            | {"correct": rng.random() < (0.9 if passed else 0.01), "tests_passed": rng.randrange(3)}
            | {"prompt_tokens": 200, "completion_tokens": len(code) // 4, "usd": len(code) / 1e6, "joules": len(code)}
            | {"code": code, "reply": f"Here it is.\n```python\n{code}\n```"}
        )
        if passed:
            break
        code = rng.choice([code, f"{code}\n    step_{number}()", rng.choice(sources)])
    request = {"id": request_id, "started_at": NOW, "recorded_at": NOW, "route": arm, "policy": "ladder"}
    request |= {"language": "python", "verdict": attempts[-1]["verdict"], "attempts": len(attempts), "seconds": 2}
    if not live:
        request |= {"experiment": "scale", "arm": arm, "run": run, "task_id": f"task/{task}"}
        request |= {"correct": attempts[-1]["correct"]}
    return request, attempts


def fill(url, size, live):
    from passgate.ledger.database import connect
    from passgate.ledger.tables import TABLES

    rng, sources, indexes, engine = random.Random(0), programs(), count(), connect(url, create=True)
    with engine.connect() as connection:
        connection.exec_driver_sql("PRAGMA synchronous=OFF")
        connection.exec_driver_sql("PRAGMA cache_size=-500000")
        while size:
            requests, attempts = [], []
            while size and len(attempts) < 50_000:
                request, own = story(rng, sources, next(indexes), size, live)
                requests.append(request)
                attempts += own
                size -= len(own)
            connection.execute(TABLES["requests"].insert(), requests)
            connection.execute(TABLES["attempts"].insert(), attempts)
            connection.commit()
    engine.dispose()
    return fmean(map(len, sources))


def measure(folder, url, size):
    """Seconds on the clock, seconds of processor, and the peak of resident bytes."""
    command = [sys.executable, "-m", "passgate", "report", "--database", url, "--json", "--html", "report.html"]
    began = time.monotonic()
    with subprocess.Popen(command, cwd=folder, stdout=subprocess.PIPE) as process:
        printed = process.stdout.read()
        _, status, usage = os.wait4(process.pid, 0)
    seconds = time.monotonic() - began
    assert status == 0 and sum(arm["attempts"] for arm in json.loads(printed)["arms"]) == size
    return seconds, usage.ru_utime + usage.ru_stime, usage.ru_maxrss * 1024


def within_targets(size, live):
    sizes = (100, size // 10, size)  # the first shows what starting up costs
    with tempfile.TemporaryDirectory() as folder:
        urls = {each: f"sqlite:///{folder}/{each}.db" for each in sizes}
        # Filled elsewhere: Linux counts a parent's memory in the peak of the child that it starts.
        with ProcessPoolExecutor(1) as pool:
            length, *_ = pool.map(fill, urls.values(), sizes, [live] * 3)
        runs = {each: [] for each in sizes}
        for each in (*sizes, *sizes[:2], *sizes[:2]):  # the short ones are the noisier, so they run three times
            runs[each].append(measure(folder, urls[each], each))
    start, small, large = ([*map(median, zip(*runs[each], strict=True))] for each in sizes)
    print(f"{'live, one attempt each' if live else 'an experiment'}; programs of {length:.0f} characters on average")
    for each, (seconds, processor, peak) in zip(sizes, (start, small, large), strict=True):
        print(f"  {each:>9,} attempts: {seconds:6.1f} s, {processor:6.1f} s of processor, {peak / 1e6:4.0f} MB")
    print(f"  ratio: {large[0] / small[0]:.1f} on the clock, {large[1] / small[1]:.1f} in processor time")
    print(f"  less starting up: {(large[1] - start[1]) / (small[1] - start[1]):.1f} in processor time", flush=True)
    return large[0] / small[0] <= MAX_RATIO and large[2] < MAX_BYTES


if __name__ == "__main__":
    size = int(sys.argv[1]) if sys.argv[1:] else 1_000_000
    results = [within_targets(size, live) for live in (False, True)]
    sys.exit(0 if all(results) else f"over {MAX_RATIO} times as long, or over 1 GB")
