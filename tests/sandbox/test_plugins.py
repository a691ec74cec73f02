"""A plugin's sandbox: its own keys in the config, and the pool around its back end."""

import ast
import json
from pathlib import Path

import pytest
from jsonschema import Draft7Validator

from passgate import Candidate, SandboxSettings, config
from passgate.config import json_schema
from tests.support.sandboxes import make_sandbox

EXAMPLE = Path(__file__).with_name("example_plugin.py")
OWN_KEYS = {"kind": "namespaces", "visible": ["/usr", "/lib", "/lib64"]}
WITH_NO_KEYS = """
from functools import partial
from typing import TYPE_CHECKING
from passgate import hookimpl
if TYPE_CHECKING:
    from somewhere import Settings

class Client: ...

class Mine:
    def __init__(self, settings: "Settings", client: Client | None = None):
        self.settings = settings

@hookimpl
def passgate_sandboxes():
    return {"lambda": lambda settings: Mine(settings), "class": Mine, "partial": partial(Mine, client=Client())}
"""


@pytest.fixture
def load(tmp_path):
    def load(sandbox, plugin=EXAMPLE):
        text = f"models: {{m: {{}}}}\nplugins: [{plugin}]\nsandbox: {json.dumps(sandbox)}"
        (tmp_path / "passgate.yaml").write_text(text)
        return config.load(tmp_path / "passgate.yaml")

    return load


def test_the_example_imports_nothing_internal():
    nodes = list(ast.walk(ast.parse(EXAMPLE.read_text())))
    modules = {node.module for node in nodes if isinstance(node, ast.ImportFrom)}
    modules |= {name.name for node in nodes if isinstance(node, ast.Import) for name in node.names}
    assert {name for name in modules if name.startswith("passgate")} == {"passgate"}


@pytest.mark.anyio
@pytest.mark.slow
async def test_a_small_back_end_gets_its_own_settings_and_a_warm_box(load):
    await make_sandbox("bubblewrap").close()  # it needs the same program
    loaded = load(OWN_KEYS | {"hostname": "mine", "pool": 1})
    language = loaded.registry.languages["guess"]
    tests = language.read_tests("", [])
    sandbox = loaded.registry.sandboxes["namespaces"](loaded.sandbox)
    try:
        assert await sandbox.prepare(language.environment, print) == "namespaces named mine"
        checks = [await sandbox.run(language.job(Candidate(code=guess), tests)) for guess in ("mine", "box")]
    finally:
        await sandbox.close()
    assert [check.verdict for check in checks] == ["passed", "failed"]
    assert checks[0].results[0].actual == checks[1].results[0].actual


@pytest.mark.parametrize(
    ("sandbox", "problem"),
    [
        (OWN_KEYS | {"hostnme": "a"}, 'sandbox.hostnme: unknown key; did you mean "hostname"'),
        (OWN_KEYS | {"hostname": "a" * 11}, "sandbox.hostname: .*at most 10 characters"),
        (OWN_KEYS | {"pool": 0}, "sandbox.pool: should be greater"),
        ({"kind": "namespaces"}, "sandbox.visible: this key is required"),
        ({"hostname": "a"}, "sandbox.hostname: unknown key"),
    ],
)
def test_its_keys_are_checked_by_the_loader_and_the_schema(load, sandbox, problem):
    with pytest.raises(config.ConfigError, match=f"passgate.yaml:3: {problem}"):
        load(sandbox)
    validator = Draft7Validator(json_schema.schema(load(OWN_KEYS).registry))
    documents = [{"models": {"m": {}}, "sandbox": each} for each in (OWN_KEYS, sandbox)]
    assert list(map(validator.is_valid, documents)) == [True, False]


def test_settings_keep_their_options_in_a_copy_and_can_key_a_sandbox_across_reloads(load):
    first, same, other = (load(OWN_KEYS | {"hostname": name}).sandbox for name in "aab")
    assert len({first, same, other}) == 2
    assert first.model_copy(update={"timeout": 1}).options == {"visible": OWN_KEYS["visible"], "hostname": "a"}
    assert len({load({}).registry.sandboxes["auto"] for _ in range(2)}) == 1


@pytest.mark.parametrize("kind", ["lambda", "class", "partial"])
def test_any_callable_of_the_settings_alone_is_a_factory(load, tmp_path, kind):
    (tmp_path / "mine.py").write_text(WITH_NO_KEYS)
    loaded = load({"kind": kind, "timeout": 3}, "mine.py")
    settings = loaded.registry.sandboxes[kind](loaded.sandbox).settings
    assert (type(settings), settings.timeout) == (SandboxSettings, 3)
