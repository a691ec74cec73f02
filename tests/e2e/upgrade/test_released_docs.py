"""The configs and plugins that the released version's docs show still load."""

import ast
import re
import runpy
import sys

import pytest
from ruamel.yaml import YAML

import passgate
from passgate import config

MODELS = {name: {"base_url": "http://127.0.0.1:8080/v1"} for name in ("local", "big")}


def blocks(release, language):
    pages = "\n".join(page.read_text() for page in [release / "README.md", *sorted(release.glob("docs/*.md"))])
    return re.findall(rf"^```{language}\n(.*?)^```", pages, re.DOTALL | re.MULTILINE)


def load(folder, settings):
    YAML().dump({"models": MODELS, **settings}, folder / "passgate.yaml")
    return config.load(folder / "passgate.yaml")


@pytest.fixture
def folder(release, tmp_path, monkeypatch):
    """It holds the docs' two plugins, which can be imported."""
    sources = [code for code in blocks(release, "python") if "@hookimpl" in code]
    for name, code in zip(("tinker", "warming"), sources, strict=True):
        (tmp_path / f"{name}.py").write_text(code)
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setenv("ANTHROPIC_API_KEY", "x")
    yield tmp_path
    for name in ("tinker", "warming"):
        sys.modules.pop(name, None)


def test_every_config_loads(release, folder):
    texts = [*blocks(release, "yaml"), (release / "passgate/cli/starter.yaml").read_text()]
    assert len(texts) == 18
    for text in texts:
        settings = YAML(typ="safe").load(text)
        loaded = load(folder, settings)
        assert {*loaded.routes, *loaded.splits} >= set(settings.get("routes", ())), text


def test_the_plugins_load_and_pass_their_own_tests(release, folder):
    registry = load(folder, {"plugins": ["tinker.py", "warming.py"]}).registry
    assert "tinker" in registry.agents and "warming" in registry.policies
    tests = []
    for code in (code for code in blocks(release, "python") if "def test_" in code):
        (file := folder / "example.py").write_text(code)
        tests += [value for name, value in runpy.run_path(file).items() if name.startswith("test_")]
    assert len(tests) == 2
    for test in tests:
        test()


def test_a_plugin_that_is_installed_as_a_package_loads(folder):
    (info := folder / "passgate_warming-1.0.dist-info").mkdir()
    (info / "METADATA").write_text("Name: passgate-warming\nVersion: 1.0\n")
    (info / "entry_points.txt").write_text("[passgate]\nwarming = warming\n")
    assert "coder" in load(folder, {"routes": {"coder": {"policy": "warming", "model": "local"}}}).routes


def test_every_name_that_plugins_import_is_still_there(release):
    source = (release / "passgate/__init__.py").read_text()
    names = ast.literal_eval(re.search(r"__all__ = (\[.*?\])", source, re.DOTALL)[1])
    assert "hookimpl" in names
    assert [name for name in names if not hasattr(passgate, name)] == []
