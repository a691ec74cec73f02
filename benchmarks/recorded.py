"""Replays recorded API replies over HTTP, through the real proxy and Docker sandbox.

usage: python -m benchmarks.recorded FOLDER     (docs/explanation/measurements.md gives the folder's source and format)
"""

import csv
import gzip
import json
import sys
import tempfile
from collections import Counter, defaultdict
from dataclasses import dataclass
from pathlib import Path

from benchmarks.humaneval import ask_all, hidden_checks, is_correct, read_tasks
from tests.support.proxy import SANDBOX, Proxy
from tests.support.upstream import Say, Upstream

RUN = 1
GPT35, GPT4 = {"input": 0.5, "output": 1.5}, {"input": 10, "output": 30}
MODELS = {  # each name's recorded arm, and its dollars per million tokens
    "gpt35": ("gpt35-warming", GPT35),
    "gpt4": ("gpt4-single", GPT4),
    "ladder-llama3-8b": ("escalation", {"input": 0.2, "output": 0.2}),
    "ladder-gpt35": ("escalation", GPT35),
    "ladder-llama3-70b": ("escalation", {"input": 0.9, "output": 0.9}),
    "ladder-gpt4": ("escalation", GPT4),
}
ROUTES = {
    "gpt35-warming": {"policy": "resample", "model": "gpt35", "attempts": 5},
    "gpt4-single": {"policy": "single", "model": "gpt4"},
    "escalation": {"policy": "ladder", "steps": [{"model": name} for name in MODELS if name.startswith("ladder")]},
    "gpt35-then-gpt4": {"policy": "ladder", "steps": [{"model": "gpt35"}, {"model": "gpt4"}]},
}


@dataclass
class Score:
    correct: int
    usd: float
    disagreements: list[str] | None
    """Tasks whose result differs from the one that the data's authors recorded, where they ran this arm."""


class Replay:
    """Serves an arm's replies to a task in order, and repeats the last when they run out."""

    def __init__(self, folder, tasks):
        prompts = {task["task_id"]: task["prompt"] for task in tasks}
        self.served = Counter()
        self._replies = defaultdict(list)
        with gzip.open(folder / "replies.jsonl.gz") as lines:
            for row in sorted(map(json.loads, lines), key=lambda row: row["number"]):
                if row["run"] == RUN:
                    self._replies[row["arm"], prompts[row["task_id"]]].append(row)

    def __call__(self, body):
        key = body["model"], body["messages"][0]["content"]
        row = self._replies[key][min(self.served[key], len(self._replies[key]) - 1)]
        self.served[key] += 1
        return Say(row["reply"], usage={name: row[name] for name in ("prompt_tokens", "completion_tokens")})


def measure(folder):
    tasks, scores = read_tasks(folder), {}
    with (folder / "outcomes.csv").open() as file:
        theirs = {(r["arm"], r["task_id"]): r["correct"] == "1" for r in csv.DictReader(file) if int(r["run"]) == RUN}
    replay = Replay(folder, tasks)
    with Upstream(replay) as upstream, tempfile.TemporaryDirectory() as scratch:
        models = {
            name: {"base_url": upstream.url, "model": arm, "price": price} for name, (arm, price) in MODELS.items()
        }
        with Proxy(Path(scratch), {"models": models, "routes": ROUTES, "sandbox": SANDBOX}) as proxy:
            for route in ROUTES:
                replay.served.clear()
                texts, told = zip(*ask_all(proxy, route, tasks), strict=True)
                checks = hidden_checks(tasks, texts)
                disagreements = [
                    f"{task['task_id']}: {check.reason or check.verdict if check else 'no code'}"
                    for task, check in zip(tasks, checks, strict=True)
                    if theirs.get((route, task["task_id"])) == (not is_correct(check))
                ]
                recorded = (route, tasks[0]["task_id"]) in theirs
                usd = sum(each["usd"] for each in told)
                scores[route] = Score(sum(map(is_correct, checks)), usd, disagreements if recorded else None)
    return len(tasks), scores


def main(folder):
    count, scores = measure(Path(folder))
    print(f"{'route':<18}{'correct':>9}{'dollars':>9}{'of gpt4':>9}  agrees with outcomes.csv")
    for route, score in scores.items():
        agreement = "" if score.disagreements is None else f"{count - len(score.disagreements)} of {count}"
        share = score.usd / scores["gpt4-single"].usd
        print(f"{route:<18}{f'{score.correct}/{count}':>9}{score.usd:>9.3f}{share:>9.1%}  {agreement}")
    for route, score in scores.items():
        for line in score.disagreements or ():
            print(f"{route}, {line}")


if __name__ == "__main__":
    main(*sys.argv[1:]) if len(sys.argv) == 2 else sys.exit(__doc__)
