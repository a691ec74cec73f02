"""The command, and what an image is built from."""

from pathlib import Path

import pytest

from passgate.checks import Unverifiable
from passgate.workspace import projects
from passgate.workspace.settings import WorkspaceSettings

TESTS = {"tests/test_a.py": ""}


@pytest.fixture
def describe(snapshot_of):
    def describe(files, **settings):
        suite = projects.Suite(settings=WorkspaceSettings(root=Path("/r"), **settings))
        return projects.describe(snapshot_of(files), suite)

    return describe


def sent(project):
    return {name: data.decode() for name, data in project.environment.workspace.files}


def test_the_command_is_the_routes_or_the_repositorys_or_detected(describe):
    own = TESTS | {".passgate.yaml": "test: make check"}
    assert describe(own, test="tox").command == "tox"
    assert describe(own).command == "make check"
    assert describe(TESTS).command == "python3 -m pytest -q"
    assert describe({"pom.xml": "<project/>"}).command == "mvn test"
    assert describe({"a.test.js": ""}).command == "node --test"
    assert "jest-junit" in describe({"package.json": '{"scripts": {"test": "jest"}}'}).command


@pytest.mark.parametrize(
    ("files", "said"),
    [
        ({"a.c": ""}, "no test command was found"),
        ({".passgate.yaml": "tset: x"}, "tset"),
        ({".passgate.yaml": "test: ["}, "not YAML"),
        ({".passgate.yaml": "[" * 5000}, "not YAML"),
        (TESTS | {".passgate.yaml": "dependencies: [ci.txt]"}, "has no ci.txt"),
        (TESTS | {"pyproject.toml": "["}, "pyproject.toml is not TOML"),
        ({"package.json": "{"}, "package.json is not JSON"),
        ({"pom.xml": "<"}, "pom.xml is not XML"),
    ],
)
def test_a_mistake_is_named(describe, files, said):
    with pytest.raises(Unverifiable, match=said):
        describe(files)


UV = """[project]
name = "shop"
dependencies = ["six>=1", "sibling"]
optional-dependencies = {gpu = ["torch"], yaml = ["pyyaml"], test = ["shop[yaml]"]}
[dependency-groups]
dev = [{include-group = "checks"}]
checks = ["hypothesis; python_version > '3'"]
[tool.uv.sources]
sibling = {workspace = true}
"""
UV_LOCK = """package = [
  {name = "shop", version = "1", source = {editable = "."}}, {name = "six", version = "1.16.0"},
  {name = "numpy", version = "1.26"}, {name = "numpy", version = "2.1"},
]"""
POETRY = """[tool.poetry.dependencies]
python = "^3.11"
a = "^1.2"
b = {version = "^0.2.3", extras = ["x"]}
c = "~1.2.3"
d = {path = "../d"}
[tool.poetry.group.dev.dependencies]
e = "*"
f = "1.0"
"""


@pytest.mark.parametrize(
    ("files", "wanted", "pinned"),
    [
        (
            {"requirements.txt": "-r base.txt\n-c pins.txt\na==1 # why", "base.txt": "b", "pins.txt": "b==2"},
            "a==1|b",
            "b==2",
        ),
        ({"requirements.txt": "a==1 \\\n  --hash=sha256:00", "requirements-dev.txt": "b"}, "a==1 --hash=sha256:00", ""),
        ({"pyproject.toml": UV, "uv.lock": UV_LOCK}, "hypothesis; python_version > '3'|pyyaml|six>=1", "six==1.16.0"),
        ({"pyproject.toml": POETRY}, "a>=1.2,<2|b[x]>=0.2.3,<0.3|c>=1.2.3,<1.3|e|f==1.0", ""),
        ({"setup.cfg": "[options]\ninstall_requires =\n  a\n  b>1"}, "a|b>1", ""),
        ({"setup.py": "setup(install_requires=['a'], extras_require={'test': ['b'], 'gpu': ['c']})"}, "a|b", ""),
        ({".passgate.yaml": "dependencies: [ci.txt]", "ci.txt": "a", "requirements.txt": "b"}, "a", ""),
    ],
)
def test_python_dependencies(describe, files, wanted, pinned):
    assert sent(describe(TESTS | files)) == {"requirements.txt": wanted.replace("|", "\n"), "constraints.txt": pinned}


def test_a_build_is_given_nothing_that_it_could_run(describe):
    lines = "-e .\n.\n./vendor\nx.tar.gz\ngit+https://a.invalid/x\nx @ https://a.invalid/x.zip\n--no-binary :all:\n"
    python = describe(TESTS | {"requirements.txt": lines + "y==1 --config-settings=a=b\nsix", "setup.py": "run()"})
    assert sent(python) == {"requirements.txt": "six", "constraints.txt": ""}

    node = describe(
        {"package.json": '{"scripts": {"test": "node --test", "install": "x"}, "dependencies": {"a": "1"}}'}
    )
    assert sent(node) == {"package.json": '{"dependencies": {"a": "1"}}'}

    plugin = "<artifactId>exec</artifactId><executions><execution/></executions><configuration>rm</configuration>"
    pom = f"<project><build><extensions/><plugins><plugin>{plugin}</plugin></plugins></build></project>"
    inert = "<project><build><plugins><plugin><artifactId>exec</artifactId></plugin></plugins></build></project>"
    assert sent(describe({"pom.xml": pom}))["poms/pom.xml"] == inert
