import os
import random

import pytest

from passgate.checks import Unverifiable
from passgate.verify.workspace import snapshots
from passgate.verify.workspace.scanner import SETTLED_NS, Scanner
from tests.support.repositories import commit, git, write
from tests.support.workspaces import ECOSYSTEMS

LITTER = (
    "pkg/__pycache__/a.pyc .pytest_cache/v/x node_modules/a/i.js web/node_modules/b.js .venv/bin/python target/A.class"
    " core/target/B.class .aider.chat.history.md .aider.tags.cache.v4/cache.db passgate.db passgate.db-wal"
    " passgate.db-spool/1.jsonl data/own.sqlite data/own.sqlite-spool/1.jsonl"
)


def scan(root):
    return Scanner(root, ECOSYSTEMS, [root / "data/own.sqlite"]).snapshot()


@pytest.mark.parametrize("make", [write, commit])
def test_ignore_files_are_honoured_with_or_without_a_repository(tmp_path, make):
    ignored = {"a.log": "", "build/x": "", "sub/secret": ""}
    kept = {".gitignore": "*.log\n!keep.log\n/build/\n", "keep.log": "", "sub/.gitignore": "secret", "sub/build/x": ""}
    assert set(scan(make(tmp_path, ignored | kept)).paths) == set(kept)


def test_a_tracked_file_counts_though_ignored(tmp_path):
    write(commit(tmp_path, {"a.log": "1"}), {".gitignore": "*.log", "b.log": "2"})
    assert set(scan(tmp_path).paths) == {".gitignore", "a.log"}


def test_a_folder_that_a_repository_above_ignores_is_read_by_its_own_rules(tmp_path):
    write(commit(tmp_path, {".gitignore": "work/"}), {"work/a.py": ""})
    assert list(scan(tmp_path / "work").paths) == ["a.py"]


@pytest.mark.parametrize("make", [write, commit])
def test_what_tools_leave_behind_is_no_change(tmp_path, make):
    before = scan(make(tmp_path, {"pkg/target/aim.py": "", "core/pom.xml": ""}))
    after = scan(write(tmp_path, dict.fromkeys(LITTER.split(), "x")))
    assert (after.changed_from(before), after.id, len(after.paths)) == ([], before.id, 2)


def test_links_are_kept_but_none_is_followed_out_of_the_root(tmp_path):
    outside = write(tmp_path / "outside", {"key": "secret", "a.py": "secret"})
    root = commit(tmp_path / "root", {"real.txt": "mine", "pkg/a.py": ""})
    (root / "pkg/a.py").unlink()
    (root / "pkg").rmdir()
    links = {"pkg": outside, "key": "../outside/key", "near": "real.txt", "far": root / "real.txt", "loop": "loop"}
    for name, target in links.items():
        (root / name).symlink_to(target)
    os.mkfifo(root / "pipe")
    snapshot = scan(root)
    assert not any(b"secret" in entry.data for entry in snapshot.entries.values())
    assert [snapshot.read(path) for path in ("near", "far", "key", "pkg/a.py", "loop")] == [b"mine"] * 2 + [None] * 3
    assert snapshot.edited({"near": b"new"}).changed_from(snapshot) == ["real.txt"]
    for path in ("key", "pkg/b.py", "../x", "/etc/passwd", ".git/config", "real.txt/x", ""):
        with pytest.raises(Unverifiable):
            snapshot.edited({path: b""})


def test_nothing_is_written_and_nothing_of_the_repository_is_run(tmp_path):
    root = commit(tmp_path / "root", {"a.txt": "one", ".gitattributes": "* filter=spy"})
    for key in ("core.fsmonitor", "filter.spy.clean", "filter.spy.smudge"):
        git(root, "config", key, f"touch {tmp_path}/ran; cat")
    write(root, {"a.txt": "two"})

    def state():
        return {path: path.lstat().st_ctime_ns for path in tmp_path.rglob("*")}

    before, scanner = state(), Scanner(root, ECOSYSTEMS)
    assert (scanner.snapshot().read("a.txt"), scanner.committed().read("a.txt")) == (b"two", b"one")
    assert state() == before


