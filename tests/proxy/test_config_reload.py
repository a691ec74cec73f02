"""The config changes while the proxy runs."""

import asyncio
import json
import subprocess
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from passgate.config import load
from passgate.records import Request
from passgate.services import Services
from tests.support.proxy import CHAT, RIGHT, SANDBOX, WRONG, Proxy, steps, until
from tests.support.sandboxes import require_engine
from tests.support.upstream import Raw, Say
from tests.verify.task import shop

pytestmark = pytest.mark.slow


def config(upstream, model="small", **keys):
    models = {name: {"base_url": upstream.url} for name in ("small", "large")}
    return {"sandbox": SANDBOX, "models": models, "routes": {"coder": {"policy": "resample", "model": model}}, **keys}


@pytest.fixture(scope="module")
def running(upstream, tmp_path_factory):
    require_engine()
    with Proxy(tmp_path_factory.mktemp("reload"), config(upstream)) as proxy:
        yield proxy


@pytest.fixture
def own(running, upstream):
    change(running, config(upstream))
    return running


def change(proxy, settings):
    """Returns what the proxy said to it."""
    seen = len(proxy.output)
    (proxy.folder / "passgate.yaml").write_text(settings if isinstance(settings, str) else json.dumps(settings))
    return until(lambda: next((line for line in proxy.output[seen:] if "reloaded" in line or "refused" in line), None))


def test_a_request_under_way_finishes_on_the_config_that_it_began_with(own, upstream):
    hold = threading.Event()
    upstream.script(Say(WRONG, hold=hold), RIGHT, RIGHT)
    with ThreadPoolExecutor() as pool:
        begun = pool.submit(own.ask, "coder")
        until(lambda: upstream.received)
        change(own, config(upstream, "large", sandbox=SANDBOX | {"timeout": 4}))  # and so another pool of boxes
        new = own.ask("coder")[1]
        hold.set()
        old = begun.result()[1]
    assert steps(new) == [("large", "first", "passed")]
    assert steps(old) == [("small", "first", "wrong_answer"), ("small", "resample", "passed")]
    versions = [own.story(told["id"])[0]["policy_version"] for told in (old, new)]
    assert None not in versions and len(set(versions)) == 2

    change(own, config(upstream, electricity=0.2))
    upstream.script(RIGHT)
    assert own.story(own.ask("coder")[1]["id"])[0]["policy_version"] == versions[0]


@pytest.mark.parametrize(
    ("bad", "cause"),
    [("models: [", "passgate.yaml"), ({"model": "huge"}, "huge"), ({"database": "sqlite:///other.db"}, "restart")],
)
def test_a_bad_file_is_refused_and_the_old_one_stays(own, upstream, bad, cause):
    said = change(own, bad if isinstance(bad, str) else config(upstream, **bad))
    assert "refused" in said and cause in said
    upstream.script(RIGHT)
    assert steps(own.ask("coder")[1]) == [("small", "first", "passed")]


def test_new_names_are_served_and_listed(own, upstream):
    change(own, config(upstream, routes={"other": {"policy": "single", "model": "large"}}))
    assert [model.id for model in own.client.models.list()] == ["other", "small", "large"]
    assert own.post("coder").status_code == 404


def test_a_task_that_weakens_a_test_is_caught_across_a_change_of_the_sandbox(own, upstream):
    root = shop.stock(own.folder / "shop")
    commit = "git init -q && git add . && git -c user.name=t -c user.email=t@example.com commit -qm shop"
    subprocess.run(commit, shell=True, cwd=root, check=True)
    routes = {"repo": {"policy": "single", "model": "small", "workspace": {"root": "shop", "test": shop.TEST}}}
    change(own, config(upstream, routes=routes))
    upstream.script(shop.writes(shop.TESTS.replace("== 5", "== 3"), "test_cart.py"), "Done!")
    agent = shop.ScriptedAgent(own, "repo", root)
    agent.messages.append({"role": "user", "content": "Fix the cart's total."})
    agent.step()
    change(own, config(upstream, routes=routes, sandbox=SANDBOX | {"timeout": 4}))
    agent.step()
    assert steps(agent.told[-1]) == [("small", "first", "tampered")]


def test_signed_reasoning_is_kept_across_a_reload(own, upstream):
    thought = {"type": "thinking", "thinking": "Hm.", "signature": "signed"}
    use = {"type": "tool_use", "id": "toolu_1", "name": "bash", "input": {"command": "true"}}
    reply = {"id": "m", "type": "message", "role": "assistant", "content": [thought, use], "stop_reason": "tool_use"}
    models = {"small": {"base_url": upstream.url, "api": "messages"}}
    change(own, config(upstream, models=models))
    upstream.script(Raw(reply), Raw(reply))
    agent = shop.ScriptedAgent(own, "small", own.folder)
    agent.messages.append({"role": "user", "content": "Look around."})
    agent.step()
    change(own, config(upstream, models=models, electricity=0.2))
    agent.step()
    assert thought in upstream.bodies[1]["messages"][1]["content"]


@pytest.mark.anyio
async def test_a_gate_that_still_owes_a_verdict_is_not_idle(upstream, tmp_path):
    """An idle one is closed after a reload, which would cut a long check short."""
    routes = {"coder": {"policy": "single", "model": "small", "mode": "observe"}}
    (file := tmp_path / "passgate.yaml").write_text(json.dumps(config(upstream, routes=routes)))
    judged = asyncio.Event()
    services = Services(load(file), on_request=lambda row: judged.set())
    upstream.script("A monoid.")
    async with services.running():
        gate = services.gate
        await gate.answer(await gate.prepare(Request(name="coder", body={"messages": CHAT})))
        assert not gate.is_idle
        await judged.wait()
        await asyncio.sleep(0.01)
        assert gate.is_idle
