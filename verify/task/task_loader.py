"""Loads the task that a request belongs to, and brings it up to date."""

import contextlib
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

from passgate import redaction
from passgate.checks import Unverifiable
from passgate.config.schema import RouteSettings
from passgate.policy import Message
from passgate.records import Preparation, Request
from passgate.upstream.replies import Reply
from passgate.verify.task import abandoned_turns, agent_shell, history, transcripts
from passgate.verify.task.agent_shell import ShellReport
from passgate.verify.task.attempt_files import AttemptFiles
from passgate.verify.task.change_tracker import ChangeTracker, ClaimTarget
from passgate.verify.task.kept_trees import KeptTrees
from passgate.verify.task.session_state import Edits, Feedback, TaskState
from passgate.verify.task.session_stores import EncryptedStore, SharedStore, Store
from passgate.verify.task.task_context import TaskContext, load_context, load_for_side_request
from passgate.verify.turns.agent import Agent
from passgate.verify.turns.turn import Ending, Turn
from passgate.verify.workspace.workspaces import TaskScope, Workspaces


@dataclass(kw_only=True)
class LoadedTask:
    agent: Agent
    turn: Turn
    """Without the gate's own calls to the agent's shell."""
    context: TaskContext
    target: ClaimTarget
    shell_report: ShellReport | None
    """What the agent's shell said of the pending claim."""
    files: AttemptFiles | None
    """None where the files cannot be put back."""

    @property
    def state(self) -> TaskState:
        return self.context.task

    @property
    def is_testable(self) -> bool:
        target = self.target
        return not target.untested and (target.edits_in_text or target.by_shell or self.state.edits == Edits.SEEN)

    @property
    def scope(self) -> TaskScope:
        return self.state.scope

    def ending_of(self, reply: Reply) -> Ending:
        if self.target.edits_in_text:
            return "done"
        is_stopped = reply.finish_reason == "length" or reply.content.refuses  # neither is a claim
        return "working" if is_stopped else self.agent.ending(self.turn, reply.message)

    @property
    def is_at_opening(self) -> bool:
        """The user has the last word, and nothing has been done that a restart would undo."""
        is_untouched = self.state.edits < Edits.SEEN and not self.state.switches
        return is_untouched and bool(self.new_remarks)

    @cached_property
    def new_remarks(self) -> list[str]:
        """What the user has said since the model's last reply."""
        messages = self.turn.messages
        last_reply = next(
            (index for index in reversed(range(len(messages))) if messages[index]["role"] == "assistant"), -1
        )
        return [remark.text for remark in self.agent.remarks(self.turn) if remark.index > last_reply]

    @property
    def lost_feedback(self) -> Feedback | None:
        """That of this very request, if it is sent again because its reply never arrived."""
        last = self.context.session.feedback[-1] if self.context.session.feedback else None
        is_resend = last and (last.task, last.index) == (self.state.id, len(self.turn.messages))
        return last if is_resend and self.shell_report is None else None

    def first_unwatched(self) -> int:
        """The message from which on a loop is news."""
        if self.state.watched_from > len(self.turn.messages):  # a compaction has shortened the conversation
            self.state.watched_from = 0
        return max(self.state.watched_from, self.context.prompt.index + 1)

    async def model_conversation(self) -> list[Message]:
        """Without the abandoned turns, and with the feedback that the model was shown and the agent never saw."""
        session = self.context.session
        messages = await abandoned_turns.left_out(self.context.store, self.agent, self.turn, session.abandoned)
        was_cut = messages != list(self.turn.messages) if session.abandoned else False
        messages = history.with_feedback(messages, session.feedback)
        if session.abandoned and self.agent.transcript_elements:
            await transcripts.keep(self.context.store, session.abandoned[-1].task, messages if was_cut else None)
        return [*messages, *lost.messages] if (lost := self.lost_feedback) else messages


