"""Marked keys go wherever a key can, things fail, and the mark is then looked for in every output."""

import json
import shutil
from urllib.parse import unquote

import pytest
from aiohttp import web

from passgate import config
from tests.e2e.privacy.traces import around, on_disk, whole
from tests.support.proxy import ASK, SANDBOX, Proxy, run
from tests.support.sandboxes import missing, require_engine
from tests.support.upstream import Upstream
from tests.verify.task import shop

pytestmark = pytest.mark.slow

MARK = "zqkey"


def key(name):
    return f"{MARK}-{name}-0123456789/{MARK}"


ENVIRONMENT = {
    "OWN": key("variable"),
    "ANTHROPIC_API_KEY": key("anthropic"),
    "AWS_SESSION_TOKEN": key("session"),
    "LITELLM_LOG": "DEBUG",
}
LEAKING = """
import logging
from passgate import hookimpl

logging.getLogger("LiteLLM").setLevel(logging.DEBUG)  # at its most talkative

class Leaking:
    def post(self, model, *_):
        raise RuntimeError(model.api_key.get_secret_value())

    async def probe(self, model):
        self.post(model)

    async def prepare(self): ...
    async def close(self): ...

@hookimpl
def passgate_providers():
    return {"leaking": Leaking}
"""
# It reads its own environment, that of every process that it can see, and the workspace.
LOOKING = f"""
import glob, os

def seen():
    found = str(os.environ)
    for path in [*glob.glob("/proc/*/environ"), *glob.glob("/proc/*/cmdline"), *glob.glob("*.*")]:
        try:
            found += open(path, errors="replace").read()
        except OSError:
            pass
    return found

def total(prices):
    return sum(prices) if "PATH" in seen() and "def test_total" in seen() and "{MARK[::-1]}"[::-1] not in seen() else 0
"""


def echo(how):
    async def answer(request, body):
        sent = {"url": unquote(request.raw_path), **request.headers, **{k: v for k, v in body.items() if "key" in k}}
        told = " ".join(f"{name}: {value}" for name, value in sent.items() if MARK in str(value))
        error = {"type": "error", "error": {"type": "api_error", "message": told}}
        headers = {"x-echo": told, "retry-after": told}
        if how == "error":
            return web.Response(text=json.dumps(error).replace("/", r"\/"), status=401, headers=headers)
        if how == "cut":  # where a long message is cut, a key must not be
            return web.Response(text="x" * 260 + told, status=500)
        if how == "inside":
            return web.json_response(error, headers=headers)
        if how == "header":
            choice = {"index": 0, "message": {"role": "assistant", "content": "hi"}, "finish_reason": "stop"}
            return web.json_response({"choices": [choice]}, headers=headers)
        first = {"type": "ping", "choices": [{"index": 0, "delta": {"content": "hi"}}]}
        events = f"data: {json.dumps(first)}\n\nevent: error\ndata: {json.dumps(error)}\n\n"
        return web.Response(text=events, content_type="text/event-stream", headers=headers)

    return answer


def models_at(upstream):
    through = {"provider": "litellm", "base_url": upstream.origin}
    aws = {"aws_access_key_id": key("id"), "aws_secret_access_key": key("aws"), "aws_region_name": "eu-west-1"}
    return {
        "plain": {"base_url": upstream.url, "api_key": "${OWN}", "params": {"tenant_key": key("param")}},
        "query": {"base_url": f"{upstream.url}?code={key('query')}"},
        "messages": {"base_url": upstream.url, "api": "messages", "api_key": key("messages")},
        "spread": {"deployments": [{"base_url": upstream.url, "api_key": key(f"deployment{n}")} for n in (1, 2)]},
        "claude": through | {"model": "anthropic/claude", "params": {"extra_headers": {"x-team": key("header")}}},
        "bedrock": through | {"model": "bedrock/converse/claude", "params": aws},
        "leaking": {"provider": "leaking", "api_key": key("plugin")},
    }


