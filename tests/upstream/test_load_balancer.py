"""A model's deployments, through a real gate and scripted upstreams."""

import asyncio
import json
import threading
from contextlib import AsyncExitStack

import pytest

from passgate import config
from passgate.engine import ledger_rows
from passgate.metering.energy.meter import Meter
from passgate.records import Request
from passgate.services import Services
from passgate.upstream import deployment_pool
from passgate.upstream.wire.dialects import DIALECTS
from tests.support.gpu import make_card
from tests.support.proxy import CHAT, Proxy
from tests.support.upstream import Raw, Say, Upstream, refuse

pytestmark = [pytest.mark.anyio, pytest.mark.slow]


class Server(Upstream):
    def __init__(self):
        super().__init__(lambda body: self.reply)


@pytest.fixture(scope="module")
def servers():
    with Server() as first, Server() as second:
        yield first, second


class Rig:
    def __init__(self, servers, folder, stack):
        self.a, self.b = servers
        self.folder, self.stack, self.services = folder, stack, None
        for server in servers:
            server.reply = Say("fine")
            server.received.clear()

    async def load(self, a=None, b=None, route=None, meters=None, **model):
        both = [{"name": "a", "base_url": self.a.url, **(a or {})}, {"name": "b", "base_url": self.b.url, **(b or {})}]
        file = {
            "models": {"m": {"deployments": both, "price": {"input": 1, "output": 1}, **model}},
            "routes": {"r": {"policy": "resample", "model": "m", "attempts": 3, **route}} if route is not None else {},
            "meters": meters or {},
            "sandbox": {"kind": "bubblewrap", "pool": 1},
        }
        (self.folder / "passgate.yaml").write_text(json.dumps(file))
        loaded = config.load(self.folder / "passgate.yaml")
        self.services = self.services.successor(loaded) if self.services else Services(loaded)
        await self.stack.enter_async_context(self.services.running())

    def start(self, name="m", messages=CHAT, **fields):
        return asyncio.create_task(self.ask(name, messages, **fields))

    async def ask(self, name="m", messages=CHAT, **fields):
        prepared = await self.services.gate.prepare(Request(name=name, **{"body": {"messages": messages}, **fields}))
        await self.services.gate.answer(prepared)
        return prepared.result

    async def where(self, count=1, **fields):
        return "".join([(await self.ask(**fields)).calls[-1].exchange.deployment for _ in range(count)])

    def hold(self, *servers):
        held = threading.Event()
        for server in servers:
            server.reply = Say("fine", hold=held)
        return held

    def states(self, figure):
        return [getattr(state, figure) for state in self.services.load_balancer.statuses()]


@pytest.fixture
async def rig(servers, tmp_path):
    async with AsyncExitStack() as stack:
        yield Rig(servers, tmp_path, stack)


async def until(condition):
    async with asyncio.timeout(20):
        while not condition():  # noqa: ASYNC110 (it looks at another thread)
            await asyncio.sleep(0.005)


async def test_calls_spread_by_weight_and_by_load(rig):
    await rig.load(a={"weight": 3})
    assert (await rig.where(40)).count("a") == 30
    held = rig.hold(rig.a, rig.b)
    calls = [rig.start() for _ in range(8)]
    await until(lambda: rig.states("running") == [6, 2])
    held.set()
    await asyncio.gather(*calls)
    assert rig.states("running") == [0, 0]


async def test_each_deployment_gets_its_own_name_key_and_params_and_bills_its_own_price(rig):
    own = {"model": "other", "api_key": "key-of-bbbbbb", "params": {"top_k": 2, "seed": None}}
    await rig.load(b={**own, "price": {"input": 10, "output": 10}}, api_key="key-of-the-model", params={"seed": 1})
    told = [ledger_rows.attempt_rows(await rig.ask())[0] for _ in range(2)]
    assert [(row["deployment"], row["usd"]) for row in told] == [("a", 120e-6), ("b", 1200e-6)]
    assert rig.a.bodies == [{"model": "m", "messages": CHAT, "seed": 1}]
    assert rig.b.bodies == [{"model": "other", "messages": CHAT, "top_k": 2}]
    keys = [server.received[0].headers["authorization"] for server in (rig.a, rig.b)]
    assert keys == ["Bearer key-of-the-model", "Bearer key-of-bbbbbb"]


