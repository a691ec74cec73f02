"""Brings a task up to date with its conversation and its repository, and says how a claim would be tested."""

import asyncio
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from passgate import redaction
from passgate.checks import Unverifiable
from passgate.policy import Message
from passgate.reasons import Reason
from passgate.records import Account
from passgate.verify.task import directives, history
from passgate.verify.task.checkout import Checkout
from passgate.verify.task.kept_trees import KeptTrees
from passgate.verify.task.roots import choose_root
from passgate.verify.task.session_state import Edits, TaskState
from passgate.verify.turns.agent import Agent
from passgate.verify.turns.turn import Turn
from passgate.verify.workspace.saved_attempts import SavedAttempts
from passgate.verify.workspace.snapshots import Snapshot
from passgate.verify.workspace.workspaces import Suite, Workspaces

MAX_COMMANDS = 100
MAX_COMMAND_LENGTH = 300


@dataclass(frozen=True, kw_only=True)
class ClaimTarget:
    edits_in_text: bool
    """The agent takes its edits from the reply's text."""
    checkout: Checkout | None = None
    by_shell: bool = False
    untested: Reason | None = None
    pending: "asyncio.Task[ClaimTarget] | None" = None
    """The one that takes its place when the baseline has been taken. Neither has anything to test."""


@dataclass(frozen=True, kw_only=True)
class ChangeTracker:
    workspaces: Workspaces
    suite: Suite
    account: Account | None
    trees: KeptTrees
    may_restart: bool
    task: TaskState

    async def update(self, agent: Agent, turn: Turn, replies: Sequence[Message], *, may_use_shell: bool) -> ClaimTarget:
        """`may_use_shell`: the route lets the agent's shell run the tests."""
        task, in_text = self.task, agent.edits_in_text(turn)
        if task.skipped:
            opted_out = Reason("opted_out", f"the prompt says {directives.SKIP_WORD}")
            return ClaimTarget(edits_in_text=in_text, untested=opted_out)
        if not in_text:
            self._read_replies(agent, turn, replies)
        look = self._look(agent, turn, replies, in_text, may_use_shell and not in_text)
        if task.edits or in_text or self.may_restart:
            return await look
        return ClaimTarget(edits_in_text=False, pending=asyncio.create_task(look))  # while the model thinks

    async def _look(
        self, agent: Agent, turn: Turn, replies: Sequence[Message], in_text: bool, may_use_shell: bool
    ) -> ClaimTarget:
        task, folder, checkout = self.task, agent.folder(turn), None
        try:
            if task.edits != Edits.UNSEEN:
                checkout = await self._inspect_disk(folder, in_text)
        except Unverifiable as error:
            if not may_use_shell:
                return ClaimTarget(edits_in_text=in_text, untested=error.reason)
            if task.edits >= Edits.PLAIN:
                task.note(Edits.UNSEEN)
        last = replies[-1] if replies and task.edits == Edits.SEEN and not in_text else None
        if checkout and last and agent.changes_files(turn, last) is not False:
            checkout.speculate(task.scope)
        # Edits that left no trace here were made on another machine.
        is_elsewhere = task.edits == Edits.UNSEEN or (task.edits == Edits.PLAIN and folder is None)
        return ClaimTarget(edits_in_text=in_text, checkout=checkout, by_shell=may_use_shell and is_elsewhere)

    def _read_replies(self, agent: Agent, turn: Turn, replies: Sequence[Message]) -> None:
        task = self.task
        # The agent may have dropped some, or put a new reply in the place of the last.
        unread = replies[max(task.replies_read - 1, 0) :] if task.replies_read <= len(replies) else replies
        for reply in unread:
            if task.edits < Edits.PLAIN:
                task.note(Edits.of(agent.changes_files(turn, reply)))
        ran = (command[:MAX_COMMAND_LENGTH] for reply in unread for command in agent.commands(turn, reply))
        task.commands = list(dict.fromkeys([*task.commands, *map(redaction.scrub, ran)]))[-MAX_COMMANDS:]
        task.may_have_committed = task.may_have_committed or history.may_have_committed(unread)
        task.replies_read = len(replies)

    async def _inspect_disk(self, folder: str | None, in_text: bool) -> Checkout:
        task, root = self.task, await asyncio.to_thread(self._root, folder)
        if task.root != str(root):  # another repository's tests are nothing to hold this one to
            task.root, task.origin = str(root), None
        if self.may_restart and not in_text:
            await self._recover(root)
        before = await self.workspaces.snapshot(root) if in_text else None
        if not task.edits:  # until then, whatever changes is the person's own work
            await self._set_baseline(before or await self.workspaces.snapshot(root))
        baseline, origin = await self.trees.recall(task.baseline, root), await self.trees.recall(task.origin, root)
        is_guess = baseline is None
        if is_guess and not (in_text or task.may_have_committed):  # else the last commit may be the task's own
            baseline = await self.workspaces.committed(root)
        checkout = Checkout(
            workspaces=self.workspaces,
            suite=self.suite,
            root=root,
            baseline=baseline,
            before=before,
            origin=origin,
            has_lost_origin=bool(task.origin and not origin),
            is_guess=is_guess,
        )
        # Against a guessed baseline, a difference may be the person's own work.
        may_differ = task.edits == Edits.PLAIN or (task.edits == Edits.POSSIBLE and not is_guess)
        if may_differ and await checkout.has_changed():
            task.note(Edits.SEEN)
        if task.edits == Edits.SEEN or in_text:
            checkout.warm()
        return checkout

    def _root(self, folder: str | None) -> Path:
        """This blocks."""
        named = self.suite.settings.roots
        roots = [root for root in named if self.account is None or self.account.allows_root(root)]
        if named and not roots:
            raise Unverifiable("this key may not use the route's workspace", code="forbidden")
        return choose_root(roots, folder, self.suite.settings.mounted_at).resolve()

    async def _set_baseline(self, baseline: Snapshot) -> None:
        if is_new := self.task.baseline != baseline.id:
            self.task.head = await self.workspaces.head(baseline.root)
        await self.trees.keep(baseline, is_new=is_new)
        self.task.baseline = baseline.id

    async def _recover(self, root: Path) -> None:
        """A crash may have come while the files were being put back."""
        try:
            await asyncio.to_thread(lambda: SavedAttempts(root).recover(self.task.id, self.task.switches))
        except OSError as error:
            detail = f"a restart was cut short, and could not be undone ({error}): see `passgate attempts list`"
            raise Unverifiable(detail, code="workspace_unavailable") from None
