"""What a baseline's run hands on from outside the repository."""

import os
import py_compile
import shutil

import pytest

from passgate.verify.workspace import run_jobs
from passgate.verify.workspace.box import caches
from passgate.verify.workspace.snapshots import Entry
from tests.support.repositories import write
from tests.support.workspaces import ECOSYSTEMS, snapshot_of, targets_of


def test_a_build_cache_is_handed_on_without_what_the_image_had(tmp_path):
    globs = [f"{tmp_path}/cache/??/*"]
    write(tmp_path, {"cache/aa/old": "in the image"})
    in_the_image = caches.matching(globs)
    write(tmp_path, {"cache/bb/new": "compiled", "cache/log.txt": "not named"})
    archive = caches.pack(sorted(caches.matching(globs) - in_the_image), (), ())
    shutil.rmtree(tmp_path / "cache")
    caches.restore(archive, {}, (), outside=False)
    assert not (tmp_path / "cache").exists()
    caches.restore(archive, {}, (), outside=True)
    assert {path.name: path.read_text() for path in tmp_path.rglob("*") if path.is_file()} == {"new": "compiled"}


@pytest.mark.parametrize(("changed", "is_handed_on"), [("p/p.go", True), ("p/new.go", True), ("include/k.h", False)])
def test_gos_cache_is_withheld_if_a_file_changed_that_it_is_not_keyed_by(changed, is_handed_on):
    files = {"go.mod": "module m\n", "include/k.h": "", "p/p.go": "package p", "p/p_test.go": "package p"}
    [target] = targets_of(files)
    inherited = run_jobs.Inheritance(unkeyed=run_jobs.unkeyed_inputs(target, snapshot_of(files)))
    job = run_jobs.make(target, snapshot_of(files | {changed: "// new"}), ECOSYSTEMS, inherited, None)
    assert bool(job.payload["build_caches"]) == is_handed_on


def test_bytecode_is_tied_to_its_own_source_though_another_has_its_first_name(tmp_path, monkeypatch):
    monkeypatch.chdir(write(tmp_path, files := {"settings.py": "X = 1", "settings.prod.py": "X = 1"}))
    for name in files:
        os.utime(name, (0, 1000))
        py_compile.compile(name, invalidation_mode=py_compile.PycInvalidationMode.TIMESTAMP)
    archive = caches.pack(sorted(caches.matching(["__pycache__/*"])), files, (".py",))
    digests = {name: Entry.of(text.encode()).digest for name, text in (files | {"settings.prod.py": "X = 2"}).items()}
    [(compiled, source)] = caches.restore(archive, digests, (".py",), outside=False).items()
    assert (source, "prod" in compiled) == ("settings.py", False)
