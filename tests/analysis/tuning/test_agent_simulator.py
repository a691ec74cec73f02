"""Routes that were never logged are simulated, and then run through the real gate with the same scripted model."""

from collections import Counter
from dataclasses import replace
from functools import partial

import pytest
from sqlalchemy import select, update

from passgate.analysis.tuning.agent_simulator import _rank_among
from passgate.analysis.tuning.coverage_gaps import route_keys
from passgate.analysis.tuning.ladder_search import Search
from passgate.analysis.tuning.samples import SampleKey
from passgate.analysis.tuning.sources import Source
from passgate.analysis.tuning.steps import Step
from passgate.ledger.database import connect
from passgate.ledger.tables import attempts, requests
from tests.support.proxy import Proxy, until
from tests.support.upstream import Say, Upstream
from tests.verify.task import shop
from tests.verify.task.shop import MENDED, STILL_WRONG, ScriptedAgent, calls, writes

pytestmark = pytest.mark.slow

FALSE_PASS, BROKEN, LOOP = "def total(prices):\n    return 5\n", "def total(\n", "loop"
# It fails the visible test, and the hidden ones are taken to pass, which tells whose files were left.
UNLUCKY = "def total(prices):\n    return 4\n"

TESTS = """import unittest
from cart import total

class Cart(unittest.TestCase):
    def test_total(self):
        assert total([2, 3]) == 5
"""

# By task and model: its clean attempts in order, and then any that goes on from another. Each has turns and a file.
SCRIPTS = {
    "second-try": {"small": [(5, STILL_WRONG), (2, MENDED), (2, FALSE_PASS)], "large": [(3, MENDED), (2, MENDED)]},
    "earlier-best": {"small": [(2, UNLUCKY), (1, None), (2, BROKEN)], "large": [(2, BROKEN), (2, BROKEN)]},
    "loop": {"small": [(7, LOOP), (2, MENDED), (2, MENDED)], "large": [(1, None), (2, FALSE_PASS)]},
}


def step(model, attempts=1, retry="restart", start="clean", **options):
    return Step(SampleKey(model, None, "{}"), attempts, retry=retry, start=start, **options)


SMALL, LARGE = step("small"), step("large")
LOGGED = {
    "small": (step("small", 2),),
    "large": (LARGE,),
    "repairs": (step("small", 2, "repair"),),
    "impatient": (step("small", turns=3), step("large", start="repair")),
}
NEW = {
    "limited": ((step("small", 2, turns=6), LARGE), {}),
    "repair-first": ((step("small", 2, "repair"), LARGE), {}),
    "unstick": ((step("small", 2, exceptions=(("stuck", "restart"),)),), {}),
    "large-first": ((LARGE, SMALL), {}),
    "capped": ((SMALL, LARGE), {"task_limits": {"turns": 6}}),
}
# The other trials of the new routes would show nothing more, and each runs the tests several times.
SKIPPED = {
    ("unstick", "second-try"),
    ("unstick", "earlier-best"),
    ("large-first", "second-try"),
    ("repair-first", "loop"),
}
SKIPPED |= {("capped", "loop"), ("limited", "earlier-best")}


def stock(root):
    """Its tests run dozens of times, and unittest starts much sooner than pytest."""
    (shop.stock(root) / "test_cart.py").write_text(TESTS)
    return root


class Model:
    def __init__(self, root):
        self.root = root

    def begin(self, script):
        self.script, self.clean, self.name, self.replies, self.claims = script, Counter(), None, [], []

    def __call__(self, body):
        name, messages = body["model"], body["messages"]
        if len(messages) == 2:
            self.replies = self._replies(*self.script[name][self.clean[name]])
            self.clean[name] += 1
        elif name != self.name or not self.replies:
            self.replies = self._replies(*self.script[name][-1])
        self.name = name
        if len(self.replies) == 1:
            self.claims.append(self.is_correct())
        return self.replies.pop(0)

    def _replies(self, turns, text):
        looks = [
            calls("read_file", path="cart.py") if text == LOOP else calls("bash", command=f"echo {n} things")
            for n in range(turns - 2)
        ]
        return [*looks, *[writes(STILL_WRONG if text == LOOP else text)] * bool(text), Say("Done.")]

    def is_correct(self):
        return (self.root / "cart.py").read_text() in (MENDED, UNLUCKY)


