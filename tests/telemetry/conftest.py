"""One real proxy and Docker sandbox, with a scripted model, a simulated GPU and an OTLP receiver."""

import pytest

from tests.support.gpu import SLOT, make_card
from tests.support.sandboxes import require_engine
from tests.support.upstream import Upstream
from tests.telemetry.instruments import Collector, Watched
from tests.verify.task import shop

NOISY = """
import logging, sys, threading, warnings
from passgate import Attempt, hookimpl
from passgate.proxy.gated_response import GatedResponse

def own_headers(self, sound=GatedResponse.own_headers):
    # The engine survives a plugin's faults, so one for uvicorn to report has to be planted.
    if self.result.request.task_id == "break the reply":
        raise RuntimeError("CANARY")
    return sound(self)

GatedResponse.own_headers = own_headers

def noisy(task, *, model: str):
    print("printed\\nin two lines")
    print("complained", file=sys.stderr)
    warnings.warn("warned")
    logging.getLogger("library").error("logged")
    thread = threading.Thread(target=lambda: 1 / 0)
    thread.start()
    thread.join()
    yield Attempt(model, task.messages)
    raise RuntimeError(task.messages[0]["content"])

def extractor(text, role):
    if "break the reading" in text:
        logging.getLogger("library").error("reading")
        raise RuntimeError(text)

@hookimpl
def passgate_policies():
    return {"noisy": noisy}

@hookimpl
def passgate_extractors():
    return {"brittle": extractor}
"""


@pytest.fixture(scope="package")
def upstream():
    with Upstream() as server:
        yield server


@pytest.fixture(scope="package")
def collector():
    with Collector() as server:
        yield server


@pytest.fixture(scope="package")
def proxy(upstream, collector, tmp_path_factory):
    require_engine()
    folder = tmp_path_factory.mktemp("watching")
    shop.stock(folder / "shop")
    make_card(folder / "sys")
    (folder / "noisy.py").write_text(NOISY)
    served = {"base_url": upstream.url}
    models = {
        "small": served | {"model": "small-7b", "price": {"input": 1, "output": 2}, "api_key": "the-providers-key"},
        "large": served | {"price": {"input": 10, "output": 30}},
        "unpriced": served,
        "short": served | {"context": 2},
        "metered": served | {"meter": "gpu"},
        "narrow": served | {"concurrency": 1},
    }
    single = {"policy": "single", "model": "small"}
    routes = {
        "ladder": {"policy": "ladder", "steps": [{"model": "small", "attempts": 2}, {"model": "large"}]},
        "single": single,
        "observed": single | {"mode": "observe"},
        "repo": single | {"policy": "repair", "attempts": 3, "workspace": {"root": "shop", "test": shop.TEST}},
        "noisy": single | {"policy": "noisy"},
    }
    meters = {"gpu": {"kind": "amdgpu", "pci": SLOT, "sysfs": str(folder / "sys"), "idle_watts": 1}}
    env = {
        "OTEL_EXPORTER_OTLP_ENDPOINT": collector.url,
        "OTEL_EXPORTER_OTLP_HEADERS": "x-tenant=blue",
        "OTEL_RESOURCE_ATTRIBUTES": "deployment.environment.name=test",
        "OTEL_BSP_SCHEDULE_DELAY": "20",
    }
    config = {"plugins": ["noisy.py"], "models": models, "routes": routes, "meters": meters}
    with Watched(folder, config, env=env) as running:
        yield running
