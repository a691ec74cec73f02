"""Resamples that run at once."""

import json
import threading

import pytest

from passgate.upstream.replies import NamedStream, StreamedReply, WholeReply
from passgate.upstream.wire.dialects import DIALECTS
from tests.support.proxy import ALSO_WRONG, ASK, CHAT, RIGHT, WRONG, steps, until
from tests.support.upstream import USAGE, Say, refuse
from tests.upstream.wire.servers import Chat, Messages, Responses, Turn, encoded

pytestmark = pytest.mark.slow

LOSERS = [Say(WRONG, hold=threading.Event())] * 2


@pytest.mark.parametrize("stream", [False, True])
def test_the_first_pass_wins_and_the_rest_are_cancelled_and_metered(proxy, upstream, stream):
    upstream.script(*LOSERS, Say(RIGHT))
    text, told = proxy.ask("race", stream=stream)
    assert (text, told["verdict"]) == (RIGHT, "passed")
    until(lambda: sum(received.dropped.is_set() for received in upstream.received) == 2)
    request, attempts = proxy.story(told["id"])
    losers = [row for row in attempts if row["number"] != request["served_attempt"]]
    assert [(row["verdict"], row["tokens_source"]) for row in losers] == [(None, "estimated")] * 2
    assert all(row["prompt_tokens"] and row["reason"].startswith("cancelled") for row in losers)
    assert [row["completion_tokens"] for row in losers] == [2, 2]  # the first piece of each
    assert request["usd"] == pytest.approx(sum(row["usd"] for row in attempts))


@pytest.mark.parametrize(("api", "server"), [("chat", Chat), ("responses", Responses), ("messages", Messages)])
def test_a_gathered_stream_is_the_reply_that_would_have_come_whole(api, server):
    scripted = server(Turn("Let me look.", "Hmm.", [("call_1", "look", {"path": "é.png"}), ("call_2", "look", {})]))
    body = {"model": "m", "stream_options": {"include_usage": True}}
    stream = (StreamedReply if api == "chat" else NamedStream)({"content-type": "text/event-stream"}, DIALECTS[api])
    stream.feed(b"".join(map(encoded, scripted.events(body))))
    stream.close()
    assert json.loads(WholeReply.of(stream).raw) == scripted.whole(body)


def test_a_gathered_reply_keeps_the_fields_that_nobody_knows(proxy, upstream):
    upstream.script(*LOSERS, Say(RIGHT, message={"mood": "good"}, beside={"timings": {"n": 1}}))
    response = proxy.post("race")
    assert upstream.bodies[0]["stream"] and response.headers["content-type"] == "application/json"
    reply = response.json()
    assert (reply["object"], reply["timings"], reply["usage"]) == ("chat.completion", {"n": 1}, USAGE)
    assert reply["choices"][0]["message"] == {"role": "assistant", "content": RIGHT, "mood": "good"}


def test_a_model_that_refuses_streams_races_without(proxy, upstream):
    whole = [*LOSERS, Say(RIGHT)]

    def answer(request, body):
        return (refuse(400, "You may not stream this model.") if body.get("stream") else whole.pop(0))(request, body)

    upstream.script(*[answer] * 6)
    assert proxy.ask("race")[1]["verdict"] == "passed"


def test_what_a_stream_would_lose_is_asked_for_whole_and_its_loser_has_no_length(proxy, upstream):
    upstream.script(*LOSERS, Say(RIGHT))
    told = proxy.ask("race", logprobs=True)[1]
    assert not any(body["stream"] for body in upstream.bodies)
    assert (told["completion_tokens"], told["usd"], told["known_usd"]) == (None, None, pytest.approx(140e-6))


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
