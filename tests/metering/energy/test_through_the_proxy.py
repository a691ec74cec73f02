"""A simulated GPU behind the real proxy."""

import json
import shutil
import sqlite3
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import pytest

from benchmarks.energy_accuracy import measure
from tests.support.gpu import SLOT, SimulatedGpu, Work, make_card, send
from tests.support.proxy import CHAT, RIGHT, WRONG, Proxy, run, until
from tests.support.sandboxes import require_engine
from tests.support.upstream import Raw, Say, Upstream, refuse

pytestmark = pytest.mark.slow


def test_two_processes_share_one_gpu_and_count_its_energy_once():
    (errors,) = measure([0], processes=2)
    assert errors["lone call of 3 s"] < 0.03
    assert errors["sum of all calls"] < 0.03
    assert errors["unexplained"] < 0.03
    assert errors["rows against the meter"] < 1e-9
    assert errors["passgate"] < min(errors["equal split"], errors["by total tokens"])


def _settled(proxy, request_id):
    until(lambda: all(row["energy_method"] != "estimated" for row in proxy.story(request_id)[1]))
    return proxy.story(request_id)


def test_a_process_takes_over_from_one_that_was_killed(tmp_path):
    with SimulatedGpu(tmp_path / "sys") as gpu, Upstream(lambda _: gpu.answer) as upstream:
        config = {"models": {"m": {"base_url": upstream.url, "meter": "g"}}, "meters": {"g": gpu.meter}}
        with Proxy(tmp_path, config) as first, Proxy(tmp_path, config) as second, ThreadPoolExecutor() as client:
            second.http.get("/models")
            client.submit(send, first, "m", Work("lost", 0, 100))
            until(lambda: gpu.works and time.monotonic() > gpu.works[0].start + 0.8)
            first.process.kill()
            time.sleep(1.5)  # the next call runs alone only once the lost one's work and its tail are over
            _, (attempt,) = _settled(second, send(second, "m", Work("kept", 0, 200)).headers["x-passgate-id"])
    assert (attempt["energy_method"], attempt["joules"]) == ("measured", pytest.approx(300, rel=0.05))


@pytest.fixture
def metered(tmp_path):
    """A card that draws 116 W without a pause, 16 of them idle, and an exporter that says the same of another."""
    require_engine()
    device, began = make_card(tmp_path / "sys", watts=116), time.monotonic()

    def page(_):
        return Raw(f'gpu_energy_consumed{{gpu_id="0"}} {(1 + time.monotonic() - began) * 116e6}\n'.encode())

    with Upstream() as upstream, Upstream(page) as exporter:
        card = {"kind": "amdgpu", "sysfs": str(tmp_path / "sys"), "idle_watts": 16}
        remote = {"kind": "prometheus", "url": exporter.origin, "labels": {"gpu_id": 0}, "idle_watts": 16}
        config = {
            "models": {name: {"base_url": upstream.url, "meter": name} for name in ("own", "rented")},
            "meters": {"own": card, "rented": remote | {"usd_per_hour": 3.6}},
            "routes": {"r": {"policy": "resample", "model": "own", "attempts": 9, "limits": {"joules": 130}}},
            "electricity": 0.36,
        }
        with Proxy(tmp_path, config) as proxy:
            yield proxy, upstream, device


def test_a_local_model_costs_its_electricity_and_joules_limit_retries(metered):
    proxy, upstream, _ = metered
    upstream.script(refuse(429), *[Say(WRONG, delay=1)] * 8)
    _, summary = proxy.ask("r")
    request, (refused, *attempts) = _settled(proxy, summary["id"])
    assert (len(attempts), request["stopped_because"]) == (2, "the limit on joules was reached")
    assert summary["joules"] == pytest.approx(200, rel=0.15)
    assert (refused["usd"], refused["joules"]) == (0, None)
    for attempt in attempts:
        assert (attempt["price"], attempt["price_source"]) == ({"electricity": 0.36}, "electricity")
        assert attempt["energy_source"] == f"amdgpu:{SLOT}"
        assert attempt["usd"] == pytest.approx(attempt["gross_joules"] * 1e-7)
        assert attempt["gross_joules"] - attempt["joules"] == pytest.approx(16 * attempt["device_seconds"])
    for figure in ("usd", "joules", "gross_joules"):
        assert request[figure] == pytest.approx(sum(attempt[figure] for attempt in attempts))
    assert "* electricity only" in run("report", "cost", cwd=proxy.folder).stdout
    findings = json.loads(run("doctor", "--json", cwd=proxy.folder).stdout)
    assert [finding["watts"] for finding in findings if finding["subject"] == "meter own"] == [116]


def test_a_remote_models_hardware_is_charged_by_its_time(metered):
    proxy, upstream, _ = metered
    upstream.script(Say("hello", delay=1))
    _, (attempt,) = _settled(proxy, proxy.post("rented", CHAT).headers["x-passgate-id"])
    assert (attempt["energy_method"], attempt["price_source"]) == ("measured", "electricity+hardware")
    assert attempt["device_seconds"] == pytest.approx(1, rel=0.15)
    assert attempt["usd"] == pytest.approx(attempt["gross_joules"] * 1e-7 + attempt["device_seconds"] / 1000)


def test_a_sensor_that_vanishes_gives_null_and_fails_no_request(metered):
    proxy, upstream, device = metered
    upstream.script(Say(RIGHT, delay=1.5))
    with ThreadPoolExecutor() as client:
        asked = client.submit(proxy.ask, "r")
        until(lambda: upstream.received)
        shutil.rmtree(device)
    _, summary = asked.result()
    assert (summary["verdict"], summary["joules"], summary["usd"]) == ("passed", None, None)
    proxy.wait_for("meter own gives no reading")
    proxy.process.terminate()
    proxy.process.wait()
    with closing(sqlite3.connect(proxy.folder / "passgate.db")) as ledger:
        assert ledger.execute("SELECT joules, gross_joules, energy_method FROM attempts").fetchall() == [(None,) * 3]
        assert ledger.execute("SELECT count(*) FROM settlements").fetchone() == (0,)