async def test_a_dollar_limit_holds_on_the_dearest_deployment(rig):
    await rig.load(b={"price": {"input": 0, "output": 100}}, route={"limits": {"usd": 0.01}})
    await rig.ask("r"), await rig.ask("r")
    assert 90 < rig.b.bodies[0]["max_tokens"] <= 100


async def test_a_session_stays_while_its_deployment_is_healthy_and_has_room(rig):
    await rig.load(concurrency=1)
    assert await rig.where(3, session="one") + await rig.where(3, session="two") == "aaabbb"
    held = rig.hold(rig.a)
    first = rig.start(session="one")
    await until(lambda: rig.states("running") == [1, 0])
    assert await rig.where(session="one") == "b"
    held.set()
    await first
    rig.b.reply = refuse(503)
    assert await rig.where(2, session="two") == "aa"


@pytest.mark.parametrize("status", [None, 401, 403, 404, 429, 503, 529])
async def test_a_free_refusal_moves_on_within_the_attempt(rig, closed_url, status):
    await rig.load(a={"base_url": closed_url} if status is None else {})
    rig.a.reply = refuse(status)
    result = await rig.ask()
    [row] = ledger_rows.attempt_rows(result)
    assert (row["deployment"], row["status"], row["usd"], result.client_fault) == ("b", 200, 120e-6, None)
    assert await rig.where(3) == "bbb"
    assert (rig.states("is_cooling"), len(rig.a.received)) == ([True, False], status is not None)


@pytest.mark.parametrize("reply", [refuse(500, headers={"retry-after": "99"}), refuse(504), Say("x", breaks=True)])
async def test_what_may_have_cost_tokens_is_an_attempt_and_the_next_does_not_wait_for_it(rig, reply):
    await rig.load(route={})
    rig.a.reply = reply
    result = await rig.ask("r")
    assert [(call.exchange.deployment, bool(call.reply)) for call in result.calls] == [("a", False), ("b", True)]


async def test_a_bad_request_neither_moves_nor_cools(rig):
    await rig.load()
    rig.a.reply = refuse(400)
    assert (await rig.ask()).client_fault.status == 400
    assert (rig.b.received, rig.states("is_cooling")) == ([], [False, False])


async def test_one_denial_does_not_rule_out_the_model_but_all_do(rig):
    await rig.load(route={})
    rig.a.reply, rig.b.reply = refuse(401), refuse(429, headers={"retry-after": "0"})
    assert [call.fault.status for call in (await rig.ask("r")).calls] == [429] * 3
    assert (len(rig.a.received), len(rig.b.received)) == (1, 3)
    rig.b.reply = refuse(401)
    result = await rig.ask("r")
    assert (len(result.calls), result.stop_reason.detail) == (1, "m denies access")


async def test_when_all_refuse_the_client_hears_of_the_soonest_and_all_are_still_tried(rig):
    await rig.load()
    rig.a.reply, rig.b.reply = (refuse(429, headers={"retry-after": wait}) for wait in ("20", "90"))
    result = await rig.ask()
    assert (result.client_fault.retry_after, result.calls[0].exchange.deployment, result.total("usd")) == (20, "a", 0)
    assert rig.states("is_cooling") == [True, True]
    rig.b.reply = Say("fine")
    assert await rig.where() == "b"
    assert rig.states("is_cooling") == [True, False]


