"""Takes up a request on a workspace route, before any model is called."""

from dataclasses import dataclass, replace

from passgate.agents import Agent, Turn
from passgate.checks import Check
from passgate.config.schema import RouteSettings
from passgate.engine.checking import Checker
from passgate.engine.done import finding, history, shell
from passgate.engine.done.following import Follower
from passgate.engine.done.looking import Lookout
from passgate.engine.done.stores import Sealed, SharedStore, Store
from passgate.engine.records import Request
from passgate.workspace.testing import Workspaces


@dataclass(frozen=True)
class Opener:
    workspaces: Workspaces
    store: Store
    unsealed: Store
    """For requests that have no key to seal theirs with."""

    async def follow(
        self, request: Request, route: RouteSettings, agent: Agent, turn: Turn, checker: Checker
    ) -> Follower:
        """Also gives the request its session, its task, and the conversation as the model knows it."""
        settings, output = route.workspace, None
        assert settings
        if settings.agent_shell:
            messages, output = shell.without_own_calls(turn.messages, settings.test or "")
            turn = replace(turn, messages=messages or turn.messages)
        account = request.account
        store = Sealed(self.store, account.secret) if account else self.unsealed
        thread = await finding.find_thread(store, request, turn.messages, agent.prompts(turn))
        lookout = Lookout(
            workspaces=self.workspaces,
            suite=route.suite(request.owner),
            account=account,
            store=store,
            shares_baselines=isinstance(self.store, SharedStore),
            task=thread.task,
        )
        view = await lookout.look(agent, turn, thread.replies, may_ask=settings.agent_shell and route.mode == "enforce")
        heard, reported = shell.read(output) if output is not None and thread.task.claim else (None, None)
        if reported == "failed" and settings.allow_preexisting:
            reason = "the agent's shell reports failures, which may be older than the task"
            heard = Check(verdict="unverified", reason=reason)
        follower = Follower(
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