def run_trial(proxy, model, engine, route, task):
    """Returns the ids of its requests, and its result. The rows get the scores that `passgate eval` would give."""
    model.begin(SCRIPTS[task])
    agent = ScriptedAgent(proxy, route, stock(model.root))
    verdict = agent.do()[1]["verdict"]
    ids = [told["id"] for told in agent.told]
    until(lambda: proxy.story(ids[-1]))
    with engine.begin() as connection:
        made = select(attempts).where(attempts.c.request_id.in_(ids)).order_by(attempts.c.started_at)
        rows = connection.execute(made).all()
        for row, correct in zip([row for row in rows if row.finish_reason == "stop"], model.claims, strict=True):
            own = (attempts.c.request_id == row.request_id, attempts.c.number == row.number)
            connection.execute(update(attempts).where(*own).values(correct=correct))
        trial = {"experiment": "study" if route in LOGGED else "check", "arm": route, "task_id": task, "run": 1}
        connection.execute(update(requests).where(requests.c.id.in_(ids)).values(correct=model.is_correct(), **trial))
    return ids, (model.is_correct(), verdict == "passed", round(sum(row.usd for row in rows), 9))


def test_a_route_does_what_was_simulated(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    model, workspace = Model(stock(tmp_path / "shop")), {"workspace": {"root": "shop", "test": "python3 -m unittest"}}
    routes = {name: route_keys(ladder) | workspace for name, ladder in LOGGED.items()}
    routes |= {name: route_keys(ladder) | keys | workspace for name, (ladder, keys) in NEW.items()}
    with Upstream(model) as upstream:
        prices = {"small": {"input": 1, "output": 1}, "large": {"input": 100, "output": 100}}
        models = {name: {"base_url": upstream.url, "price": price} for name, price in prices.items()}
        with Proxy(tmp_path, {"models": models, "routes": routes, "sandbox": {"kind": "bubblewrap"}}) as proxy:
            engine = connect(proxy.database, create=False)
            trials = [(route, task) for route in routes for task in SCRIPTS if (route, task) not in SKIPPED]
            real = {(route, task): run_trial(proxy, model, engine, route, task) for route, task in trials}
    with engine.begin() as connection:
        for route, task in ((route, task) for route in ("repairs", "impatient") for task in SCRIPTS):
            turns = min(SCRIPTS[task]["small"][0][0], LOGGED[route][0].turns or 99)
            for copy, payer in zip(real[route, task][0][:turns], real["small", task][0], strict=False):
                shared = update(attempts).where(attempts.c.request_id == copy, attempts.c.number == 1)
                connection.execute(shared.values(borrowed_from=payer))
    engine.dispose()
    log = Source("study", None, None, False, None, 0).read()

    for name, (ladder, keys) in ({name: (ladder, {}) for name, ladder in LOGGED.items()} | NEW).items():
        results = Search(replace(log, shared=log.shared | keys), "usd").climb(ladder)
        assert not results.missing.any(), name
        for trial, right, passed, cost in zip(log.trials, results.right, results.passed, results.cost, strict=True):
            if (name, task := trial.request["task_id"]) not in SKIPPED:
                assert (right, passed, round(cost, 9)) == real[name, task][1], (name, task, trial.arm)


def test_passes_do_not_rank_attempts_once_one_stopped_early():
    whole = {"failure": "runtime", "tests_passed": 90, "flags": None}
    other = {"failure": "wrong_answer", "tests_passed": 2, "flags": None}
    for rival, best in ((other, whole), (early := other | {"flags": ["stopped_early"]}, early)):
        assert max(whole, rival, key=partial(_rank_among, rivals=(whole, rival))) is best