async def test_after_retry_after_one_call_tries_the_deployment(rig):
    await rig.load()
    rig.a.reply = refuse(429, headers={"retry-after-ms": "100"})
    await rig.ask()
    await until(lambda: not any(rig.states("is_cooling")))
    held = rig.hold(rig.a, rig.b)
    calls = [rig.start() for _ in range(6)]
    await until(lambda: sum(rig.states("running")) == 6)
    assert rig.states("running") == [1, 5]
    held.set()
    await asyncio.gather(*calls)
    assert (await rig.where(8)).count("a") in (4, 5)


async def test_a_waiter_is_woken_when_a_cool_down_ends(rig):
    await rig.load(concurrency=1)
    rig.a.reply, held = refuse(429, headers={"retry-after-ms": "500"}), rig.hold(rig.b)
    first = rig.start()
    await until(lambda: rig.b.received)
    rig.a.reply = Say("fine")
    assert await rig.where() == "a"
    held.set()
    await first


class Key:
    allows_external = True

    def __init__(self, name):
        self.name, self.settled = name, []

    async def reserve(self, request, plan, earlier, is_urgent):
        return plan

    def settle(self, call):
        self.settled.append(call.cost.usd)


async def test_keys_take_turns_in_a_bounded_queue(rig, monkeypatch):
    monkeypatch.setattr(deployment_pool, "MAX_WAITING", 3)
    await rig.load(deployments=[], base_url=rig.a.url, concurrency=1)
    held, words = rig.hold(rig.a), ["x0", "x1", "x2", "x3", "x4", "y1", "y2"]
    calls = [rig.start(messages=[{"role": "user", "content": word}], account=Key(word[0])) for word in words]
    await calls[4]
    fault = calls[4].result().client_fault
    assert (fault.status, fault.retry_after, calls[4].result().total("usd")) == (503, 1, 0)
    assert (rig.states("running"), rig.states("waiting")) == ([1], [5])
    held.set()
    await asyncio.gather(*calls)
    assert [body["messages"][0]["content"] for body in rig.a.bodies] == ["x0", "x1", "y1", "x2", "y2", "x3"]


@pytest.mark.parametrize("steps", range(6))
async def test_a_cancelled_waiter_costs_nothing_and_leaks_no_place(rig, steps):
    await rig.load(deployments=[], base_url=rig.a.url, concurrency=1)
    held, key = rig.hold(rig.a), Key("k")
    first, early, late, last = rig.start(), rig.start(account=key), rig.start(), rig.start()
    await until(lambda: rig.a.received)
    early.cancel()
    first.cancel()
    for _ in range(steps):  # before, as and after its turn comes
        await asyncio.sleep(0)
    late.cancel()
    held.set()
    await asyncio.gather(first, early, late, last, return_exceptions=True)
    assert (key.settled, bool(last.result().reply)) == ([0], True)
    assert (rig.states("running"), rig.states("waiting")) == ([0], [0])


async def test_the_wait_counts_against_the_limit(rig):
    await rig.load(deployments=[], base_url=rig.a.url, concurrency=1, route={"limits": {"seconds": 0.2}})
    held, first = rig.hold(rig.a), rig.start()
    [call] = (await rig.ask("r")).calls
    assert ("no place came free" in call.fault.message, call.cost.usd, call.seconds > 0.1) == (True, 0, True)
    held.set()
    await first
    assert len(rig.a.received) == 1


async def test_only_the_serving_deployments_meter_is_charged_and_not_for_the_wait(rig, monkeypatch):
    spans, end = [], Meter.end
    monkeypatch.setattr(Meter, "end", lambda meter, span: spans.append((meter._name, span)) or end(meter, span))
    meters = {name: {"kind": "amdgpu", "sysfs": str(rig.folder / name)} for name in "ab"}
    for name in meters:
        make_card(rig.folder / name)
    await rig.load(a={"meter": "a"}, b={"meter": "b"}, meters=meters, concurrency=1)
    rig.a.reply, rig.b.reply = refuse(503), Say("fine", delay=0.1)
    results = await asyncio.gather(rig.ask(), rig.ask())
    assert [ledger_rows.attempt_rows(result)[0]["meter"] for result in results] == ["b", "b"]
    assert [(name, span.fate) for name, span in spans] == [("a", "refused"), ("b", "logged"), ("b", "logged")]
    assert spans[2][1].start >= spans[1][1].end


