"""`passgate init --from-litellm`."""

import json
from pathlib import Path

import pytest
from jsonschema import Draft7Validator
from ruamel.yaml import YAML

from passgate import config
from passgate.config.litellm import convert
from tests.support.proxy import CHAT, Proxy, run, steps
from tests.support.upstream import Raw, Upstream, refuse

SAMPLE = Path(__file__).with_name("litellm.yaml")
SECRET = "sk-never-printed-123"


def converted(folder, text):
    (folder / "litellm.yaml").write_text(text)
    made = convert(folder / "litellm.yaml")
    return YAML(typ="safe").load(made.text), "\n".join(made.notes)


def entry(name, **params):
    return {"model_name": name, "litellm_params": {"model": f"anthropic/{name}", **params}}


@pytest.mark.slow
def test_a_teams_config(tmp_path, monkeypatch):
    done = run("init", "--from-litellm", SAMPLE, cwd=tmp_path)
    assert done.returncode == 0, done.stderr
    made = YAML(typ="safe").load(file := tmp_path / "passgate.yaml")
    assert made["models"]["gpt"] == {
        "provider": "litellm",
        "api_key": "${AZURE_API_KEY}",
        "price": {"input": 2.5, "output": 10, "cached": 1.25},
        "timeout": 600,
        "params": {"api_version": "2024-10-21"},
        "deployments": [
            {"model": "azure/gpt-eu", "base_url": "https://eu.example.invalid", "weight": 300},
            {"model": "azure/gpt-us", "base_url": "https://us.example.invalid", "weight": 100},
        ],
    }
    assert made["models"]["claude"]["params"] == {
        "aws_region_name": "eu-west-1",
        "aws_secret_access_key": "${AWS_SECRET}",
        "ssl_verify": False,
    }
    assert made["models"]["coder"] == {
        "base_url": "http://127.0.0.1:8000/v1",
        "model": "Qwen/Qwen3-32B",
        "api_key": "sk-written-in-the-file",
        "params": {"temperature": 0.2, "chat_template_kwargs": {"enable_thinking": False}},
        "price": {"input": 0.1, "output": 0.3},
        "context": 32768,
        "timeout": 45,
        "concurrency": 8,
    }
    ladders = {name: [step["model"] for step in route["steps"]] for name, route in made["routes"].items()}
    assert ladders == {"gpt": ["gpt", "claude"], "qwen": ["qwen", "gpt", "claude"], "coder": ["qwen", "gpt", "claude"]}
    lost = "rpm stream_timeout access_groups openai/* gone routing_strategy success_callback master_key temperature"
    assert [word for word in [*lost.split(), "Set AWS_SECRET, AZURE_API_KEY"] if word not in done.stdout] == []
    assert "sk-" not in done.stdout + done.stderr
    assert file.stat().st_mode & 0o077 == 0
    Draft7Validator(json.loads((tmp_path / "passgate.schema.json").read_text())).validate(made)
    monkeypatch.setenv("AZURE_API_KEY", "a")
    monkeypatch.setenv("AWS_SECRET", "b")
    assert config.load(file).names == ["gpt", "qwen", "coder", "claude"]

    file.write_text("mine")
    assert (run("init", "--from-litellm", SAMPLE, cwd=tmp_path).returncode, file.read_text()) == (2, "mine")


@pytest.mark.slow
def test_what_it_writes_serves(tmp_path, closed_url):
    with Upstream() as upstream:
        azure = {"api_base": upstream.origin, "api_key": "os.environ/AZURE", "api_version": "2024-10-21"}
        models = [
            entry("own", model="openai/small", api_base=closed_url),
            entry("own", model="hosted_vllm/small", api_base="os.environ/SERVER", api_key="os.environ/OWN"),
            entry("cloud", model="azure/chat", **azure),
            entry("vectors", model="azure/vectors", **azure),
        ]
        source = {"model_list": models, "litellm_settings": {"default_fallbacks": ["cloud"]}}
        (tmp_path / "litellm.json").write_text(json.dumps(source))
        assert run("init", "--from-litellm", "litellm.json", cwd=tmp_path).returncode == 0
        with Proxy(tmp_path, env={"AZURE": "the-azure-key", "OWN": "our-own-key", "SERVER": upstream.url}) as proxy:
            usage = {"prompt_tokens": 1, "total_tokens": 1}
            vector = {"object": "embedding", "index": 0, "embedding": [0.5]}
            upstream.script(refuse(503), "hello", Raw({"object": "list", "data": [vector], "usage": usage}))
            text, told = proxy.ask("own", CHAT)
            assert (text, steps(told)[-1]) == ("hello", ("cloud", "escalate", "unverified"))
            assert proxy.http.post("/embeddings", json={"model": "vectors", "input": "a"}).status_code == 200
        own, cloud, vectors = upstream.received
    assert (own.body["model"], own.headers["authorization"]) == ("small", "Bearer our-own-key")
    assert cloud.path == "/openai/deployments/chat/chat/completions?api-version=2024-10-21"
    assert vectors.path == "/openai/deployments/vectors/embeddings?api-version=2024-10-21"