@dataclass(frozen=True)
class TaskLoader:
    workspaces: Workspaces
    store: Store
    keyless_store: Store
    """For requests that have no key to encrypt their sessions with."""

    async def load(self, request: Request, route: RouteSettings, agent: Agent, turn: Turn) -> LoadedTask:
        suite, store, output = route.suite(request.owner), self._store_of(request), None
        settings = suite.settings
        if settings.agent_shell and route.mode == "enforce":
            messages, output = agent_shell.without_own_calls(turn.messages, settings.test or "")
            turn = replace(turn, messages=messages or turn.messages)
        context = await load_context(
            store,
            request,
            turn.messages,
            agent.prompts(turn),
            follows_replies=route.may_restart or bool(route.task_limits),
        )
        task, is_shared = context.task, isinstance(self.store, SharedStore) and self.store.spans_machines
        task.pass_time(
            is_waiting_for_user=task.stage != "working" or bool(agent.user_text(turn, len(turn.messages) - 1))
        )
        trees = KeptTrees(workspaces=self.workspaces, store=store, is_shared=is_shared, owner=suite.owner, task=task)
        tracker = ChangeTracker(
            workspaces=self.workspaces,
            suite=suite,
            account=request.account,
            trees=trees,
            may_restart=route.may_restart,
            task=task,
        )
        target = await tracker.update(agent, turn, context.replies, may_use_shell=settings.agent_shell)
        has_report = output is not None and task.claim
        loaded = LoadedTask(
            agent=agent,
            turn=turn,
            context=context,
            target=target,
            shell_report=agent_shell.read(output or "", allows_old_failures=settings.allow_preexisting)
            if has_report
            else None,
            files=await _attempt_files(task, target, trees) if route.may_restart else None,
        )
        if loaded.files:
            await _note_prompt(loaded)
        return loaded

    async def load_side_request(
        self, request: Request, agent: Agent, turn: Turn
    ) -> tuple[Sequence[Message], Preparation]:
        """A summary must not tell of abandoned turns, and a sub-agent spends its task's money."""
        store = self._store_of(request)
        session, task, is_about_the_session = await load_for_side_request(
            store, request, turn.messages, agent.prompts(turn)
        )
        abandoned = session.abandoned if session else ()
        messages = await abandoned_turns.left_out(store, agent, turn, abandoned, is_side_request=True)
        if session and abandoned and agent.transcript_elements:
            messages = list(await transcripts.substituted(store, abandoned[-1].task, agent, messages))
        # Once a task is stopped, the summary or the title that comes before the next prompt must still be made.
        is_sub_agent = bool(turn.tools) and not is_about_the_session
        if task and (task.stage in ("working", "asking") or (task.stop_notices and is_sub_agent)):
            return messages, Preparation(charged_to=task.id, task_seconds=task.seconds)
        return messages, Preparation()

    def _store_of(self, request: Request) -> Store:
        return EncryptedStore(self.store, request.account.secrets) if request.account else self.keyless_store


async def _attempt_files(task: TaskState, target: ClaimTarget, trees: KeptTrees) -> AttemptFiles | None:
    checkout = target.checkout
    if not (checkout and checkout.baseline) or checkout.is_guess or target.edits_in_text or target.by_shell:
        return None
    files = AttemptFiles(task=task, checkout=checkout, baseline=checkout.baseline, trees=trees)
    if not task.edits:
        files.begin()
    else:
        with contextlib.suppress(Unverifiable):  # the next look takes in these changes too
            await files.observe()
    return files


async def _note_prompt(loaded: LoadedTask) -> None:
    task, context = loaded.state, loaded.context
    if loaded.is_at_opening:
        task.remarks = []
        await abandoned_turns.keep_opening(context.store, task.id, await loaded.model_conversation())
    else:
        task.remarks = list(dict.fromkeys([*task.remarks, *redaction.scrub(loaded.new_remarks)]))
