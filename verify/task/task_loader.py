"""Loads the task that a request on a workspace route belongs to, and brings it up to date."""

from dataclasses import dataclass, replace

from passgate.config.schema import RouteSettings
from passgate.policy import Message
from passgate.records import Request
from passgate.verify.task import agent_shell, history
from passgate.verify.task.agent_shell import ShellReport
from passgate.verify.task.change_tracker import ChangeTracker, ClaimTarget
from passgate.verify.task.session_state import Feedback, TaskState
from passgate.verify.task.session_stores import EncryptedStore, SharedStore, Store
from passgate.verify.task.task_context import TaskContext, load_context
from passgate.verify.turns.agent import Agent
from passgate.verify.turns.turn import Turn
from passgate.verify.workspace.workspaces import Workspaces


@dataclass(frozen=True, kw_only=True)
class LoadedTask:
    turn: Turn
    """Without the gate's own calls to the agent's shell."""
    context: TaskContext
    target: ClaimTarget
    shell_report: ShellReport | None
    """What the agent's shell said of the pending claim."""

    @property
    def state(self) -> TaskState:
        return self.context.task

    @property
    def lost_feedback(self) -> Feedback | None:
        """That of this very request, if it is sent again because its reply never arrived."""
        last = self.context.session.feedback[-1] if self.context.session.feedback else None
        is_resend = last and (last.task, last.index) == (self.state.id, len(self.turn.messages))
        return last if is_resend and self.shell_report is None else None

    def model_conversation(self) -> list[Message]:
        """With the feedback that the model was shown, and the agent never saw."""
        messages = history.with_feedback(self.turn.messages, self.context.session.feedback)
        return [*messages, *lost.messages] if (lost := self.lost_feedback) else messages


@dataclass(frozen=True)
class TaskLoader:
    workspaces: Workspaces
    store: Store
    keyless_store: Store
    """For requests that have no key to encrypt their sessions with."""

    async def load(self, request: Request, route: RouteSettings, agent: Agent, turn: Turn) -> LoadedTask:
        settings, output = route.workspace, None
        assert settings
        if settings.agent_shell:
            messages, output = agent_shell.without_own_calls(turn.messages, settings.test or "")
            turn = replace(turn, messages=messages or turn.messages)
        store = EncryptedStore(self.store, request.account.secret) if request.account else self.keyless_store
        context = await load_context(store, request, turn.messages, agent.prompts(turn))
        tracker = ChangeTracker(
            workspaces=self.workspaces,
            suite=route.suite(request.owner),
            account=request.account,
            store=store,
            shares_baselines=isinstance(self.store, SharedStore),
            task=context.task,
        )
        may_use_shell = settings.agent_shell and route.mode == "enforce"
        target = await tracker.update(agent, turn, context.replies, may_use_shell=may_use_shell)
        has_report = output is not None and context.task.claim
        report = agent_shell.read(output or "", allows_old_failures=settings.allow_preexisting) if has_report else None
        return LoadedTask(turn=turn, context=context, target=target, shell_report=report)