def test_includes_are_appended_and_read_once(tmp_path):
    (tmp_path / "more").mkdir()
    (tmp_path / "more/b.yaml").write_text(json.dumps({"include": ["c.yaml"], "model_list": [entry("b")]}))
    (tmp_path / "more/c.yaml").write_text(json.dumps({"include": ["../litellm.yaml"], "model_list": [entry("c")]}))
    made, notes = converted(tmp_path, json.dumps({"include": ["more/b.yaml"], "model_list": [entry("a")]}))
    assert (made, notes) == ({"models": {name: {"model": f"anthropic/{name}"} for name in "abc"}}, "")


def test_words_are_read_as_litellm_reads_them(tmp_path):
    text = "---\nmodel_list: [{model_name: a, litellm_params: {model: a, n: 2, ssl_verify: no, user: 'no'}}]"
    assert converted(tmp_path, text)[0]["models"]["a"]["params"] == {"n": 2, "ssl_verify": False, "user": "no"}


def test_what_cannot_differ_between_deployments_is_named(tmp_path):
    models = [entry("a", max_tokens=5, weight=2), entry("a", max_tokens=6, input_cost_per_token=1e-6)]
    made, notes = converted(tmp_path, json.dumps({"model_list": models}))
    assert made["models"] == {"a": {"model": "anthropic/a", "deployments": [{}, {}]}}
    assert [word for word in ("max_tokens, which cannot", "equal shares", "its price") if word not in notes] == []


def test_a_server_that_needs_headers_stays_with_litellm(tmp_path):
    own = entry("a", model="openai/a", api_base="http://a/v1", extra_headers={"x-team": "b"})
    made, notes = converted(tmp_path, json.dumps({"model_list": [own]}))
    assert (made["models"]["a"]["provider"], "extra_headers" in notes) == ("litellm", True)


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("", "such as `model_list:`"),
        ("models: {}", "no model_list"),
        ("model_list: {a: b}", "model_list: should be a list"),
        (f"model_list: [{SECRET}]", "model_list[0]: should hold keys"),
        ("model_list: [{litellm_params: {model: a}}]", "model_name is required"),
        ("model_list: [{model_name: a}]", "litellm_params.model is required"),
        ("model_list: [{model_name: a, litellm_params: {model: a, timeout: soon}}]", "timeout: should be a valid"),
        (f"model_list: [{{model_name: a, litellm_params: {{model: a, api_base: 'http://u:{SECRET}'}}}}]", "api_base"),
        (f"model_list: [{{model_name: a, litellm_params: {{model: a, api_key: [{SECRET}]}}}}]", "api_key"),
        (f"model_list: [{{model_name: a, litellm_params: {{model: a, api_key: *{SECRET}}}}}]", "undefined alias"),
        ("model_list: [{model_name: a, litellm_params: {model: a, api_key: '${KEY}'}}]", "os.environ/NAME"),
        ("model_list: [{model_name: a, litellm_params: {model: a, stop: !!binary aGk=}}]", "not a valid JSON"),
        ("include: [absent.yaml]", "absent.yaml: no such file"),
        ("include: other.yaml", "include: should be a list"),
        ("model_list: &loop [*loop]", "nested more than"),
    ],
)
def test_a_bad_file_gets_its_cause_and_no_secret(text, cause, tmp_path):
    with pytest.raises(config.ConfigError) as raised:
        converted(tmp_path, text)
    assert cause in str(raised.value)
    assert SECRET not in str(raised.value)
