import json

import pytest

from passgate import config

URL = "http://127.0.0.1:1/v1"
PRICE = {"input": 1, "output": 1}


@pytest.fixture
def load(tmp_path):
    def load(*deployments, route=(), sandbox=(), **model):
        file = {
            "models": {"m": {"base_url": URL, "deployments": deployments, **model}},
            "routes": {"r": {"policy": "single", "model": "m", **dict(route)}},
            "sandbox": dict(sandbox),
        }
        (tmp_path / "passgate.yaml").write_text(json.dumps(file))
        return config.load(tmp_path / "passgate.yaml")

    return load


def test_a_model_is_local_only_if_every_deployment_is(load):
    assert load({}, {}, local=True).models["m"].local
    assert load({"local": True}, {"local": True}).models["m"].local
    assert not load({}, {"local": False}, local=True).models["m"].local
    assert not load({"local": True}, {}).models["m"].local


def test_names_differ_and_hold_no_path_or_query(load):
    model = load({}, {"base_url": f"{URL}/secret?key=secret"}, {"base_url": None, "model": "openai/gpt-4o"}).models["m"]
    assert [each.deployment for each in model.deployed] == ["127.0.0.1:1", "127.0.0.1:1#2", "openai/gpt-4o"]


def test_the_policy_version_follows_what_is_asked_and_not_where(load):
    versions = [load(*each).routes["r"].version for each in ([], [{}, {"weight": 2}], [{}, {"model": "other"}])]
    assert versions[0] == versions[1] != versions[2]


@pytest.mark.parametrize(
    ("deployments", "keys", "problem"),
    [
        ([{}, {"meter": "gpu"}], {}, r"deployments\[1\].meter: there is no"),
        ([{"provider": "openai", "base_url": None}], {}, r"deployments\[0\].base_url: this key is required"),
        ([{"wieght": 1}], {}, 'did you mean "weight"'),
        ([{"weight": 0}], {}, r"deployments\[0\].weight"),
        ([{"concurrency": 0}], {}, r"deployments\[0\].concurrency"),
        ([{"name": "a"}, {"name": "a"}], {}, 'two deployments are named "a"'),
        ([{"params": {"max_tokens": 9}}], {}, "max_tokens cannot differ"),
        ([{"base_url": None}], {"api": "messages"}, "litellm chooses its own"),
        ([{"price": PRICE}, {}], {"route": {"limits": {"usd": 1}}}, "has no price"),
        ([{"local": True}, {}], {"route": {"external": False}}, "local: true"),
        ([], {"sandbox": {"hosts": ["build-1:2375"]}}, r"hosts\[0\]: should be an address"),
        ([], {"sandbox": {"hosts": ["ssh://me:pw@build-1"]}}, "should not hold a password"),
        ([], {"sandbox": {"hosts": ["unix:///a", "unix:///a"]}}, "twice"),
        ([], {"sandbox": {"hosts": ["unix:///a"], "kind": "bubblewrap"}}, "are Docker engines"),
    ],
)
def test_a_mistake_is_named(load, deployments, keys, problem):
    with pytest.raises(config.ConfigError, match=problem):
        load(*deployments, **keys)
