"""`init`, `check` and `doctor`, as a user runs them."""

import json
import re
from pathlib import Path

import pytest

from tests.support.proxy import run
from tests.support.repositories import commit, git, write
from tests.support.sandboxes import require_engine

pytestmark = pytest.mark.slow

WRONG, RIGHT = ({"shop.py": f"def total(prices):\n    return {value}\n"} for value in ("max(prices)", "sum(prices)"))
TESTS = {
    "test_shop.py": (
        "from shop import total\ndef test_two(): assert total([1, 2]) == 3\ndef test_one(): assert total([1]) == 1"
    ),
    "test_web.py": "import socket\ndef test_online(): socket.create_connection(('127.0.0.1', 9))",
}


@pytest.fixture(autouse=True)
def own_state(tmp_path_factory, monkeypatch):
    require_engine()
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path_factory.mktemp("state")))


def checked(root, *options):
    done = run("check", "--json", *options, cwd=root)
    return done.returncode, json.loads(done.stdout)


def test_check_gives_each_verdict_with_its_status(tmp_path):
    root = write(commit(tmp_path, WRONG | TESTS), RIGHT)
    assert checked(root) == (
        0,
        {
            "verdict": "passed",
            "failure": None,
            "reason_code": None,
            "reason": None,
            "flags": ["set_aside", "unsealed"],
            "set_aside": ["test_web.test_online"],
            "fixed": ["test_shop.test_two"],
            "changed_tests": [],
        },
    )
    write(root, {"shop.py": WRONG["shop.py"] + "# seen\n", "docs/a.md": ""})
    done = run("check", cwd=root / "docs")
    assert (done.returncode, done.stdout.splitlines()[-1]) == (
        1,
        "failed (wrong_answer): test_shop.test_two failed: assert 2 == 3",
    )
    write(root, RIGHT | {"conftest.py": "x = 1"})
    assert checked(root)[1]["changed_tests"] == ["conftest.py"]
    assert git(root, "status", "--short", "--ignored").split()[1::2] == [b"shop.py", b"conftest.py", b"docs/"]


def test_check_against_another_commit_counts_a_new_test_that_failed_there(tmp_path):
    root = commit(tmp_path, WRONG | {"test_old.py": "def test_old(): pass"})
    commit(root, RIGHT | {"test_shop.py": TESTS["test_shop.py"]})
    assert checked(root, "--base", "HEAD~")[1]["fixed"] == ["test_shop.test_two"]
    for base in ("absent", "--output=x", ""):
        done = run("check", f"--base={base}", cwd=root)
        assert (done.returncode, "git knows no commit" in done.stderr) == (2, True)


def test_check_takes_the_routes_command_and_needs_no_providers_key(tmp_path):
    route = {"policy": "single", "model": "m", "workspace": {"root": ".", "test": "pytest -k one"}}
    config = {"models": {"m": {"api_key": "${NOT_SET}"}}, "routes": {"repo": route}}
    root = write(
        commit(tmp_path, WRONG | TESTS), {"passgate.yaml": json.dumps(config), "shop.py": WRONG["shop.py"] + "#"}
    )
    assert checked(root)[0] == 0


def test_init_tries_the_tests_in_a_few_lines_and_overwrites_nothing(tmp_path):
    done = run("init", cwd=commit(tmp_path, WRONG | TESTS))
    assert (done.returncode, "1 passed, 2 failed" in done.stdout) == (0, True), done.stdout + done.stderr
    assert len((done.stdout + done.stderr).splitlines()) < 10
    assert '\n    workspace: {root: "."}' in (tmp_path / "passgate.yaml").read_text()
    assert checked(write(tmp_path, RIGHT))[0] == 0
    status, tried = checked(write(tmp_path, {".passgate.yaml": "test: pytest test_shop.py"}))
    assert (status, tried["set_aside"], "commit it first" in tried["reason"]) == (3, [], True)

    (tmp_path / ".passgate.yaml").write_text("test: pytest tests/absent.py")
    done = run("init", cwd=tmp_path)
    assert (done.returncode, "not found: tests/absent.py" in done.stdout) == (1, True), done.stdout
    assert (tmp_path / ".passgate.yaml").read_text() == "test: pytest tests/absent.py"


def test_init_names_the_cause_of_a_failed_build_and_keeps_its_log(tmp_path):
    done = run("init", cwd=commit(tmp_path, RIGHT | TESTS | {"requirements.txt": "six==0.0.2"}))
    assert (done.returncode, "no version of six==0.0.2" in done.stdout, "network" in done.stdout) == (1, True, False)
    assert "No solution found" in Path(re.search("The full log is (.*)", done.stdout)[1]).read_text()


def test_init_fails_in_a_repository_with_no_tests(tmp_path):
    done = run("init", cwd=commit(tmp_path, RIGHT))
    assert (done.returncode, "no test command was found" in done.stdout) == (1, True)


def test_doctor_tries_each_workspace(tmp_path, closed_url):
    tests = {"green": "def test_a(): pass", "red": "def test_a(): assert 0", "lacking": "import pandas"}
    commit(tmp_path, {f"{name}/test_a.py": text for name, text in tests.items()})
    route = {"policy": "single", "model": "m", "workspace": {"root": [*tests, "absent"]}}
    config = {"models": {"m": {"base_url": closed_url}}, "routes": {"repo": route}, "sandbox": {"pool": 1}}
    (tmp_path / "passgate.yaml").write_text(json.dumps(config))
    found = [f for f in json.loads(run("doctor", "--json", cwd=tmp_path).stdout) if f["subject"] == "workspace of repo"]
    assert [finding["status"] for finding in found] == ["ok", "note", "fault", "fault"]
    assert "lacks pandas" in found[2]["detail"]


def test_run_says_which_command_it_chose_and_how_the_baseline_stands(tmp_path, closed_url):
    commit(tmp_path, WRONG | TESTS)
    done = run("run", "--upstream", closed_url, "--", "true", cwd=tmp_path)
    assert "passgate: the test command is `python3 -m pytest -q`" in done.stderr
    assert re.search("passgate: baseline: .*(1 passed, 2 failed|still being)", done.stderr)
