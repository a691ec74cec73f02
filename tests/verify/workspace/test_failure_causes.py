"""What a failure's text says of its cause, with each toolchain's own words."""

import pytest

from passgate.verify.workspace import failure_causes
from passgate.verify.workspace.ecosystems import Ecosystems
from passgate.verify.workspace.snapshots import Entry, Snapshot
from tests.support.workspaces import ECOSYSTEMS, snapshot_of

CALC = "src/shop/calc.py"


@pytest.mark.parametrize(
    "trace",
    [
        "java.net.UnknownHostException: db",
        "java.nio.file.NoSuchFileException: '/etc/passwd'",
        'exec: "convert": executable file not found in $PATH',
        "dial tcp: lookup db: server misbehaving",
        "failed to lookup address information",
        "Error: spawnSync convert ENOENT",
    ],
)
def test_a_toolchain_brings_its_words_for_what_the_sandbox_lacks(trace):
    assert failure_causes.lacks_a_resource(trace, snapshot_of({}), ECOSYSTEMS)
    assert not failure_causes.lacks_a_resource(trace, snapshot_of({}), Ecosystems({}))


def test_words_that_a_test_only_expects_are_no_cause():
    traces = ["E   OSError: Connection refused", "E   assert 'ok' == 'Connection refused'\nE     - Connection refused"]
    assert [failure_causes.lacks_a_resource(trace, snapshot_of({}), ECOSYSTEMS) for trace in traces] == [True, False]


@pytest.mark.parametrize(
    ("trace", "summary"),
    [
        ("a.py:3: in test_a\n    add(1)\nE   KeyError: 1\nE   TypeError: no b\nE   more", "TypeError: no b"),
        ("a.py:3: in test_a\nE   assert 6 == 5\nE    +  where 6 = add(2, 3)", "assert 6 == 5"),
        ("[ERROR] COMPILATION ERROR :\n[ERROR] Calc.java:[3,9] bad start", "[ERROR] Calc.java:[3,9] bad start"),
        ("goroutine 7\npanic: out of range\nexit status 2", "panic: out of range"),
        ("name: AssertionError\nwrong sum\n    at throwError (a.js:1:2)", "wrong sum"),
        ("\n".join("abcdefgh"), "h"),
        ("", ""),
    ],
)
def test_the_line_that_sums_up_a_trace(trace, summary):
    assert failure_causes.summary(trace, ECOSYSTEMS) == summary


def test_a_generated_module_that_git_ignores_is_not_the_tasks_to_write(tmp_path):
    tree = Snapshot(tmp_path, {CALC: Entry.of(b"import shop._version")})
    trace = f"{CALC}:1: in <module>\nE   ModuleNotFoundError: No module named 'shop._version'"
    assert failure_causes.is_own_fault(trace, ECOSYSTEMS, tree)
    (tmp_path / "src/shop").mkdir(parents=True)
    (tmp_path / "src/shop/_version.py").touch()
    assert not failure_causes.is_own_fault(trace, ECOSYSTEMS, tree)
