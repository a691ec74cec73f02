"""`serve --workers`, from outside. Each request comes on a new connection, so any worker may get it."""

import os
import re
import signal
import socket
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from itertools import pairwise
from pathlib import Path
from urllib.parse import urlsplit

import httpx
import pytest

from passgate.config import load
from passgate.proxy import affinity
from passgate.proxy.config_reload import POLL_SECONDS
from passgate.upstream.wire.dialects import DIALECTS
from tests.support.keys import Key
from tests.support.proxy import CHAT, Proxy, until
from tests.support.upstream import Say, Upstream

TOOLS = [{"type": "function", "function": {"name": "bash", "parameters": {"type": "object"}}}]
PRICE = {"input": 1e4, "output": 0}  # a dollar a call


def workers_of(proxy):
    pid = proxy.process.pid
    return sorted(map(int, Path(f"/proc/{pid}/task/{pid}/children").read_text().split()))


def serve(folder, upstream, **config):
    model = {"base_url": upstream.url, "price": PRICE}
    models = {"m": model, "capped": model | {"concurrency": 1}}
    proxy = Proxy(folder, {"models": models, "sandbox": {"kind": "bubblewrap"}} | config, ["--workers", "3"])
    until(lambda: len(workers_of(proxy)) == 3)
    return proxy


def post(proxy, model="m", messages=CHAT, headers=None, **fields):
    body = {"model": model, "messages": messages, **fields}
    return proxy.http.post("/chat/completions", json=body, headers={"connection": "close"} | (headers or {}))


def at_once(count, send):
    with ThreadPoolExecutor(count) as threads:
        return list(threads.map(send, range(count)))


@pytest.fixture(scope="module")
def upstream():
    with Upstream() as made:
        yield made


@pytest.fixture(scope="module")
def proxy(upstream, tmp_path_factory):
    routes = {"limited": {"policy": "single", "model": "m", "task_limits": {"turns": 3}}}
    with serve(tmp_path_factory.mktemp("workers"), upstream, routes=routes, privacy={"store_text": False}) as made:
        yield made


def test_the_ledger_and_the_metrics_count_every_workers_requests_once(tmp_path, upstream):
    upstream.script(*["Hello."] * 30)
    with serve(tmp_path, upstream) as proxy:
        sessions = [{"x-session-id": str(number)} if number % 2 else {} for number in range(30)]
        answers = at_once(30, lambda number: post(proxy, headers=sessions[number], stream=number % 3 == 0))
        assert [answer.status_code for answer in answers] == [200] * 30
        assert post(proxy, "absent", headers=sessions[1]).status_code == 404
        for _ in range(4):
            text = httpx.get(proxy.url.replace("/v1", "/metrics")).text
            found = (
                re.findall(rf'(?m)^passgate_{name}\S*worker="\d"}} (\S+)', text) for name in ("requests_", "refusals")
            )
            assert ([sum(map(float, each)) for each in found], "passgate_database_up 1.0" in text) == ([30, 1], True)
    assert (proxy.process.returncode, len(proxy.rows())) == (0, 30)


def test_the_parent_can_be_stopped_and_continued(proxy):
    before = workers_of(proxy)
    for sent in (signal.SIGSTOP, signal.SIGCONT):
        os.kill(proxy.process.pid, sent)
        time.sleep(2 * POLL_SECONDS)
    assert (workers_of(proxy), post(proxy, "absent").status_code) == (before, 404)


def test_a_models_concurrency_holds_across_workers(proxy, upstream):
    upstream.script(*[Say("Hello.", delay=0.1)] * 8)
    assert {answer.status_code for answer in at_once(8, lambda _: post(proxy, "capped"))} == {200}
    times = sorted(each.at for each in upstream.received)
    assert all(later - earlier >= 0.1 for earlier, later in pairwise(times))


