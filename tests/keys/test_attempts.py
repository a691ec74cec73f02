"""A budget on a gated route, with a scripted model and a real sandbox."""

import pytest

from tests.support.keys import Key, code
from tests.support.proxy import ASK, RIGHT, WRONG, Proxy, steps, until
from tests.support.sandboxes import require_engine
from tests.support.upstream import Say


@pytest.fixture(scope="module")
def proxy(_upstream, tmp_path_factory):
    require_engine()
    at = {"base_url": _upstream.url}
    ladder = [{"model": "unpriced", "attempts": 1}, {"model": "paid", "attempts": 1}]
    config = {
        "models": {"paid": at | {"price": {"input": 1, "output": 1}}, "unpriced": at},
        "routes": {
            "again": {"policy": "resample", "model": "paid", "attempts": 9},
            "up": {"policy": "ladder", "steps": ladder},
        },
    }
    with Proxy(tmp_path_factory.mktemp("attempts"), config) as proxy:
        yield proxy


def test_retries_stop_where_the_budget_does_and_the_best_reply_is_served(proxy, upstream):
    upstream.answer = lambda body: Say(WRONG)
    key = Key(proxy.database, "--tokens", 400)
    told = key.chat(proxy, "again", ASK, max_tokens=20).json()["passgate"]
    assert (told["verdict"], len(told["attempts"])) == ("failed", 3)
    assert "This key's budget" in proxy.story(told["id"])[0]["stopped_because"]
    assert until(lambda: key.listed()["spent"]["tokens"]) == 360
    assert code(key.chat(proxy, "again", ASK, max_tokens=20, stream=True)) == (402, "budget_exceeded")


def test_a_budget_in_dollars_steps_over_a_model_with_no_price(proxy, upstream):
    upstream.answer = lambda body: Say(RIGHT)
    told = Key(proxy.database, "--usd", 1).chat(proxy, "up", ASK).json()["passgate"]
    assert steps(told) == [("paid", "first", "passed")]
