import pytest

from tests.support.proxy import Proxy
from tests.support.sandboxes import require_engine
from tests.support.upstream import Upstream
from tests.upstream.wire.clients import APIS

PRICE = {"input": 1, "output": 2, "cached": 0.1, "cache_write": 1.5, "reasoning": 4}


@pytest.fixture(scope="package")
def upstream():
    with Upstream() as server:
        yield server


@pytest.fixture(scope="package")
def proxy(upstream, tmp_path_factory):
    """A model for each API and one through litellm, each with routes named after it."""
    require_engine()
    access = {"base_url": upstream.url, "api_key": "the-models-key", "price": PRICE}
    models = {api: access | {"api": api} for api in APIS}
    through = {"model": "anthropic/claude-sonnet-4-5", "provider": "litellm", "base_url": upstream.origin}
    models["litellm"] = access | through
    routes = {}
    for name in list(models):
        routes[f"repair-{name}"] = {"policy": "repair", "model": name, "attempts": 2}
        routes[f"limited-{name}"] = {"policy": "single", "model": name, "limits": {"tokens": 1800}}
        routes |= {
            f"{api}-then-{name}": {"policy": "ladder", "steps": [{"model": api}, {"model": name}]}
            for api in APIS
            if api != name
        }
    for api in APIS:
        models[f"tuned-{api}"] = models[api] | {
            "params": {"reasoning_effort": "low", "max_tokens": 5000, "top_p": None}
        }
    models["all"] = access | {"api": list(APIS)}
    models["old"] = models["messages"] | {"params": {"reasoning_effort": "low"}}
    models["narrow"] = access | {"context": 100}
    routes["strict"] = {"policy": "single", "model": "chat", "on_failure": "error"}
    with Proxy(tmp_path_factory.mktemp("apis"), {"models": models, "routes": routes}) as running:
        yield running
