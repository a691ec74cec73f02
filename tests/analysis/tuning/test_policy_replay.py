"""Replay gives the live result: a scripted model behind the real proxy, the real `eval`, and Docker."""

import asyncio
import json
import shlex
from dataclasses import replace

import pytest

from passgate import config
from passgate.analysis import evaluate, tune
from passgate.analysis.tuning.policy_replay import is_own, replay
from passgate.analysis.tuning.sources import Source
from passgate.engine import ledger_rows
from passgate.ledger import queries
from tests.support.proxy import ALSO_WRONG, BROKEN, RIGHT, SANDBOX, WRONG, Proxy, run
from tests.support.sandboxes import require_engine
from tests.support.upstream import Say, Upstream, refuse

pytestmark = pytest.mark.slow
LUCKY = "```python\ndef add(a, b):\n    return 5 if a < 9 else 0\n```"
PLUGIN = """
from passgate import Attempt, hookimpl

def picky(task):
    outcome = yield Attempt("small", task.messages)
    if "a * b" in (outcome.reply or ""):
        yield Attempt("small", [*task.messages, {"role": "user", "content": "Not a product."}])
    yield Attempt("big", task.messages)

@hookimpl
def passgate_policies():
    return {"picky": picky}
"""


def ladder(*steps, **keys):
    return {"policy": "ladder", "steps": list(steps), **keys}


BIG = {"model": "big"}
ROUTES = {
    "blind": {"policy": "resample", "model": "small", "attempts": 3},
    "mend": {"policy": "repair", "model": "small", "attempts": 3},
    "up": ladder({"model": "small", "attempts": 3, "retry": {"compile": "repair", "no_code": "escalate"}}, BIG),
    "handover": ladder({"model": "small"}, BIG | {"start": "repair"}),
    "tokens": ladder({"model": "small", "attempts": 9}, limits={"tokens": 400}),
    "usd": ladder({"model": "small", "attempts": 2}, BIG, limits={"usd": 0.0005}),
    "plugin": {"policy": "picky"},
    "race": {"policy": "resample", "model": "small", "attempts": 3, "parallel": 3},
    "seconds": ladder({"model": "small", "attempts": 9}, BIG, limits={"seconds": 0.5}),
}
STORIES = [
    ("blind", [RIGHT]),
    ("blind", [BROKEN, WRONG, "No idea."]),
    ("blind", [refuse(429), refuse(500), RIGHT]),
    ("blind", [Say(WRONG, finish_reason="length")]),
    ("mend", [WRONG, refuse(503), RIGHT]),
    ("mend", [WRONG, refuse(400)]),
    ("up", [BROKEN, WRONG, ALSO_WRONG, RIGHT]),
    ("up", ["No idea.", WRONG]),
    ("up", [refuse(401), RIGHT]),
    ("up", [refuse(400, code="context_length_exceeded"), RIGHT]),
    ("handover", [WRONG, RIGHT]),
    ("tokens", [WRONG] * 9),
    ("usd", [WRONG, BROKEN]),
    ("plugin", [WRONG, ALSO_WRONG, RIGHT]),
    ("plugin", [BROKEN, RIGHT]),
    ("race", [Say(WRONG, delay=20), RIGHT, Say(RIGHT, delay=20)]),
    ("race", [WRONG, BROKEN, ALSO_WRONG]),
    ("seconds", [Say(RIGHT, delay=20), RIGHT]),
]
COMPARED = ("served_attempt", "verdict", "model", "attempts", "prompt_tokens", "completion_tokens", "usd", "joules")


def settings(folder, url):
    (folder / "picky.py").write_text(PLUGIN)
    prices = {"small": {"input": 1, "output": 2}, "big": {"input": 10, "output": 30}}
    models = {name: {"base_url": url, "price": price} for name, price in prices.items()}
    return {"models": models, "routes": ROUTES, "plugins": ["picky.py"], "sandbox": SANDBOX}