async def test_a_long_prompt_goes_to_the_deployment_that_it_fits(rig):
    await rig.load(a={"context": 100}, context=2000)
    assert await rig.where(3, messages=[{"role": "user", "content": "word " * 500}]) == "bbb"
    result = await rig.ask(messages=[{"role": "user", "content": "word " * 5000}])
    assert "2000 tokens" in result.client_fault.message


async def test_a_stored_response_is_followed_to_its_deployment(rig):
    def keeping(name):
        async def answer(request, body):
            if not body.get("previous_response_id", name).startswith(name):
                return await refuse(400, "Previous response not found.")(request, body)
            said = {"type": "message", "role": "assistant", "content": [{"type": "output_text", "text": "fine"}]}
            return await Raw({"id": name, "object": "response", "status": "completed", "output": [said]})(request, body)

        return answer

    def going_on(**stored):
        origin = DIALECTS["responses"].read_request({"input": "go on", **stored})
        return {"origin": origin, "path": "responses", "body": origin.chat_body}

    await rig.load(api="responses")
    rig.a.reply, rig.b.reply = keeping("a"), keeping("b")
    assert await rig.where(**going_on()) + await rig.where(3, **going_on(previous_response_id="a")) == "aaaa"
    assert rig.b.received == []
    for name in "abba":  # as another replica's responses are, these are unknown here
        assert await rig.where(**going_on(previous_response_id=f"{name}-unseen")) == name
    assert rig.states("is_cooling") == [False, False]


async def test_load_and_cool_downs_outlast_a_reload(rig):
    await rig.load(concurrency=1)
    rig.a.reply, held = refuse(401, headers={"retry-after": "99"}), rig.hold(rig.b)
    calls = [rig.start() for _ in range(4)]
    await until(lambda: rig.states("is_cooling") == [True, False] and sum(rig.states("waiting")) == 3)
    await rig.load(concurrency=2)
    await until(lambda: sum(rig.states("waiting")) == 2)
    assert (rig.states("running"), rig.states("is_cooling")) == ([0, 2], [True, False])
    held.set()
    await asyncio.gather(*calls)
    await rig.load(a={"api_key": "a-mended-key"})
    assert rig.states("is_cooling") == [False, False]
    await rig.load(deployments=[], base_url=rig.a.url)
    assert rig.states("running") == []


def test_through_the_proxy_a_stream_and_a_count_move_on_and_no_key_is_told(servers, tmp_path, closed_url):
    a, b = servers
    keys = [f"secret-of-{name}" for name in ("first", "second")]
    both = [
        {"base_url": f"{server.url}?tenant=hush", "api_key": key} for server, key in zip(servers, keys, strict=True)
    ]
    models = {"m": {"deployments": [{"base_url": closed_url}, *both], "api": ["chat", "messages"]}}
    with Proxy(tmp_path, {"models": models}) as proxy:
        a.reply, b.reply = refuse(401, f"bad {keys[0]}"), Raw({"input_tokens": 42})
        assert proxy.http.post("/messages/count_tokens", json={"model": "m", "messages": CHAT}).json() == {
            "input_tokens": 42
        }
        b.reply = Say("from the last")
        streamed = proxy.post("m", CHAT, stream=True)
        assert "from the" in streamed.text
        b.reply = refuse(429, f"slow down, {keys[1]}")
        refused = proxy.post("m", CHAT)
        assert refused.status_code == 429
    stories = [proxy.story(answer.headers["x-passgate-id"]) for answer in (streamed, refused)]
    assert all(str(story).count(repr(b.origin.removeprefix("http://"))) == 1 for story in stories)
    assert not [secret for secret in (*keys, "hush") if secret in f"{stories} {refused.text} {proxy.output}"]