def test_a_request_that_is_sent_again_joins_the_first_wherever_it_arrives(proxy, upstream):
    upstream.script(*[Say("Hello.", delay=2)] * 8)
    answers = at_once(8, lambda _: post(proxy, headers={"x-session-id": "again"}))
    assert (len({answer.headers["x-passgate-id"] for answer in answers}), len(upstream.received)) == (1, 1)


def test_a_client_that_leaves_ends_the_call(proxy, upstream):
    for number in range(6):
        upstream.script(Say("A long reply.", hold=threading.Event()))
        body = {"model": "capped", "messages": [{"role": "user", "content": str(number)}], "stream": True}
        with proxy.http.stream("POST", "/chat/completions", json=body) as response:
            next(response.iter_lines())
        assert upstream.received[0].dropped.wait(30)


def test_a_task_is_one_task_and_outlives_its_worker(proxy, upstream):
    messages, before = [{"role": "user", "content": "Fix the bug."}], workers_of(proxy)
    for turn in range(4):
        call = {"id": f"call_{turn}", "type": "function", "function": {"name": "bash", "arguments": f'{{"n": {turn}}}'}}
        upstream.script(Say(message={"tool_calls": [call]}, finish_reason="tool_calls"))
        message = post(proxy, "limited", messages, tools=TOOLS).json()["choices"][0]["message"]
        messages += [message, {"role": "tool", "tool_call_id": call["id"], "content": f"output {turn}"}]
        if turn == 1:
            for pid in before:
                os.kill(pid, signal.SIGKILL)
            until(lambda: len(set(workers_of(proxy)) - set(before)) == 3)
    assert (upstream.received, "The task was stopped" in message["content"]) == ([], True)


def test_a_new_worker_starts_on_the_latest_valid_config(tmp_path, upstream):
    upstream.script(*["Hello."] * 3)
    with serve(tmp_path, upstream) as proxy:
        file, before = tmp_path / "passgate.yaml", workers_of(proxy)
        for text, said in (
            (file.read_text().replace("capped", "renamed"), "config reloaded"),
            ("models: [", "refused"),
        ):
            file.write_text(text)
            until(lambda said=said: "".join(proxy.output).count(said) == 3)
            time.sleep(2 * POLL_SECONDS)  # the parent says nothing
        for pid in before:
            os.kill(pid, signal.SIGKILL)
        until(lambda: len(set(workers_of(proxy)) - set(before)) == 3)
        assert [post(proxy, model).status_code for model in ("renamed", "capped")] == [200, 404]
        assert httpx.get(proxy.url.replace("/v1", "/ready")).json()["config"] == "refused"


def test_idempotency_keys_do_not_scatter_a_conversation(tmp_path):
    (file := tmp_path / "passgate.yaml").write_text("models: {m: {base_url: 'http://127.0.0.1:9/v1', api: messages}}")
    fields = {"model": "m", "messages": CHAT, "tools": TOOLS}
    senders = [affinity.Sender("", None, f"turn {turn}") for turn in range(20)]
    assert len({affinity.worker_for(load(file), 3, DIALECTS["chat"], fields, each) for each in senders}) == 1


def test_a_key_and_its_limits_hold_across_workers(tmp_path, upstream):
    upstream.script(*["Hello."] * 20)
    with serve(tmp_path, upstream) as proxy:
        key = Key(proxy.database, "--rpm", 6).headers
        until(lambda: {answer.status_code for answer in at_once(20, lambda _: post(proxy, "absent"))} == {401})
        answers = at_once(12, lambda number: post(proxy, headers=key | {"x-session-id": str(number)}))
    assert sorted(answer.status_code for answer in answers) == [200] * 6 + [429] * 6
    assert not any("pgk_" in str(each.headers) for each in upstream.received)


def test_no_worker_outlives_a_parent_that_is_killed(tmp_path, upstream):
    with serve(tmp_path, upstream) as proxy:
        proxy.process.kill()

        def is_refused():
            with socket.socket() as probe:
                return probe.connect_ex(("127.0.0.1", urlsplit(proxy.url).port)) != 0

        until(is_refused)
