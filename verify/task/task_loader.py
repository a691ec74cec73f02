"""Takes up a request on a workspace route, before any model is called."""

from dataclasses import dataclass, replace

from passgate.checks import Check
from passgate.config.schema import RouteSettings
from passgate.engine.records import Request
from passgate.verify.prompt.checker import Checker
from passgate.verify.task import agent_shell, history, task_context
from passgate.verify.task.change_tracker import ChangeTracker
from passgate.verify.task.session_stores import EncryptedStore, SharedStore, Store
from passgate.verify.task.verifier import TaskVerifier
from passgate.verify.turns.agent import Agent
from passgate.verify.turns.turn import Turn
from passgate.verify.workspace.workspaces import Workspaces


@dataclass(frozen=True)
class TaskLoader:
    workspaces: Workspaces
    store: Store
    unsealed: Store
    """For requests that have no key to seal theirs with."""

    async def follow(
        self, request: Request, route: RouteSettings, agent: Agent, turn: Turn, checker: Checker
    ) -> TaskVerifier:
        """Also gives the request its session, its task, and the conversation as the model knows it."""
        settings, output = route.workspace, None
        assert settings
        if settings.agent_shell:
            messages, output = agent_shell.without_own_calls(turn.messages, settings.test or "")
            turn = replace(turn, messages=messages or turn.messages)
        account = request.account
        store = EncryptedStore(self.store, account.secret) if account else self.unsealed
        thread = await task_context.find_thread(store, request, turn.messages, agent.prompts(turn))
        lookout = ChangeTracker(
            workspaces=self.workspaces,
            suite=route.suite(request.owner),
            account=account,
            store=store,
            shares_baselines=isinstance(self.store, SharedStore),
            task=thread.task,
        )
        view = await lookout.look(agent, turn, thread.replies, may_ask=settings.agent_shell and route.mode == "enforce")
        heard, reported = agent_shell.read(output) if output is not None and thread.task.claim else (None, None)
        if reported == "failed" and settings.allow_preexisting:
            reason = "the agent's shell reports failures, which may be older than the task"
            heard = Check(verdict="unverified", reason=reason)
        follower = TaskVerifier(
            settings=settings,
            agent=agent,
            turn=turn,
            thread=thread,
            store=store,
            checker=checker,
            view=view,
            heard=heard,
            reported=reported,
        )
        request.session, request.task, request.prompt = thread.session.id, thread.task.id, thread.task.prompt
        request.body = {**request.body, "messages": history.with_feedback(turn.messages, thread.session.feedback)}
        if lost := follower.lost_feedback:
            request.body["messages"].extend(lost.messages)
        return follower
