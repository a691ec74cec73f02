"""Two sandbox hosts: two sockets in front of one real engine, which the tests cut."""

import asyncio
import json

import pytest

from passgate.jobs import SandboxUnavailable
from passgate.sandbox import boxes, hosts
from passgate.verify.workspace.settings import WorkspaceSettings
from passgate.verify.workspace.workspaces import Suite, Workspaces
from tests.sandbox.jobs import Bench, until
from tests.support.proxy import run
from tests.support.relay import Relay
from tests.support.sandboxes import make_sandbox, missing
from tests.support.workspaces import TOOLCHAINS

pytestmark = [pytest.mark.anyio, pytest.mark.slow]

NAP = "import time; time.sleep(%s); answer = BOX"


@pytest.fixture
async def two(api, tmp_path_factory, monkeypatch):
    monkeypatch.setattr(hosts, "MIN_BACKOFF_SECONDS", 0.5)
    monkeypatch.setattr(hosts, "MAX_BACKOFF_SECONDS", 0.5)
    monkeypatch.setattr(hosts, "REBALANCE_SECONDS", 0.1)
    if api.base_url != "http+docker://localhost":
        missing("an engine on a Unix socket")
    relays = [
        Relay(api.get_adapter(api.base_url).socket_path, tmp_path_factory.mktemp("host") / "sock") for _ in range(2)
    ]
    for each in relays:
        await each.start()
    yield relays
    for each in relays:
        each.stop()


def bench_on(relays, **settings):
    return Bench(make_sandbox(hosts=[f"unix://{each.path}" for each in relays], pool=1, timeout=99, **settings))


def boxes_on(sandbox, *relays):
    addresses = [f"unix://{each.path}" for each in relays]
    return [box for host in sandbox._hosts if host.address in addresses for box in list(host.sandbox.pool._boxes)]


async def stop(sandbox, relay):
    """Returns once the sandbox has seen its boxes go."""
    relay.stop()
    await until(lambda: all(box.state != "idle" for box in boxes_on(sandbox, relay)))


async def two_boxes(bench):
    """A host joins in the background, so this asks until both serve."""
    async with asyncio.timeout(60):
        while len(used := set(await asyncio.gather(bench.answer(NAP % 0.1), bench.answer(NAP % 0.1)))) < 2:
            pass
    return used


async def test_jobs_spread_and_one_that_waits_moves_to_the_host_that_comes_free(two):
    async with bench_on(two) as bench:
        assert "one of 2 hosts" in await bench.prepare()
        both = await two_boxes(bench)
        endless = asyncio.create_task(bench.run(NAP % 99))
        short = [asyncio.create_task(bench.answer(NAP % 0.3)) for _ in range(3)]
        await until(lambda: (bench.sandbox.running, bench.sandbox.waiting) == (2, 2))
        assert set(await asyncio.gather(*short)) < both
        assert not endless.done()
        endless.cancel()
        assert await two_boxes(bench) == both
        assert (bench.sandbox.running, bench.sandbox.waiting) == (0, 0)


async def test_a_host_that_dies_loses_only_the_job_it_had_begun_and_is_taken_back(two, monkeypatch):
    monkeypatch.setattr(hosts, "REBALANCE_SECONDS", 99)
    async with bench_on(two) as bench:
        await two_boxes(bench)
        begun = [asyncio.create_task(bench.run(NAP % 1.5)) for _ in range(2)]
        queued = [asyncio.create_task(bench.run(code)) for code in ["pass", "pass", "1 / 0", "1 / 0"]]
        await until(lambda: sum(bool(box.job and box._begun) for box in boxes_on(bench.sandbox, *two)) == 2)
        two[0].stop()
        assert sorted(check.verdict for check in await asyncio.gather(*begun)) == ["passed", "unverified"]
        assert [check.verdict for check in await asyncio.gather(*queued)] == ["passed", "passed", "failed", "failed"]
        await two[0].start()
        await two_boxes(bench)


async def test_a_job_sent_to_a_host_that_has_gone_silent_goes_elsewhere(two, monkeypatch):
    monkeypatch.setattr(boxes, "GRACE_SECONDS", 2)
    async with bench_on(two) as bench:
        await two_boxes(bench)
        await until(lambda: [box.state for box in boxes_on(bench.sandbox, *two)] == ["idle", "idle"])
        two[0].server.close()
        for writer in two[0].writers:
            writer.transport.pause_reading()
        try:
            assert len(set(await asyncio.gather(bench.box(), bench.box()))) == 1
        finally:
            two[0].stop()


async def test_a_host_that_is_down_is_left_alone(two, monkeypatch):
    monkeypatch.setattr(hosts, "MIN_BACKOFF_SECONDS", 99)
    monkeypatch.setattr(hosts, "MAX_BACKOFF_SECONDS", 99)
    two[0].stop()
    async with bench_on(two) as bench:
        assert two[1].path in await bench.prepare()
        await two[0].start()
        assert len(set(await asyncio.gather(*(bench.box() for _ in range(6))))) == 1
        assert two[0].writers == []
        await stop(bench.sandbox, two[1])  # now the other is the only one, so it is tried
        assert await bench.answer("answer = 1") == 1


async def test_with_no_host_nothing_runs_here_and_the_reason_names_each(two):
    for each in two:
        each.stop()
    async with bench_on(two, kind="auto") as bench:
        with pytest.raises(SandboxUnavailable, match="no sandbox host"):
            await bench.prepare()
        for code in ("pass", "1 / 0"):
            check = await bench.run(code)
            assert check.cause == "sandbox_unavailable"
            assert all(each.path in check.reason for each in two)
        assert bench.sandbox.is_usable is False


async def test_a_workspace_is_tested_on_each_host(two, tmp_path):
    (tmp_path / "data.txt").write_text("7")
    (tmp_path / "test_data.py").write_text("def test_data():\n    assert open('data.txt').read() == '7'\n")
    sandbox = bench_on(two).sandbox
    workspaces = Workspaces(sandbox, sandbox._settings, TOOLCHAINS)
    suite = Suite(settings=WorkspaceSettings(root=tmp_path, test="python3 -m pytest -q"))
    try:
        for down in two:
            await stop(sandbox, down)
            (tmp_path / "notes.txt").write_text(down.path)  # so that no earlier run is reused
            [tried] = await workspaces.rehearse(await workspaces.snapshot(tmp_path), suite, print)
            assert "1 passed, 0 failed" in tried.account
            await down.start()
    finally:
        await workspaces.close()
        await sandbox.close()


async def test_doctor_tries_each_host_and_deployment(two, tmp_path, closed_url):
    two[0].stop()
    model = {"deployments": [{"base_url": closed_url, "name": name} for name in "ab"]}
    sandbox = {"hosts": [f"unix://{each.path}" for each in two], "pool": 1}
    (tmp_path / "passgate.yaml").write_text(json.dumps({"models": {"m": model}, "sandbox": sandbox}))
    findings = json.loads((await asyncio.to_thread(run, "doctor", "--json", cwd=tmp_path)).stdout)
    assert [(each["subject"], each["status"]) for each in findings if each["status"] != "note"][2:] == [
        ("model m at a", "fault"),
        ("model m at b", "fault"),
        ("sandbox", "fault"),
        ("sandbox", "ok"),
    ]
