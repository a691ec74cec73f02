"""Resamples that run at once."""

import threading

import pytest

from tests.support.proxy import ALSO_WRONG, ASK, CHAT, RIGHT, WRONG, steps, until
from tests.support.upstream import Say, refuse


@pytest.mark.parametrize("stream", [False, True])
def test_the_first_pass_wins_and_the_rest_are_cancelled_and_metered(proxy, upstream, stream):
    never = threading.Event()
    upstream.script(Say(WRONG, hold=never), Say(RIGHT, delay=0.2), Say(WRONG, hold=never))
    text, told = proxy.ask("race", stream=stream)
    assert (text, told["verdict"]) == (RIGHT, "passed")
    until(lambda: sum(received.dropped.is_set() for received in upstream.received) == 2)
    request, attempts = proxy.story(told["id"])
    losers = [row for row in attempts if row["number"] != request["served_attempt"]]
    assert [(row["verdict"], row["tokens_source"]) for row in losers] == [(None, "estimated")] * 2
    assert all(row["prompt_tokens"] and row["reason"].startswith("cancelled") for row in losers)
    # Of a whole reply that never came, nobody knows the length.
    assert (request["usd"] is None, request["known_usd"] >= 140e-6) == (not stream, True)


def test_a_batch_that_fails_is_followed_by_the_rest(proxy, upstream):
    upstream.script(WRONG, refuse(500), ALSO_WRONG, RIGHT)
    told = proxy.ask("race", temperature=0, seed=7)[1]
    assert steps(told)[3] == ("small", "resample", "passed")
    sent = sorted((body["seed"], body["temperature"]) for body in upstream.bodies)
    assert sent == [(7, 0), (8, 0.8), (9, 0.8), (10, 0.8)]


def test_nothing_races_without_tests(proxy, upstream):
    upstream.script("A monoid.")
    assert proxy.ask("race", CHAT)[1]["verdict"] == "unverified"
    assert len(upstream.received) == 1


def test_a_batch_shares_the_limits(proxy, upstream):
    upstream.script(*[Say(WRONG, delay=0.2)] * 3)
    proxy.ask("race-tokens")
    assert len(upstream.received) == 3
    assert sum(body["max_tokens"] for body in upstream.bodies) < 900


def test_the_clients_own_error_ends_a_race(proxy, upstream):
    upstream.script(*[refuse(400, "bad tools")] * 3)
    assert proxy.post("race").status_code == 400


def test_a_race_that_the_client_leaves_blames_no_winner(proxy, upstream):
    upstream.script(*[Say(RIGHT, hold=threading.Event())] * 3)
    body = {"model": "race", "messages": ASK, "stream": True}
    with proxy.http.stream("POST", "/chat/completions", json=body) as response:
        until(lambda: len(upstream.received) == 3)
    request_id = response.headers["x-passgate-id"]
    until(lambda: any(request_id[:8] in line for line in proxy.output))
    request, attempts = proxy.story(request_id)
    assert (request["reason"], [row["reason"] for row in attempts]) == ("cancelled: the client left", [None] * 3)
