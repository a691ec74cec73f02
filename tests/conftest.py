import os
import signal
import socket
from pathlib import Path

import pytest
from hypothesis import settings

pytest_plugins = ["tests.support.relay", "tests.support.postgres"]

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=100, database=None)
settings.load_profile("seeded")

# Started as a background job, the tests would hand an ignored Ctrl-C down to the programs that they interrupt.
signal.signal(signal.SIGINT, signal.default_int_handler)

SLOWEST = (
    "test_conformance.py",
    "test_node.py",
    "test_python.py",
    "test_installs.py",
    "test_eval.py",
    "test_through_the_proxy.py",
    "test_route_sandbox.py",
    "test_real_agents.py",
    "test_judging.py",
    "test_cheats.py",
)
SLOW = tuple(
    line for line in Path(__file__).with_name("slow.txt").read_text().splitlines() if line.startswith("tests/")
)


def pytest_collection_modifyitems(items):
    """Run in parallel, the longest files must not start last."""
    items.sort(key=lambda item: SLOWEST.index(item.path.name) if item.path.name in SLOWEST else len(SLOWEST))
    if not os.environ.get("PASSGATE_FULL"):
        for item in items:
            if item.nodeid.startswith(SLOW):
                item.add_marker(pytest.mark.skip(reason="listed in tests/slow.txt: set PASSGATE_FULL=1"))


@pytest.fixture(scope="session")
def anyio_backend():
    return "asyncio"


@pytest.fixture(scope="session")
def shared_data():
    """Other people's public data, kept beside the checkout and never in it."""
    folder = Path(__file__).parents[2] / "shared" / "data"
    if not folder.is_dir():
        pytest.skip("reads public data from ../shared/data, which is absent")
    return folder


@pytest.fixture(scope="session")
def closed_url():
    with socket.socket() as closed:  # bound, so that nobody else takes it, and not listening
        closed.bind(("127.0.0.1", 0))
        yield f"http://127.0.0.1:{closed.getsockname()[1]}/v1"
