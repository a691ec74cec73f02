import asyncio
import json
import signal
import sqlite3
import subprocess
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import httpx
import pytest

from tests.support.proxy import ASK, CHAT, COMMAND, RIGHT, Proxy, until
from tests.support.upstream import Say, Upstream

pytestmark = pytest.mark.slow


def test_every_reply_that_a_client_received_is_in_the_ledger_after_kill_9(tmp_path):
    with Upstream(lambda body: Say("hello")) as upstream:
        config = {"models": {"m": {"base_url": upstream.url}}}
        with Proxy(tmp_path, config) as proxy, closing(sqlite3.connect(tmp_path / "passgate.db")) as database:
            database.execute("BEGIN EXCLUSIVE")  # so that nothing but the spool can save the rows
            with ThreadPoolExecutor(8) as clients:
                replies = list(clients.map(lambda n: proxy.post("m", CHAT, stream=n % 2 == 0), range(100)))
            proxy.process.kill()
            proxy.process.wait()
            database.rollback()
            assert database.execute("SELECT count(*) FROM requests").fetchone() == (0,)
            with Proxy(tmp_path, config):
                until(lambda: not any(tmp_path.glob("passgate.db-spool/*.jsonl")))
            stored = database.execute("SELECT request_id FROM attempts").fetchall()
    assert sorted(row[0] for row in stored) == sorted(reply.headers["x-passgate-id"] for reply in replies)


@pytest.mark.anyio
async def test_an_engine_that_dies_mid_request_gives_unverified_and_the_next_request_works(relay, tmp_path):
    slow = RIGHT.replace("return", "import time; time.sleep(60); return")
    with Upstream() as upstream:
        config = {
            "models": {"m": {"base_url": upstream.url}},
            "routes": {"r": {"policy": "resample", "model": "m"}},
            "sandbox": {"kind": "docker", "timeout": 100, "pool": 1},
        }
        with await asyncio.to_thread(Proxy, tmp_path, config) as proxy:  # this loop carries the relay
            upstream.script(slow, RIGHT)
            create = proxy.client.chat.completions.create
            stream = await asyncio.to_thread(create, model="r", messages=ASK, stream=True)  # at the first empty delta
            relay.stop()
            told = (await asyncio.to_thread(list, stream))[-1].model_extra["passgate"]
            assert (told["verdict"], len(told["attempts"])) == ("unverified", 1)
            assert "engine" in told["reason"]
            await relay.start()
            assert (await asyncio.to_thread(proxy.ask, "r"))[1]["verdict"] == "passed"
            proxy.process.terminate()
            await asyncio.to_thread(proxy.process.wait)


def hears_hang_ups():
    signal.signal(signal.SIGHUP, signal.SIG_DFL)  # the tests themselves may run under nohup


def test_output_that_nobody_reads_holds_up_no_request_and_a_hang_up_drains(tmp_path):
    with Upstream(lambda body: Say("hello", delay=body.get("delay", 0))) as upstream:
        command = [*COMMAND, "serve", "--port", "0", "--config", tmp_path / "c.yaml"]
        (tmp_path / "c.yaml").write_text(json.dumps({"models": {"m": {"base_url": upstream.url}}}))
        with (
            subprocess.Popen(command, stdout=subprocess.PIPE, pipesize=4096, preexec_fn=hears_hang_ups) as proxy,
            ThreadPoolExecutor() as pool,
        ):
            try:
                with httpx.Client(base_url=proxy.stdout.readline().split()[-1].decode(), timeout=30) as client:
                    body = {"model": "m", "messages": CHAT}
                    assert {client.post("/chat/completions", json=body).status_code for _ in range(150)} == {200}
                    slow = pool.submit(client.post, "/chat/completions", json=body | {"delay": 1})
                    until(lambda: len(upstream.received) == 151)
                    proxy.send_signal(signal.SIGHUP)
                    assert (slow.result().status_code, proxy.wait(30)) == (200, 0)
            finally:
                proxy.kill()
    assert (tmp_path / "passgate.db").stat().st_mode & 0o077 == 0