@pytest.mark.parametrize("settled", [0, SETTLED_NS])
def test_an_edit_that_keeps_the_size_and_the_time_is_seen(tmp_path, monkeypatch, settled):
    monkeypatch.setattr("passgate.verify.workspace.scanner.SETTLED_NS", settled)
    scanner = Scanner(write(tmp_path, {"a.py": "a - b"}), ECOSYSTEMS)
    times = (tmp_path / "a.py").stat()
    before = scanner.snapshot()
    os.utime(write(tmp_path, {"a.py": "a + b"}) / "a.py", ns=(times.st_atime_ns, times.st_mtime_ns))
    assert (before.read("a.py"), scanner.snapshot().read("a.py")) == (b"a - b", b"a + b")


@pytest.mark.parametrize("seed", range(3))
def test_a_scanner_that_has_seen_earlier_states_finds_what_a_new_one_does(tmp_path, monkeypatch, seed):
    chance, scanner = random.Random(seed), Scanner(commit(tmp_path, {"a.py": "", "sub/b.py": ""}), ECOSYSTEMS)
    for step in range(40):
        path = chance.choice(["scratch.py", "scratch.py", "sub/b.py", "sub/scratch.py", "new/c.py"])
        if (tmp_path / path).exists() and chance.random() < 0.8:
            (tmp_path / path).unlink()
        else:
            write(tmp_path, {path: "x" * step})
        monkeypatch.setattr("passgate.verify.workspace.scanner.SETTLED_NS", chance.choice([-(10**9), SETTLED_NS]))
        assert scanner.snapshot().listing() == scan(tmp_path).listing(), step


def test_an_edit_within_one_tick_of_a_coarse_clock_is_seen(tmp_path, monkeypatch):
    scanner = Scanner(write(tmp_path, {"a.py": "a - b"}), ECOSYSTEMS)
    frozen, real = (tmp_path / "a.py").stat(), os.stat
    monkeypatch.setattr(os, "stat", lambda path, **rest: frozen if path == "a.py" else real(path, **rest))
    scanner.snapshot()
    write(tmp_path, {"a.py": "a + b"})
    assert scanner.snapshot().read("a.py") == b"a + b"


def test_a_clean_checkout_equals_its_commit_with_submodules_modes_and_odd_names(tmp_path):
    library = commit(tmp_path / "library", {"lib.py": "1"})
    root = write(tmp_path / "root", {"run.sh": "", "sub/a b\né.txt": "", os.fsdecode(b"\xff.txt"): b"\0\xff"})
    assert Scanner(root, ECOSYSTEMS).committed() is None
    (root / "run.sh").chmod(0o755)
    git(commit(root, {}), "submodule", "add", str(library), "vendor")
    scanner = Scanner(commit(root, {}), ECOSYSTEMS)
    assert scanner.snapshot().id == scanner.committed().id
    assert (scanner.snapshot().read("vendor/lib.py"), scanner.snapshot().entries["run.sh"].kind) == (b"1", "program")
    assert list(Scanner(root / "sub", ECOSYSTEMS).committed().paths) == ["a b\né.txt"]


def test_a_workspace_past_a_limit_is_refused(tmp_path, monkeypatch):
    with pytest.raises(Unverifiable, match="not a folder"):
        scan(tmp_path / "absent")
    with (tmp_path / "huge").open("wb") as file:
        file.truncate(2**40)
    with pytest.raises(Unverifiable, match="256 MiB"):
        scan(tmp_path)
    monkeypatch.setattr(snapshots, "MAX_FILES", 2)
    with pytest.raises(Unverifiable, match="gitignore"):
        scan(write(tmp_path, {"huge": None, "a": "", "b": "", "c": ""}))


def test_a_commit_is_read_in_batches(tmp_path, monkeypatch):
    monkeypatch.setattr("passgate.verify.workspace.git.BATCH_BYTES", 5)
    scanner = Scanner(commit(tmp_path, {f"{n}.txt": str(n) * n for n in range(8)}), ECOSYSTEMS)
    assert scanner.committed().id == scanner.snapshot().id


def test_a_folder_of_passgates_own_is_no_change(tmp_path):
    write(tmp_path, {"a.py": "", "spool/abc/1.jsonl": "", "spool/abcd.py": ""})
    assert set(Scanner(tmp_path, ECOSYSTEMS, [tmp_path / "spool/abc"]).snapshot().paths) == {"a.py", "spool/abcd.py"}


def test_a_secret_file_is_left_out_unless_git_tracks_it(tmp_path):
    tracked = {".env.test": "A=1", "tests/server.pem": "for tests"}
    write(commit(tmp_path, tracked), dict.fromkeys([".env", "app/.env.local", "deploy.key", ".env.example"], "A=1"))
    assert set(scan(tmp_path).paths) == {*tracked, ".env.example"}
