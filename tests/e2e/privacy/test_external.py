"""A route or a key that forbids external models, against two scripted servers."""

import pytest

from tests.e2e.privacy.traces import on_disk
from tests.support.proxy import ASK, RIGHT, WRONG, Proxy, run
from tests.support.sandboxes import require_engine
from tests.support.upstream import Raw, Say, Upstream, refuse
from tests.verify.task import shop

pytestmark = pytest.mark.slow

PATHS = ("chat/completions", "responses", "messages", "completions", "embeddings", "messages/count_tokens")


@pytest.fixture(scope="module")
def inside():
    with Upstream() as server:
        yield server


@pytest.fixture(scope="module")
def outside():
    with Upstream(lambda body: Say(RIGHT) if body.get("messages") else Raw({"data": [], "choices": []})) as server:
        yield server


@pytest.fixture(scope="module")
def proxy(inside, outside, closed_url, tmp_path_factory):
    require_engine()
    folder = tmp_path_factory.mktemp("external")
    shop.stock(folder / "shop")

    def ladder(*models, **keys):
        return {"policy": "ladder", "steps": [{"model": model} for model in models], **keys}

    own = {"base_url": inside.url, "local": True}
    models = {
        "own": own,
        "tiny": own | {"context": 2},
        "down": own | {"base_url": closed_url},
        "far": {"base_url": outside.url, "api": ["chat", "messages"]},
        "mixed": {"deployments": [own | {"base_url": closed_url}, {"base_url": outside.url}]},
    }
    routes = {
        "ladder": ladder("own", "far"),
        "from-tiny": ladder("tiny", "far"),
        "from-down": ladder("down", "far"),
        "from-mixed": ladder("mixed", "down"),
        "far-first": ladder("far", "down"),
        "watching": ladder("far", "down", mode="observe"),
        "repo": ladder("own", "far", workspace={"root": "shop", "test": shop.TEST}),
    }
    routes |= {f"closed-{name}": route | {"external": False} for name, route in routes.items()}
    routes |= {f"{p}split": {"split": {f"{p}far-first": 1, f"{p}watching": 1}} for p in ("", "closed-")}
    made = [run("keys", "create", name, *flags, cwd=folder) for name, *flags in (["any"], ["closed", "--no-external"])]
    with Proxy(folder, {"models": models, "routes": routes}) as running:
        running.secrets = [done.stdout.strip() for done in made]
        yield running


def use(proxy, secret):
    proxy.client.api_key, proxy.http.headers["authorization"] = secret, f"Bearer {secret}"


@pytest.fixture(params=["route", "key"])
def prefix(request, proxy, outside):
    """Of the names to ask for. Afterwards, the external server must have had nothing."""
    use(proxy, proxy.secrets[request.param == "key"])
    outside.received.clear()
    yield "closed-" if request.param == "route" else ""
    assert outside.received == []


def post(proxy, path, model):
    fields = {"completions": {"prompt": "a"}, "embeddings": {"input": "a"}, "responses": {"input": "a"}}
    return proxy.http.post(f"/{path}", json={"model": model, **fields.get(path, {"messages": ASK, "max_tokens": 9})})


@pytest.mark.parametrize("path", PATHS)
@pytest.mark.parametrize("name", ["far-first", "watching", "split"])
def test_where_nothing_forbids_it_the_external_model_is_called(proxy, outside, path, name):
    use(proxy, proxy.secrets[0])
    outside.received.clear()
    post(proxy, path, name)
    assert outside.received


@pytest.mark.parametrize("path", PATHS)
@pytest.mark.parametrize("name", ["far-first", "watching", "split"])
def test_no_path_leads_out(proxy, prefix, path, name):
    response = post(proxy, path, prefix + name)
    if "count" in path:
        assert response.headers["x-passgate-estimated"] == "true"
    else:
        is_gated = name != "watching" and path in PATHS[:3]  # its local step is tried, and is down
        assert response.status_code in ((403, 502) if is_gated else (403,))


@pytest.mark.parametrize(
    ("name", "answer", "status"),
    [
        ("ladder", Say(WRONG), 200),
        ("ladder", refuse(503), 502),
        ("ladder", refuse(400, "the context length is exceeded"), 400),
        ("from-tiny", None, 400),
        ("from-down", None, 502),
        ("from-mixed", None, 502),
    ],
)
def test_no_failure_leads_out(proxy, inside, prefix, name, answer, status):
    inside.script(answer)
    assert proxy.post(prefix + name).status_code == status


def test_an_agent_that_is_stuck_is_not_handed_out(proxy, inside, prefix):
    root = shop.stock(proxy.folder / "shop")
    inside.script(shop.writes(shop.STILL_WRONG), *["Done."] * 3)
    assert shop.ScriptedAgent(proxy, prefix + "repo", root).do()[1]["verdict"] == "failed"


def test_a_key_cannot_name_an_external_model(proxy):
    use(proxy, proxy.secrets[1])
    refused = proxy.post("far")
    assert refused.json()["error"]["code"] == "external_model_forbidden"
    assert proxy.story(refused.headers["x-passgate-id"])[0]["reason_code"] == "forbidden"


def test_with_a_key_no_text_is_stored_by_default(proxy, inside):
    use(proxy, proxy.secrets[0])
    inside.script(WRONG)
    request, attempts = proxy.story(proxy.ask("ladder")[1]["id"])
    assert (request["verdict"], request["prompt"], [row["code"] for row in attempts]) == ("passed", None, [None, None])
    assert "add(" not in on_disk(proxy.folder) + "".join(proxy.output)