def assert_exact(loaded, log, *, as_a_stranger):
    """As a stranger, the route is not known to have made the log, so the engine must find every stop by itself."""
    engine = queries.open_ledger(loaded.database)
    for trial in log.trials:
        route = loaded.routes[trial.arm]
        assert is_own(route, trial)
        replayed = asyncio.run(replay(loaded, replace(route, version=None) if as_a_stranger else route, log, trial))
        live, attempts = queries.request_with_attempts(engine, trial.request["id"])
        assert replayed, (trial.arm, attempts)
        again = ledger_rows.request_row(replayed.result)
        assert {name: again[name] for name in COMPARED} == {name: live[name] for name in COMPARED}
        assert bool(replayed.served and replayed.served["correct"]) == bool(live["correct"])
        outline = [(row["model"], row["action"], row["verdict"]) for row in ledger_rows.attempt_rows(replayed.result)]
        assert outline == [(row["model"], row["action"], row["verdict"]) for row in attempts]
    engine.dispose()


@pytest.mark.parametrize("store_text", [True, False])
def test_a_proxys_log(tmp_path, store_text):
    require_engine()
    privacy = {"privacy": {"store_text": store_text}}
    with Upstream() as upstream, Proxy(tmp_path, settings(tmp_path, upstream.url) | privacy) as proxy:
        for route, script in STORIES:
            upstream.script(*script)
            answer = proxy.post(route)
            if answer.status_code == 200 and answer.json()["passgate"]["verdict"] == "passed":
                outcome = {"id": answer.headers["x-passgate-id"], "correct": True}
                assert proxy.http.post("/outcomes", json=outcome).is_success
    loaded, seen = config.load(tmp_path / "passgate.yaml"), 0
    for route in [name for name in ROUTES if store_text or name != "plugin"]:  # that policy reads the replies
        log = Source(None, None, tmp_path / "passgate.yaml", True, route, 0).read(with_text=True)
        seen += len(log.trials)
        assert_exact(loaded, log, as_a_stranger=False)
        if route == "race":  # nobody knows how another route's race would have gone
            assert not asyncio.run(replay(loaded, replace(loaded.routes[route], version=None), log, log.trials[0]))
        elif route != "seconds" and store_text:
            assert_exact(loaded, log, as_a_stranger=True)
    assert seen == len(STORIES) - 2 * (not store_text)


def scripted_model(body):
    number = int(body["messages"][0]["content"].partition(":")[0])
    if body["model"] == "big" or (len(body["messages"]) > 1 and number % 2):
        return Say(RIGHT)
    return refuse(401) if number == 9 else Say([RIGHT, WRONG, LUCKY, BROKEN, RIGHT][(number + body["seed"] % 7) % 5])


def test_an_evals_log_and_the_eval_that_fills_its_gaps(tmp_path, monkeypatch):
    require_engine()
    monkeypatch.chdir(tmp_path)
    task = {"tests": "assert add(2, 3) == 5", "hidden_tests": "assert add(20, 1) == 21"}
    tasks = [task | {"task_id": f"t{number}", "prompt": f"{number}: write add(a, b)."} for number in range(12)]
    (tmp_path / "set.jsonl").write_text("\n".join(map(json.dumps, tasks)))
    with Upstream(scripted_model) as upstream:
        (tmp_path / "passgate.yaml").write_text(json.dumps(settings(tmp_path, upstream.url)))
        options = {"limit": 10, "share_first": True, "temperature": 0.5, "seed": 2, "progress": False}
        evaluate("set.jsonl", "up", "usd", "plugin", **options)
        log = Source(None, None, None, False, None, 0).read(with_text=True)
        assert len(log.trials) == 30
        for as_a_stranger in (False, True):
            assert_exact(config.load(tmp_path / "passgate.yaml"), log, as_a_stranger=as_a_stranger)

        before = tune(tasks="set.jsonl", output="next.yaml", replay=["plugin"])
        assert before["replayed"][0]["figures"]["accuracy"] == pytest.approx(
            sum(trial.request["correct"] for trial in log.trials if trial.arm == "plugin") / 10
        )
        asked = {gap["question"] for gap in before["gaps"]}
        assert "how big does by itself" in asked
        done = run(*shlex.split(before["gaps_command"])[1:], cwd=tmp_path)
        assert done.returncode == 0, done.stderr
        after = tune(config="next.yaml", replay=[gap["name"] for gap in before["gaps"]])
        assert (after["tasks"], after["baseline"]["label"]) == (10, "big")
        assert [each["tasks_missing"] for each in after["replayed"]] == [0] * len(asked)
