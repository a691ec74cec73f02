"""A budget on a gated route, with a scripted model and a real sandbox."""

import threading
from concurrent.futures import ThreadPoolExecutor

import httpx
import pytest

from tests.support.keys import Key, code
from tests.support.proxy import ASK, RIGHT, WRONG, Proxy, until
from tests.support.sandboxes import require_engine
from tests.support.upstream import Raw, Say, refuse
from tests.upstream.wire.servers import Turn

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def proxy(_upstream, tmp_path_factory):
    require_engine()
    at = {"base_url": _upstream.url}
    ladder = [{"model": "unpriced", "attempts": 1}, {"model": "paid", "attempts": 1}]
    price = {"input": 1, "output": 1, "cached": 0}
    dear = {"name": "dear", "model": "dear", "price": {"input": 100, "output": 100}}
    cheap = {"name": "cheap", "model": "cheap", "price": {"input": 1, "output": 1}}
    config = {
        "models": {
            "paid": at | {"price": {"input": 1, "output": 1}},
            "unpriced": at,
            "native": at | {"api": ["responses", "messages"], "api_key": "the-models-key", "price": price},
            "spread": at | {"params": {"n_predict": -1}, "deployments": [dear, cheap]},
            "half-priced": at | {"deployments": [cheap, {"name": "unpriced"}]},
        },
        "routes": {
            "again": {"policy": "resample", "model": "paid", "attempts": 9},
            "race": {"policy": "resample", "model": "paid", "attempts": 3, "parallel": 3},
            "race-native": {"policy": "resample", "model": "native", "attempts": 2, "parallel": 2},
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
    assert proxy.story(told["id"])[0]["stop_code"] == "budget_spent"
    assert until(lambda: key.listed()["spent"]["tokens"]) == 360
    assert code(key.chat(proxy, "again", ASK, max_tokens=20, stream=True)) == (402, "budget_exceeded")


def test_a_budget_in_dollars_sends_no_prompt_past_a_model_with_no_price(proxy, upstream):
    upstream.received.clear()
    refused = Key(proxy.database, "--usd", 1).chat(proxy, "up", ASK)
    assert (code(refused), upstream.received) == ((403, "model_has_no_price"), [])
    [skipped] = proxy.story(refused.headers["x-passgate-id"])[0]["skipped"]
    assert (
        skipped["reason_code"] == "forbidden"
        and f'"{skipped["model"]}" has no price' in refused.json()["error"]["message"]
    )


def test_a_races_losers_are_charged_by_the_winners_prompt_and_speed(proxy, upstream):
    upstream.answer = lambda body: Say(RIGHT, hold=threading.Event() if len(upstream.received) < 3 else None)
    key = Key(proxy.database, "--tokens", 1_000_000)
    told = key.chat(proxy, "race", ASK).json()["passgate"]
    attempts = proxy.story(told["id"])[1]
    [winner] = [row for row in attempts if row["verdict"] == "passed"]
    unseen = sum(2 * 20 * row["seconds"] / winner["seconds"] for row in attempts if row is not winner)
    assert 120 + 2 * 102 <= key.listed()["spent"]["tokens"] <= 120 + 2 * 102 + 2 * unseen
    assert (len(attempts), key.listed()["reserved"]["tokens"]) == (3, 0)


def test_whole_replies_of_no_set_length_do_not_race_a_budget_away(proxy, upstream):
    upstream.answer = lambda body: Say(RIGHT)
    key = Key(proxy.database, "--tokens", 100_000)
    assert key.chat(proxy, "race", ASK, logprobs=True).json()["passgate"]["verdict"] == "passed"
    assert (key.listed()["spent"]["tokens"], len(upstream.received)) == (120, 1)


@pytest.mark.parametrize("api", ["responses", "messages"])
def test_a_race_in_another_api_is_served_whole(proxy, upstream, api):
    upstream.answer = lambda body: Turn(RIGHT, "Hmm.", delay=600 if len(upstream.received) == 1 else 0)
    asked = {"input": ASK} if api == "responses" else {"messages": ASK, "max_tokens": 500}
    reply = Key(proxy.database, "--tokens", 100_000).post(proxy, f"/{api}", model="race-native", **asked).json()
    assert (reply["passgate"]["verdict"], reply["usage"]["output_tokens"]) == ("passed", 20)
    assert upstream.received[0].path == f"/v1/{api}" and upstream.bodies[0]["stream"]


def test_a_budget_reserves_for_the_dearest_deployment_and_pays_for_the_one_that_served(proxy, upstream):
    upstream.answer = lambda body: refuse(429) if body["model"] == "dear" else Say("hi")
    key = Key(proxy.database, "--usd", 0.1)  # 1,000 tokens at the dear one
    assert key.chat(proxy, "spread").status_code == 200
    assert [body["model"] for body in upstream.bodies] == ["dear", "cheap"]
    assert all(400 < body["max_tokens"] < 500 and body["n_predict"] <= body["max_tokens"] for body in upstream.bodies)
    listed = key.listed()
    assert (listed["spent"]["usd"], listed["reserved"]["usd"]) == (pytest.approx(120e-6), 0)
    assert code(key.chat(proxy, "half-priced")) == (403, "model_has_no_price")


def test_a_stream_that_has_told_its_prompt_is_charged_for_that_and_its_cache(proxy, upstream):
    upstream.answer = lambda body: Turn("Left halfway.", hold=threading.Event())
    key, messages = Key(proxy.database, "--usd", 10), [{"role": "user", "content": "Long. " * 10_000}]
    body = {"model": "native", "messages": messages, "max_tokens": 10, "stream": True}
    with proxy.http.stream("POST", "/messages", json=body, headers=key.headers) as response:
        next(line for line in response.iter_lines() if "Left" in line)
    spent = until(lambda: (listed := key.listed()["spent"])["tokens"] and listed)
    assert 100 < spent["tokens"] <= 110 and 70e-6 < spent["usd"] < 81e-6  # 30 of the 100 were cached, and free
    until(lambda: any(row["id"] == response.headers["x-passgate-id"] for row in proxy.rows()))
    [attempt] = proxy.story(response.headers["x-passgate-id"])[1]
    assert (attempt["prompt_tokens"], attempt["cached_tokens"], attempt["tokens_source"]) == (100, 30, "estimated")


def test_a_stream_that_is_left_before_it_begins_is_charged_by_its_time(proxy, upstream):
    async def queued(request, body):
        return await Say("hi", hold=threading.Event())(request, body | {"stream": False})

    upstream.answer = lambda body: queued
    key, body = Key(proxy.database, "--tokens", 1_000_000), {"model": "paid", "messages": ASK, "stream": True}
    with pytest.raises(httpx.ReadTimeout):
        proxy.http.post("/chat/completions", json=body, headers=key.headers, timeout=1)
    assert 0 < until(lambda: key.listed()["spent"]["tokens"]) < upstream.bodies[0]["max_tokens"] / 2


def test_a_streamed_race_that_the_budget_has_no_room_for_gets_its_status(proxy, upstream):
    release = threading.Event()
    upstream.answer = lambda body: Say("hi", hold=release)
    key = Key(proxy.database, "--tokens", 1000)
    with ThreadPoolExecutor() as pool:
        pool.submit(key.chat, proxy, max_tokens=900)
        until(lambda: upstream.received)
        refused = key.chat(proxy, "race", ASK, max_tokens=800, stream=True)
        release.set()
    assert refused.status_code == 429


@pytest.mark.parametrize("name", ["max_tokens", "max_completion_tokens"])
def test_the_reserved_length_reaches_a_responses_model_under_its_own_name(proxy, upstream, name):
    upstream.answer = lambda body: Raw({"output": []})
    Key(proxy.database, "--tokens", 1000).post(proxy, "/responses", model="native", input="a", **{name: 20})
    assert upstream.bodies[0]["max_output_tokens"] == 20
