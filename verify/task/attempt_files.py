"""Puts a task's files back to its baseline, or to its best attempt, having saved whatever that replaces."""

import asyncio
import stat
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

from passgate.checks import Check, Unverifiable, comparable
from passgate.policy import Message
from passgate.policy_history import with_only_failures
from passgate.records import RestartDeclined
from passgate.verify.task import authorship, secret_scrubbing
from passgate.verify.task.checkout import Checkout
from passgate.verify.task.kept_trees import KeptTrees
from passgate.verify.task.session_state import SavedClaim, TaskState
from passgate.verify.turns.tool_calls import ToolCall
from passgate.verify.workspace import tree_writer
from passgate.verify.workspace.results import first_and_count
from passgate.verify.workspace.saved_attempts import SavedAttempt, SavedAttempts
from passgate.verify.workspace.snapshots import Entry, Snapshot
from passgate.verify.workspace.tree_writer import Change, Version

MAX_FILES = 2000
MAX_CLAIMS = 20
_USUAL_MODES = {"file": stat.S_IFREG | 0o644, "program": stat.S_IFREG | 0o755, "link": stat.S_IFLNK}


@dataclass(kw_only=True)
class AttemptFiles:
    """It serves one request, on a route that may write to its root."""

    task: TaskState
    checkout: Checkout
    baseline: Snapshot
    trees: KeptTrees
    _last_saved: tuple[str, SavedAttempt] | None = None
    """With its tree's id."""

    @cached_property
    def _attempts(self) -> SavedAttempts:
        return SavedAttempts(self.checkout.root)

    def begin(self) -> None:
        """The baseline has just been taken. A snapshot that is read back knows no permissions, so the odd are noted."""
        entries = self.baseline.entries.items()
        odd = [(path, each.mode) for path, each in entries if each.mode and each.mode != _USUAL_MODES[each.kind]]
        self.task.odd_modes = dict(sorted(odd, key=lambda pair: pair[1] & 0o77)[:MAX_FILES])  # the private first
        self.task.seen_tree, self.task.expected_edits, self.task.not_the_agents = self.baseline.id, [], []

    async def observe(self) -> Snapshot:
        """Note which of the changes since the last look were not the agent's. Raises Unverifiable."""
        task, tree = self.task, await self.checkout.workspaces.snapshot(self.checkout.root)
        if tree.id != task.seen_tree:
            earlier = await self.trees.recall(task.seen_tree, tree.root)
            edits = task.expected_edits if earlier else []
            found = await asyncio.to_thread(authorship.unexplained, earlier or self.baseline, tree, edits)
            changed = set(await asyncio.to_thread(tree.changed_from, self.baseline))
            task.not_the_agents = sorted(changed & {*task.not_the_agents, *found})
            await self.trees.keep(tree)
            task.seen_tree = tree.id
        task.expected_edits = []
        return tree

    async def expect(self, calls: Sequence[ToolCall]) -> None:
        """The agent is about to be given these calls."""
        root = self.checkout.suite.settings.mounted_at or self.checkout.root
        self.task.expected_edits = await asyncio.to_thread(authorship.expected_edits, calls, root)

    async def save_claim(self, check: Check, message: Message, model: str) -> None:
        """Save a claim's files. If it failed, it may yet be the best of its task."""
        try:
            saved = await self._save(check, model)
        except RestartDeclined:
            return
        if check.verdict == "failed" and saved.changes and all(each.attempt != saved.id for each in self.task.claims):
            kept = SavedClaim(
                attempt=saved.id,
                message=secret_scrubbing.scrubbed_message(message),
                model=model,
                check=with_only_failures(check),
                merit=check.merit,
            )
            self.task.claims.append(kept)
            if len(self.task.claims) > MAX_CLAIMS:
                self.task.claims.remove(min(self.task.claims, key=self._rank))

    async def put_back(self, check: Check, model: str) -> None:
        """`check` is why the attempt is abandoned. Raises RestartDeclined."""
        await self._switch(await self._save(check, model), None)
        head = await self.checkout.workspaces.head(self.checkout.root)
        self.task.has_left_commits = self.task.has_left_commits or head != self.task.head

    def better_than(self, check: Check | None) -> SavedClaim | None:
        """Among equals the files on disk stay. None is for files that hold no work."""
        best = max(self.task.claims, key=self._rank, default=None)
        if best and check:
            both = best.check, check
            return best if comparable(best.merit, both) > comparable(check.merit, both) else None
        return best if best and best.check.failure != "tampered" else None

    async def bring_back(self, best: SavedClaim, check: Check, model: str | None) -> None:
        """`check` is that of the files on disk. Raises RestartDeclined."""
        await self._switch(await self._save(check, model), best.attempt)

    def _rank(self, claim: SavedClaim) -> tuple[int, ...]:
        """Among equals, a later model is the stronger, and its first attempt the least contorted."""
        claims = self.task.claims
        return *comparable(claim.merit, (each.check for each in claims)), [each.model for each in claims].index(
            claim.model
        )

    async def _save(self, check: Check, model: str | None) -> SavedAttempt:
        try:
            tree = await self.observe()
            if others := self.task.not_the_agents:
                raise RestartDeclined(
                    f"{first_and_count(others)} may have been changed by someone other than the agent"
                )
            if not self._last_saved or self._last_saved[0] != tree.id:
                self._last_saved = tree.id, await asyncio.to_thread(self._save_files, tree, check, model)
        except (OSError, Unverifiable) as error:
            raise RestartDeclined(f"the attempt could not be saved: {error}") from None
        return self._last_saved[1]

    def _save_files(self, tree: Snapshot, check: Check, model: str | None) -> SavedAttempt:
        if len(paths := tree.changed_from(self.baseline)) > MAX_FILES:
            raise RestartDeclined(f"the attempt changed over {MAX_FILES:,} files")
        attempt = SavedAttempt(
            task=self.task.id,
            model=model,
            outcome=check.failure or check.verdict,
            tests_passed=check.tests_passed if check.results else None,
            changes=[Change(path, self._original(path), self._current(path, tree.entries.get(path))) for path in paths],
        )
        if paths:
            self._attempts.save(attempt)
        return attempt

    def _original(self, path: str) -> Version | None:
        entry = self.baseline.entries.get(path)
        if entry is None:
            return None
        return self._attempts.keep(entry.data, self.task.odd_modes.get(path, _USUAL_MODES[entry.kind]))

    def _current(self, path: str, seen: Entry | None) -> Version | None:
        version = self._attempts.keep_from_disk(path)
        are_links = seen and version and seen.kind == "link" and stat.S_ISLNK(version.mode)  # a snapshot rewrites some
        if (version and version.digest) != (seen and seen.digest) and not are_links:
            raise tree_writer.ChangedMeanwhile(path)
        return version

    async def _switch(self, current: SavedAttempt, wanted: str | None) -> None:
        def switch() -> None:
            self._attempts.switch(current, self._attempts.get(wanted) if wanted else None, self.task.switches + 1)

        try:
            await asyncio.to_thread(switch)
        except OSError as error:
            raise RestartDeclined(f"the files could not be put back: {error}") from None
        self.task.switches += 1
        self._last_saved = None
        # Whatever else has changed by the next look is not the agent's.
        self.task.seen_tree = self.baseline.id
