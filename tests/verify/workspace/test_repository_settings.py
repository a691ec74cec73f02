"""What `.passgate.yaml` adds to a box, and which ignored files come."""

import pytest

from passgate.checks import Unverifiable
from passgate.jobs import BuildSettings
from passgate.sandbox import images
from passgate.verify.workspace import ignored_files
from passgate.verify.workspace.scanner import Scanner
from tests.support.repositories import commit, write
from tests.support.workspaces import ECOSYSTEMS, targets_of

pytestmark = pytest.mark.anyio

SETTINGS = """apt: [jq]
env: {GREETING: "it's $HOME"}
services: [postgres, redis]
setup:
  - createdb shop
  - psql shop -c 'create table a as select 7'
files: [models/]
"""
TEST = """import os, subprocess
def test_all():
    def run(command): return subprocess.check_output(command, shell=True, text=True).strip()
    assert run("psql -At -h localhost shop -c 'table a' | jq '. + 1'") == "8"
    assert (run("redis-cli incr a"), os.environ["GREETING"]) == ("1", "it's $HOME")
    assert sorted(run("ls -A m*").split()) == ["big.bin"]
"""


@pytest.mark.slow
async def test_packages_variables_services_setup_and_files(bench, tmp_path):
    root = commit(tmp_path, {".passgate.yaml": SETTINGS, "test_a.py": TEST, ".gitignore": "models"})
    write(root, {"models/big.bin": bytes(2**21), "models/.env": "KEY=1"})
    check = await bench.judge(root, {"notes.txt": ""})
    assert (check.verdict, check.set_aside) == ("passed", ()), check.reason


@pytest.mark.slow
async def test_the_projects_dockerfile_brings_the_runtime_and_sees_no_source(bench):
    [plain] = targets_of({"test_a.py": ""})
    await bench.prepare(plain.environment, lambda line: None)
    with_debians_python = images.stages(plain.environment, BuildSettings())[0].tag  # quicker than installing it again
    dockerfile = f"""FROM {with_debians_python}
RUN apt-get update && apt-get install -y --no-install-recommends python3-idna
COPY . /context
"""
    test = "import idna, os, six, sys\ndef test_a():\n    assert sys.base_prefix == '/usr'\n"
    test += "    assert sorted(os.listdir('/context')) == ['Dockerfile', 'requirements.txt']"
    files = {".passgate.yaml": "dockerfile: ci/Dockerfile", "ci/Dockerfile": dockerfile, "requirements.txt": "six"}
    assert (await bench.judge(files | {"test_a.py": test}, {})).reason is None


@pytest.mark.slow
async def test_an_image_that_is_not_there_is_named(bench):
    check = await bench.judge({".passgate.yaml": "image: 127.0.0.1:9/absent", "test_a.py": ""}, {})
    assert (check.cause, "127.0.0.1:9/absent cannot be pulled" in check.reason) == ("build_failed", True)


def brought(root, *patterns):
    return set(ignored_files.find(Scanner(root, ECOSYSTEMS).snapshot(), patterns, ECOSYSTEMS, [root / "own.db"]).paths)


def test_small_data_that_tests_may_need_comes_and_nothing_else(tmp_path):
    come = dict.fromkeys(["rates.csv", "samples/a.txt", "tests/data/b.json"], "1")
    stay = {
        **dict.fromkeys([".env", "secrets.json", "tests/a.pem", "own.db", "gen.py", "fast.so", "dist/a.json"], "1"),
        "local.ini": "password = hunter2",
        "url.txt": "postgres://me:hunter2@db/shop",
        "large.csv": "1" * 2**21,
    }
    code = "".join(f"open('{name}')\n" for name in ("rates.csv", "samples", "link.csv", *stay))
    commit(tmp_path, {"a.py": code, ".gitignore": "\n".join([*come, *stay, "samples/", "unnamed.csv", "link.csv"])})
    write(tmp_path, come | stay | {"unnamed.csv": "1"}).joinpath("link.csv").symlink_to("/etc/hostname")
    assert brought(tmp_path) == set(come)
    assert brought(tmp_path, "large.csv", "*.py", "tests/") == {*come, "large.csv", "gen.py"}
    with pytest.raises(Unverifiable, match=r"\.env may hold secrets"):
        brought(tmp_path, ".env")
