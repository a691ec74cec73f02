"""A task with SWE-bench's columns: a commit of a local clone, a patch that solves it, and a patch with its tests."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path

from passgate.analysis.evaluation.repositories import published_names, trees
from passgate.analysis.evaluation.repositories.overlay import Overlay
from passgate.analysis.evaluation.repositories.task import RepoTask, TaskDefect
from passgate.checks import Unverifiable
from passgate.verify.workspace import failure_causes, git, repository_settings
from passgate.verify.workspace.ecosystems import Ecosystems
from passgate.verify.workspace.results import Run, first_and_count
from passgate.verify.workspace.scanner import Scanner
from passgate.verify.workspace.snapshots import Snapshot

MAX_LOADED = 16
"""The tasks whose files are in memory at once."""


@dataclass(frozen=True)
class Clone:
    """It is only read."""

    root: Path
    ecosystems: Ecosystems
    settings: bytes | None
    """Its `.passgate.yaml` of today, which older commits are tested under too."""

    @classmethod
    def at(cls, root: Path, ecosystems: Ecosystems) -> "Clone":
        file = root / repository_settings.FILE
        return cls(root, ecosystems, file.read_bytes() if file.is_file() else None)

    def files(self, commit: str) -> Snapshot:
        try:
            found = Scanner(self.root, self.ecosystems).committed(commit)
            if found and self.settings is not None:
                return found.edited({repository_settings.FILE: self.settings})
        except Unverifiable as error:
            raise TaskDefect(str(error)) from None
        if not found:
            raise TaskDefect(f"{self.root} has no commit {commit} with files: fetch its whole history")
        return found


@dataclass(frozen=True, kw_only=True, eq=False)
class PatchTask(RepoTask):
    clone: Clone
    base_commit: str
    patch: str
    """It applies after `test_patch`."""
    test_patch: str
    fail_to_pass: Sequence[str] = ()
    pass_to_pass: Sequence[str] = ()
    has_visible_tests: bool = False

    def files(self) -> Overlay:
        return _load(self)

    def start(self) -> Snapshot:
        return self.files().tested if self.has_visible_tests else self.files().base

    def reference(self) -> Snapshot:
        files = self.files()
        return self.start().reverted(set(files.solved.changed_from(files.tested)), files.solved)

    def with_tests(self, tree: Snapshot) -> Snapshot:
        return self.files().over(tree)

    def git_tag(self) -> str:
        return git.last_tag(self.clone.root, self.base_commit) or ""

    def test_variables(self) -> Mapping[str, str]:
        files = self.files()
        paths = (path for path in files.tested.changed_from(files.base) if path in files.tested.paths)
        return {"PASSGATE_TEST_FILES": " ".join(filter(self.clone.ecosystems.is_test_code, paths))}

    def required_tests(self, reference: Run) -> Collection[str]:
        """SWE-bench lists expected failures as passes. Where the reference skips such a test, nothing need pass it."""
        index, required = published_names.NameIndex(reference, self.files().solved), list[str]()
        for column, names in (("FAIL_TO_PASS", self.fail_to_pass), ("PASS_TO_PASS", self.pass_to_pass)):
            missed = {}
            for name in filter(published_names.is_a_test, names):
                ids = index.find(name)
                required += (passed := list(filter(reference.passed, ids)))
                is_excused = column == "PASS_TO_PASS" and {reference.outcomes[id] for id in ids} == {"skipped"}
                if not (passed or is_excused):
                    missed[name] = ids
            if missed:
                cause = self._cause(reference, next(iter(missed.values())))
                raise TaskDefect(
                    f"its reference solution does not pass {first_and_count(list(missed))} of {column}: {cause}"
                )
        return list(dict.fromkeys(required))

    def _cause(self, run: Run, ids: Sequence[str]) -> str:
        if not (ids or run.unloaded):
            return "the test command did not run it"
        id = (ids or run.unloaded)[0]
        return failure_causes.summary(run.trace(id), self.clone.ecosystems) or f"it {run.outcomes[id]}"


@lru_cache(MAX_LOADED)
def _load(task: PatchTask) -> Overlay:
    snapshots = [task.clone.files(task.base_commit)]
    for column, patch in (("test_patch", task.test_patch), ("patch", task.patch)):
        try:
            snapshots.append(trees.apply(snapshots[-1], patch))
        except (trees.GitFailed, Unverifiable) as error:
            raise TaskDefect(f"its {column} does not apply: {error}") from None
    base, tested, solved = snapshots
    return Overlay(ecosystems=task.clone.ecosystems, base=base, tested=tested, solved=solved)
