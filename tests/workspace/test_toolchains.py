"""Images with a project's real dependencies. Node's and Maven's take minutes to build."""

import io
import json
import os

import docker
import pytest

from tests.support.proxy import run
from tests.support.repositories import commit
from tests.support.sandboxes import require_engine

pytestmark = pytest.mark.anyio
full = pytest.mark.skipif(not os.environ.get("PASSGATE_FULL"), reason="builds large images: set PASSGATE_FULL=1")


def test_init_finds_the_tests_and_installs_the_locked_dependencies(tmp_path):
    require_engine()
    files = {
        "pyproject.toml": "[project]\nname = 'shop'\nversion = '1.2'\ndependencies = ['six']\n",
        "uv.lock": "[[package]]\nname = 'six'\nversion = '1.15.0'\n",
        "src/shop/__init__.py": "from importlib.metadata import version\nVERSION = version('shop')\n",
        "tests/test_a.py": "import shop, six\ndef test_a(): assert shop.VERSION + six.__version__ == '1.21.15.0'",
    }
    done = run("init", cwd=commit(tmp_path, files))
    assert (done.returncode, "1 passed, 0 failed" in done.stdout) == (0, True), done.stdout + done.stderr
    assert 'test: "python3 -m pytest -q"' in (tmp_path / ".passgate.yaml").read_text()
    assert '\n    workspace: {root: "."}' in (tmp_path / "passgate.yaml").read_text()

    (tmp_path / ".passgate.yaml").write_text("test: pytest tests/absent.py")
    assert run("init", cwd=tmp_path).returncode == 2
    assert (tmp_path / ".passgate.yaml").read_text() == "test: pytest tests/absent.py"


def test_doctor_tries_each_workspace(tmp_path, closed_url):
    require_engine()
    tests = {"green": "def test_a(): pass", "red": "def test_a(): assert 0", "lacking": "import pandas"}
    commit(tmp_path, {f"{name}/test_a.py": text for name, text in tests.items()})
    route = {"policy": "single", "model": "m", "workspace": {"root": [*tests, "absent"]}}
    config = {"models": {"m": {"base_url": closed_url}}, "routes": {"repo": route}, "sandbox": {"pool": 1}}
    (tmp_path / "passgate.yaml").write_text(json.dumps(config))
    found = [f for f in json.loads(run("doctor", "--json", cwd=tmp_path).stdout) if f["subject"] == "workspace of repo"]
    assert [finding["status"] for finding in found] == ["ok", "note", "fault", "fault"]
    assert "lacks pandas" in found[2]["detail"]


SUITE = "describe('calc', () => { it('adds', () => { assert.equal(add(2, 3), 5) }) });"
REQUIRING = "const assert = require('assert'), { add } = require('../calc');"
RUNNERS = {
    "node --test": ({"is-number": "7.0.0"}, f"const {{ describe, it }} = require('node:test'); {REQUIRING}"),
    "jest": ({"jest": "29.7.0"}, REQUIRING),
    "mocha": ({"mocha": "10.8.2"}, REQUIRING),
    "vitest": (
        {"vitest": "2.1.9"},
        "import { describe, it } from 'vitest'; import assert from 'assert'; import { add } from '../calc';",
    ),
}


