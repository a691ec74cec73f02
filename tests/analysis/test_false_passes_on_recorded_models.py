"""The tuning benchmark's own parts, on a made-up task whose replies are scripted."""

import gzip
import json

import pytest

from benchmarks import tuning_check as check
from benchmarks.tuning_ledger import GPT4, GPT35, LLAMA_8B, ROUTES, RUNS, UNRECORDED, build
from tests.support.sandboxes import require_engine

RIGHT, FALSE_PASS, WRONG = (f"def double(x):\n    return {value}" for value in ("2 * x", "x + 2", "x"))


def attempt(model, temperature, verdict, correct, usd, tests_passed=0):
    return dict(locals(), failure="wrong_answer" if verdict == "failed" else None)


def test_the_plain_replay_uses_each_reply_once_and_stops_at_a_pass():
    log = [attempt("a", 0, "failed", 1, 1, 2), attempt("a", 0.3, "passed", 0, 2), attempt("b", None, "failed", 0, 10)]
    cold = {"model": "a", "attempts": 2, "params": {"temperature": 0}}
    assert check.play([cold | {"temperature": 0.3}, {"model": "b"}], log) == (0, 3, 0)
    assert check.play([cold, {"model": "b"}], log) == (1, 11, 1)
    assert check.play([cold | {"temperature": 0.3, "retry": {"wrong_answer": "escalate"}}], log) == (1, 1, 0)


@pytest.mark.slow
def test_the_ledger_holds_only_recorded_replies_with_real_verdicts(tmp_path):
    require_engine()
    task = {"task_id": "t", "prompt": "def double(x):\n", "entry_point": "double"}
    task |= {"given_tests": ["assert double(2) == 4"], "test": "def check(f):\n    assert f(5) == 10"}
    (tmp_path / "tasks.jsonl").write_text(json.dumps(task))
    stories = {arm: [(GPT4 if "gpt4" in arm else GPT35, 0, RIGHT)] for arm in ROUTES}
    stories["gpt35-warming"] = [(GPT35, 0, WRONG), (GPT35, 0.3, FALSE_PASS), (GPT35, 0.3, RIGHT)]
    stories["escalation"] = [(LLAMA_8B, None, WRONG)]
    with gzip.open(tmp_path / "replies.jsonl.gz", "wt") as file:
        for arm, run in ((arm, run) for arm in stories for run in range(1, RUNS + 1)):
            for number, (model, temperature, reply) in enumerate(stories[arm], 1):
                row = {"arm": arm, "run": run, "task_id": "t", "number": number, "model": model, "reply": reply}
                cost = {"prompt_tokens": 100, "completion_tokens": 100, "seconds": 7}
                print(json.dumps(row | cost | {"temperature": temperature}), file=file)
    for _ in range(2):
        build(tmp_path, ledger := tmp_path / "passgate.db")
    sql = """select count(*), attempts, verdict, correct, round(usd, 6), round(seconds), stopped_because from requests
             where arm in ('escalation', 'gpt35-warming', 'gpt4-single') group by arm order by arm"""
    assert [tuple(row) for row in check.query(ledger, sql)] == [
        (5, 1, "failed", 0, 0.00004, 7, UNRECORDED),
        (5, 2, "passed", 0, 0.0004, 14, None),
        (5, 1, "passed", 1, 0.004, 7, None),
    ]
