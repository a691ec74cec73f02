"""Checks `tune` from outside, with a replay and a cross-validation that share none of its code.

`tune` is shown a ledger without one fold's tasks, and the route that it writes is played on those tasks.
"""

import random
import sqlite3
import tempfile
from collections import Counter, defaultdict
from contextlib import closing
from pathlib import Path

import numpy as np

from benchmarks.tuning_ledger import EXPERIMENT, ROUTES, RUNS
from passgate.analysis import tune

FOLDS, BASELINE, DRAWS = 5, "gpt4-single", 10_000


def query(ledger, sql, *values):
    with closing(sqlite3.connect(ledger)) as connection, connection:
        connection.row_factory = sqlite3.Row
        return connection.execute(sql, values).fetchall()


def read_attempts(ledger):
    by_task = defaultdict(list)
    sql = """select task_id, arm, run, number, a.model, temperature, a.verdict, failure, tests_passed, a.correct, a.usd
             from requests r join attempts a on request_id = id order by task_id, run, arm, number"""
    for row in query(ledger, sql):
        by_task[row["task_id"]].append(row)
    return by_task


def play(steps, attempts):
    """One request's [correct, dollars, steps cut short]. Each call uses up the first reply that was asked for alike."""
    left, made, short = list(attempts), [], 0
    for place, step in enumerate(steps):
        temperature, retry = step.get("params", {}).get("temperature"), step.get("retry")
        for _ in range(step.get("attempts", 1)):
            row = next(
                (row for row in left if (row["model"], row["temperature"]) == (step["model"], temperature)), None
            )
            if row is None:
                short += 1
                break
            left.remove(row)
            made.append((place, row))
            if row["verdict"] != "failed":
                return row["correct"], sum(row["usd"] for _, row in made), short
            if isinstance(retry, dict) and retry.get(row["failure"]) == "escalate":
                break
            temperature = step.get("temperature", temperature)
    _, served = max(made, key=lambda each: (each[1]["tests_passed"] or 0, each[0]))
    return served["correct"], sum(row["usd"] for _, row in made), short


def score(route, attempts):
    """A task's mean over its runs, with each arm's replies taking a turn to be used first."""
    arms, plays = list(ROUTES), []
    for run in range(1, RUNS + 1):
        for lead in range(len(arms)):
            turn = sorted(
                attempts, key=lambda row: ((row["run"] - run) % RUNS, (arms.index(row["arm"]) - lead) % len(arms))
            )
            plays.append(play(route.get("steps") or [route], turn))
    return np.mean(plays, axis=0)


def cross_validate(ledger, repeats):
    """Each task's held-out score, as a mean over the repeats, and how often each route was chosen."""
    attempts, chosen, scores = read_attempts(ledger), Counter(), defaultdict(list)
    with tempfile.TemporaryDirectory() as scratch:
        copy = Path(scratch, "passgate.db")
        query(ledger, "vacuum into ?", str(copy))
        for repeat in range(repeats):
            tasks = random.Random(repeat).sample(sorted(attempts), len(attempts))
            for held in (tasks[fold::FOLDS] for fold in range(FOLDS)):
                marks = ",".join("?" * len(held))
                query(copy, f"update requests set experiment = iif(task_id in ({marks}), 'held', ?)", *held, EXPERIMENT)
                found = tune(EXPERIMENT, database=f"sqlite:///{copy}", config=ledger.with_suffix(".yaml"), within=1)
                assert found["tasks"] == len(tasks) - len(held)
                chosen[found["chosen"]["label"]] += 1
                for task in held:
                    scores[task].append(score(found["chosen"]["route"], attempts[task]))
    return {task: np.mean(each, axis=0) for task, each in scores.items()}, chosen


def against_baseline(ledger, scores):
    """Each figure as [estimate, low, high], from a bootstrap over tasks."""
    sql = "select task_id, avg(correct), avg(usd) from requests where arm = ? group by task_id order by task_id"
    table = np.array([[*scores[task][:2], correct, usd] for task, correct, usd in query(ledger, sql, BASELINE)])
    draws = np.random.default_rng(0).integers(len(table), size=(DRAWS, len(table)))
    correct, usd, their_correct, their_usd = np.vstack([table.mean(axis=0), table[draws].mean(axis=1)]).T
    figures = {"accuracy": correct, "cost": usd, "difference": correct - their_correct, "cost_ratio": usd / their_usd}
    return {name: [each[0], *np.quantile(each[1:], [0.025, 0.975])] for name, each in figures.items()}