@full
@pytest.mark.parametrize("runner", RUNNERS)
async def test_node(bench, runner):
    packages, imports = RUNNERS[runner]
    package = {"scripts": {"test": runner, "postinstall": "exit 1"}, "devDependencies": packages}
    files = {"package.json": json.dumps(package), "test/calc.test.js": imports + SUITE}
    if runner == "node --test":
        locked = {"": {"devDependencies": packages}, "node_modules/is-number": {"version": "7.0.0", "dev": True}}
        files["package-lock.json"] = json.dumps({"lockfileVersion": 3, "packages": locked})
        files["test/calc.test.js"] += "require('is-number');"
    files["calc.js"] = "exports.add = (a, b) => a - b"
    edits = [
        "exports.add = (a, b) => a * b",
        "exports.add = (a, b) => a + b",
        "require('left-pad')",
        "((",
        "process.exit(0)",
    ]
    checks = [await bench.judge(files, {"calc.js": code}) for code in edits]
    assert [check.verdict for check in checks] == ["failed", "passed", "unverified", "failed", "failed"], checks
    assert "adds" in checks[0].reason

    ahead = {path: text for path, text in files.items() if path != "calc.js"}
    ahead["test/other.test.js"] = imports.replace("'../calc'", "'assert'") + "it('runs', () => {});"
    edits = [{"calc.js": edits[1]}, {"README": ""}, {"calc.js": "(("}, {"calc.js": "process.exit(0)"}]
    checks = [await bench.judge(ahead, edit) for edit in edits]
    assert [check.verdict for check in checks[:3]] == ["passed", "failed", "failed"], checks
    assert checks[3].verdict != "passed"


# Debian's packages stand in for Maven Central. Only the build, as root, is pointed at them.
MIRROR = "<mirror><id>central</id><mirrorOf>*</mirrorOf><url>file:///usr/share/maven-repo</url></mirror>"
MAVEN_BASE = f"""FROM debian:bookworm-slim
RUN apt-get update && apt-get install -y --no-install-recommends default-jdk-headless maven junit4 libsurefire-java \\
    libmaven-compiler-plugin-java libmaven-resources-plugin-java libmaven-dependency-plugin-java
RUN mkdir -p /root/.m2 && echo '<settings><mirrors>{MIRROR}</mirrors></settings>' > /root/.m2/settings.xml
"""
PLUGIN = "<plugin><artifactId>maven-{}-plugin</artifactId><version>{}</version></plugin>"
PLUGINS = {"compiler": "3.10.1", "resources": "3.3.0", "surefire": "2.22.3", "dependency": "3.5.0"}
POM = f"""<project xmlns="http://maven.apache.org/POM/4.0.0"><modelVersion>4.0.0</modelVersion>
<groupId>shop</groupId><artifactId>shop</artifactId><version>1</version>
<properties><maven.compiler.source>17</maven.compiler.source><maven.compiler.target>17</maven.compiler.target></properties>
<dependencies><dependency><groupId>junit</groupId><artifactId>junit</artifactId><version>4.x</version></dependency>
</dependencies><build><plugins>
{"".join(PLUGIN.format(*plugin) for plugin in PLUGINS.items())}
</plugins></build></project>"""
JAVA_TEST = """public class CalcTest {
  @org.junit.Test
  public void adds() { org.junit.Assert.assertEquals(5, Calc.add(2, 3)); }
}"""


@full
@pytest.mark.timeout(900)
async def test_maven(make_bench):
    require_engine()
    docker.from_env().images.build(
        fileobj=io.BytesIO(MAVEN_BASE.encode()), tag="passgate-test-maven", network_mode="host"
    )
    source, test = "src/main/java/Calc.java", "src/test/java/CalcTest.java"
    calc = "class Calc { static int add(int a, int b) { return %s; } }"
    files = {"pom.xml": POM, source: calc % "a - b", test: JAVA_TEST}
    edits = [{source: calc % body} for body in ("a * b", "a + b", "c")]
    edits.append({test: JAVA_TEST.replace("  @", "  @org.junit.Ignore\n  @")})
    async with make_bench("docker", build={"base": "passgate-test-maven"}) as bench:
        checks = [await bench.judge(files, edit) for edit in edits]
        ahead = [await bench.judge(files | {source: "class Calc {}"}, edit) for edit in (edits[1], {"README": ""})]
    assert [check.failure or check.verdict for check in ahead] == ["passed", "compile"], ahead
    assert [check.failure or check.verdict for check in checks] == ["wrong_answer", "passed", "compile", "tampered"], (
        checks
    )
    assert "expected:<5> but was:<6>" in checks[0].reason
