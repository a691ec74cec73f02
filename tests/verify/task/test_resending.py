import threading
from concurrent.futures import ThreadPoolExecutor

import httpx
import pytest

from tests.support.proxy import CHAT, until
from tests.support.upstream import Say

pytestmark = pytest.mark.slow


def post(proxy, headers, timeout=60, **fields):
    body = {"model": "snippets", "messages": CHAT, **fields}
    return httpx.post(f"{proxy.url}/chat/completions", json=body, headers=headers, timeout=timeout)


@pytest.mark.parametrize("stream", [False, True])
@pytest.mark.parametrize("header", ["x-session-id", "idempotency-key"])
def test_a_resend_after_a_timeout_joins_the_work(proxy, upstream, header, stream):
    upstream.script(Say("A monoid in the category of endofunctors.", hold=(hold := threading.Event())))
    with pytest.raises(httpx.TimeoutException):
        post(proxy, {header: "one"}, timeout=0.5, stream=stream)
    threading.Timer(0.3, hold.set).start()
    reply = post(proxy, {header: "one"}, stream=stream)
    assert "A monoid" in reply.text
    assert len(upstream.received) == 1
    assert proxy.story(reply.headers["x-passgate-id"])[0]["attempts"] == 1


@pytest.mark.parametrize(
    "senders",
    [
        [{}, {}],
        [{"x-session-id": "a"}, {"x-session-id": "b"}],
        [{"x-session-id": "a", "authorization": "Bearer 1"}, {"x-session-id": "a", "authorization": "Bearer 2"}],
    ],
)
def test_equal_bodies_from_others_are_samples_of_their_own(proxy, upstream, senders):
    hold = threading.Event()
    upstream.script(Say("One.", hold=hold), Say("Two.", hold=hold))
    with ThreadPoolExecutor() as pool:
        replies = [pool.submit(post, proxy, headers) for headers in senders]
        until(lambda: len(upstream.received) == 2)
        hold.set()
    assert {reply.result().json()["choices"][0]["message"]["content"] for reply in replies} == {"One.", "Two."}


def test_a_request_that_was_answered_is_not_replayed(proxy, upstream):
    upstream.script("One.", "Two.")
    assert ["Two." in post(proxy, {"x-session-id": "c"}).text for _ in range(2)] == [False, True]


def test_work_that_nobody_comes_back_for_is_stopped(proxy, upstream):
    upstream.script(Say("Never.", hold=threading.Event()))
    with pytest.raises(httpx.TimeoutException):
        post(proxy, {"x-session-id": "gone"}, timeout=0.5)
    assert not upstream.received[0].dropped.wait(1)
    assert upstream.received[0].dropped.wait(60)
    until(lambda: proxy.rows(1)[0]["reason"] == "cancelled: the client left")


def test_a_race_of_a_nearer_passgate_is_not_merged(proxy, upstream):
    hold = threading.Event()
    upstream.script(Say("One.", hold=hold), Say("Two.", hold=hold))
    with ThreadPoolExecutor(2) as pool:
        replies = [pool.submit(post, proxy, {"x-passgate-gated": "a-session"}, model="small") for _ in range(2)]
        until(lambda: len(upstream.received) == 2)
        hold.set()
    assert {reply.result().json()["choices"][0]["message"]["content"] for reply in replies} == {"One.", "Two."}