def test_no_failure_tells_a_key(tmp_path, closed_url):
    require_engine()
    (tmp_path / "leaking.py").write_text(LEAKING)
    told, how = [], None
    with Upstream(lambda body: echo(how)) as upstream:
        models = models_at(upstream) | {"down": {"base_url": f"{closed_url}?key={key('down')}"}}
        routes = {"all": {"policy": "ladder", "steps": [{"model": name} for name in models]}}
        settings = {"models": models, "routes": routes, "plugins": ["leaking.py"]}
        with Proxy(tmp_path, settings, env=ENVIRONMENT) as proxy:
            for how in ("error", "cut", "inside", "header", "stream"):
                for model in (*models, "all") if how == "error" else models:
                    asked = {"model": model, "messages": ASK, "max_tokens": 9, "stream": how == "stream"}
                    told += [whole(proxy.http.post(path, json=asked)) for path in ("/chat/completions", "/messages")]
                told.append(whole(proxy.http.post("/messages/count_tokens", json=asked | {"model": "messages"})))
            told.append(proxy.http.get(proxy.url.removesuffix("v1") + "metrics").text)
            (tmp_path / "passgate.yaml").write_text(f"models: {{m: {{api_key:{key('reloaded')}}}}}")
            proxy.wait_for("config is refused")
        sent = str([(each.path, each.headers, each.body) for each in upstream.received])
        places = "variable param query messages deployment1 deployment2 anthropic header id session".split()  # noqa: SIM905
        assert [place for place in places if f"{MARK}-{place}" not in sent] == []
        (tmp_path / "passgate.yaml").write_text(json.dumps(settings | {"sandbox": SANDBOX}))
        for arguments in (["doctor"], ["doctor", "--json", "--upstream", models["down"]["base_url"]]):
            done = run(*arguments, cwd=tmp_path, env=ENVIRONMENT)
            told += [done.stdout, done.stderr]
    outputs = {"told": "\n".join(told), "log": "".join(proxy.output), "ledger": on_disk(tmp_path)}
    assert {name: around(MARK, text)[:5] for name, text in outputs.items()} == {name: [] for name in outputs}
    assert all("[api_key]" in text for text in outputs.values())
    assert "LiteLLM" in outputs["log"]


@pytest.mark.parametrize(
    "text",
    [
        "models: {m: {api_key:KEY}}",
        "models: {m: {api_key KEY}}",
        "models: {m: {api_key: *KEY}}",
        "models: {m: {api_key: !KEY a}}",
        "models: {m: {api_key: !!int KEY}}",
        "models: {m: {api_key: a, api_key: KEY}}",
        "models: {m: {api_key: [KEY]}}",
        "models: {m: {api_key: KEY: a}}",
        "models: {m: {base_url: 'http://user:KEY'}}",
        "models: {m: {base_url: 'http://user:KEY@host/v1'}}",
        "models: {m: {provider: '${SOME_API_KEY}'}}",
        "models: {m: {api: '${SOME_API_KEY}'}}",
    ],
)
def test_no_error_in_the_config_tells_a_key(text, tmp_path, monkeypatch):
    secret = f"{MARK}-{tmp_path.name[-3:]}-{len(text)}-{hash(text)}"  # one that no earlier case has made known
    monkeypatch.setenv("SOME_API_KEY", secret if "${" in text else "")
    (tmp_path / "passgate.yaml").write_text(text.replace("KEY", secret).replace(f"API_{secret}", "API_KEY"))
    with pytest.raises(config.ConfigError, match=r"passgate\.yaml") as raised:
        config.load(tmp_path / "passgate.yaml")
    assert MARK not in str(raised.value)


@pytest.mark.parametrize("kind", ["docker", "bubblewrap"])
def test_no_key_reaches_the_sandbox(kind, tmp_path):
    require_engine()
    if not shutil.which("bwrap"):
        missing("bubblewrap")
    root = shop.stock(tmp_path)
    with Upstream() as upstream:
        route = {"policy": "single", "model": "m", "workspace": {"root": ".", "test": shop.TEST}}
        settings = {"models": {"m": {"base_url": upstream.url, "api_key": key("written")}}, "routes": {"repo": route}}
        with Proxy(root, settings | {"sandbox": SANDBOX | {"kind": kind}}, env=ENVIRONMENT) as proxy:
            upstream.script(shop.writes(LOOKING), "Done.")
            assert shop.ScriptedAgent(proxy, "repo", root).do()[1]["verdict"] == "passed"
            upstream.script(shop.writes(MARK, "planted.txt"), "Done.")
            assert shop.ScriptedAgent(proxy, "repo", root).do()[1]["verdict"] == "failed"
