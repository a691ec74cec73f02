import re
import subprocess
import sys

import pytest

from tests.support.paths import ROOT
from tests.support.proxy import ALSO_WRONG, RIGHT, WRONG, Proxy, steps

pytestmark = pytest.mark.slow

GUIDE = (ROOT / "docs/guides/write-a-plugin.md").read_text()
EXAMPLE_POLICY, EXAMPLE_TEST = re.findall(r"```python\n(.*?)```", GUIDE, re.DOTALL)[:2]
EXAMPLE_PACKAGE = re.search(r"```toml\n(.*?)```", GUIDE, re.DOTALL)[1]

FAULTY = """
from passgate import Attempt, hookimpl

def faulty(task):
    yield Attempt("m", task.messages)
    raise KeyError("a bug")

@hookimpl
def passgate_policies():
    return {"faulty": faulty}
"""


def _config(upstream, **keys):
    routes = {"warm": {"policy": "warming", "model": "m", "temperatures": [0, 0.5, 1]}} | keys.pop("routes", {})
    return {"models": {"m": {"base_url": upstream.url}}, "routes": routes, **keys}


def _warms(proxy, upstream):
    upstream.script(WRONG, ALSO_WRONG, RIGHT)
    assert steps(proxy.ask("warm")[1])[-1] == ("m", "resample", "passed")
    assert [body["temperature"] for body in upstream.bodies] == [0, 0.5, 1]


def test_policies_in_single_files(upstream, tmp_path):
    (tmp_path / "warming.py").write_text(EXAMPLE_POLICY)
    (tmp_path / "faulty.py").write_text(FAULTY)
    config = _config(upstream, plugins=["warming.py", "faulty.py"], routes={"faulty": {"policy": "faulty"}})
    with Proxy(tmp_path, config) as proxy:
        _warms(proxy, upstream)
        upstream.script(WRONG)
        text, told = proxy.ask("faulty")
        assert (text, told["verdict"]) == (WRONG, "failed")
        assert "the policy broke: KeyError" in proxy.story(told["id"])[0]["stopped_because"]


def test_a_policy_in_a_separate_package(upstream, tmp_path):
    source, site = tmp_path / "source", tmp_path / "site"
    source.mkdir()
    (source / "warming.py").write_text(EXAMPLE_POLICY)
    (source / "pyproject.toml").write_text(EXAMPLE_PACKAGE)
    install = ["install", "--quiet", "--no-index", "--no-deps", "--no-build-isolation", "--target", site, source]
    subprocess.run([sys.executable, "-m", "pip", *install], check=True)
    with Proxy(tmp_path, _config(upstream), env={"PYTHONPATH": str(site)}) as proxy:
        _warms(proxy, upstream)


def test_the_guides_own_test_passes(tmp_path):
    (tmp_path / "warming.py").write_text(EXAMPLE_POLICY)
    (tmp_path / "test_warming.py").write_text(EXAMPLE_TEST)
    subprocess.run([sys.executable, "-m", "pytest", "-q"], cwd=tmp_path, check=True)
