"""The config changes while the proxy runs."""

import json
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.support.proxy import RIGHT, SANDBOX, WRONG, Proxy, steps, until
from tests.support.sandboxes import require_engine
from tests.support.upstream import Say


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
