import json
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.support.postgres import Postgres
from tests.support.proxy import CHAT, RIGHT, until
from tests.support.upstream import Say, Upstream
from tests.telemetry.instruments import Watched

pytestmark = pytest.mark.slow

SLOW_TO_START = """
import asyncio
from pathlib import Path
from passgate import hookimpl

class Slow:
    def __init__(self, settings):
        self._sign = Path(f"warm-{settings.pool}")

    async def prepare(self, environment, progress):
        progress("sandbox: starting")
        while not self._sign.exists():
            await asyncio.sleep(0.01)
        return "started"

    async def close(self):
        pass

@hookimpl
def passgate_sandboxes():
    return {"slow": Slow}
"""


def state(proxy):
    response = proxy.get("/ready")
    assert proxy.get("/health").json() == {"status": "ok"}
    return response.status_code, response.json()["status"]


def test_a_replica_is_ready_from_its_first_warming_until_sigterm(tmp_path):
    (tmp_path / "slow.py").write_text(SLOW_TO_START)
    release, file = threading.Event(), tmp_path / "passgate.yaml"
    with Upstream(lambda body: Say("Hm.", hold=release if body.get("user") else None)) as upstream:
        config = {
            "plugins": ["slow.py"],
            "models": {"m": {"base_url": upstream.url}},
            "routes": {"r": {"policy": "single", "model": "m"}},
            "sandbox": {"kind": "slow", "pool": 1},
        }
        with Watched(tmp_path, config, ["--lame-duck", "2"]) as proxy, ThreadPoolExecutor() as client:
            assert state(proxy) == (503, "starting")
            (tmp_path / "warm-1").touch()
            until(lambda: state(proxy) == (200, "ready"))
            page = proxy.page()
            assert page("refusals_total") is page("sandbox_up") is page("queue_depth", queue="sandbox") is None

            file.write_text("modles: {}")
            until(lambda: proxy.page()("config_refused") == 1)
            assert (state(proxy), proxy.get("/ready").json()["config"]) == ((200, "ready"), "refused")
            proxy.post("m", CHAT)
            file.write_text(json.dumps(config | {"sandbox": {"kind": "slow", "pool": 2}}))
            until(lambda: proxy.page()("config_refused") == 0)
            assert (state(proxy), proxy.page()("requests_total")) == ((200, "ready"), 1)

            held = client.submit(proxy.post, "m", CHAT, user="held")
            try:
                until(lambda: len(upstream.received) == 2)
                proxy.process.terminate()
                assert state(proxy) == (503, "stopping")
                assert proxy.post("m", CHAT).status_code == 200
            finally:
                release.set()
            assert held.result().status_code == 200
            assert proxy.process.wait(30) == 0


def test_shared_parts_that_are_away_are_told_of_and_take_no_replica_out(tmp_path, closed_url):
    with Postgres() as postgres, Upstream(lambda _: Say(RIGHT)) as upstream:
        deployments = [{"base_url": closed_url, "name": "gone"}, {"base_url": upstream.url, "name": "there"}]
        config = {
            "models": {"m": {"deployments": deployments}},
            "routes": {"r": {"policy": "single", "model": "m"}},
            "database": postgres.fresh(),
        }
        with Watched(tmp_path, config, env={"DOCKER_HOST": f"unix://{tmp_path}/no-engine.sock"}) as proxy:
            until(lambda: state(proxy) == (200, "ready"))
            assert {proxy.post("r").headers["x-passgate-verdict"] for _ in range(4)} == {"unverified"}
            until(lambda: proxy.page()("queue_depth", queue="ledger") == 0)
            postgres.stop()
            proxy.post("m", CHAT)
            until(lambda: proxy.page()("database_up") == 0)
            page, ready = proxy.page(), proxy.get("/ready")
            assert (page("queue_depth", queue="ledger"), page("sandbox_up")) == (1, 0)
            assert (page("deployment_cooling", deployment="gone"), page("deployment_cooling")) == (1, 1)
            assert ready.status_code == 200
            assert ready.json() == {
                "status": "ready",
                "config": "ok",
                "database": "away",
                "spool": "ok",
                "sandbox": "unavailable",
                "deployments": {"ok": 1, "cooling": 1},
            }
            postgres.start()
            until(lambda: proxy.get("/ready").json()["database"] == "ok")
