"""Takes up a request on a workspace route, before any model is called."""

import asyncio
from dataclasses import dataclass, replace

from passgate.agents import Agent, Turn
from passgate.checks import Check, Unverifiable
from passgate.config.schema import RouteSettings
from passgate.engine.checking import Checker
from passgate.engine.done import baselines, finding, history, shell, wishes
from passgate.engine.done.following import Follower
from passgate.engine.done.roots import choose_root
from passgate.engine.done.site import Site
from passgate.engine.done.stores import Sealed, SharedStore, Store
from passgate.engine.records import Request
from passgate.workspace.testing import Suite, Workspaces


def suite_of(route: RouteSettings, owner: str = "") -> Suite:
    assert route.workspace
    return Suite(
        settings=route.workspace, image=route.sandbox.image, apt=route.sandbox.apt, pip=route.sandbox.pip, owner=owner
    )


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
        roots = [root for root in settings.roots if account is None or account.allows_root(root)]
        thread = await finding.find_thread(store, request, turn.messages, agent.prompts(turn))
        follower = Follower(
            settings=settings,
            agent=agent,
            turn=turn,
            thread=thread,
            store=store,
            owner=request.owner,
            roots=roots,
            checker=checker,
        )
        try:
            if thread.task.skipped:
                raise Unverifiable(f"the prompt says {wishes.SKIP_WORD}")
            await self._look(follower, route)
        except Unverifiable as error:
            follower.untested_because = str(error)
        if output is not None and thread.task.claim:
            follower.heard, follower.reported = shell.read(output)
            if follower.reported == "failed" and settings.allow_preexisting:
                reason = "the agent's shell reports failures, which may be older than the task"
                follower.heard = Check(verdict="unverified", reason=reason)
        request.session, request.task, request.prompt = thread.session.id, thread.task.id, thread.task.prompt
        request.body = {**request.body, "messages": history.with_feedback(turn.messages, thread.session.feedback)}
        if lost := follower.lost_feedback:
            request.body["messages"].extend(lost.messages)
        return follower

    async def _look(self, follower: Follower, route: RouteSettings) -> None:
        agent, turn, task = follower.agent, follower.turn, follower.thread.task
        follower.in_text = agent.edits_in_text(turn)
        writes = set() if follower.in_text else {agent.changes_files(turn, reply) for reply in follower.thread.replies}
        writes |= {True} if task.has_written else {None} if task.has_acted else set()
        may_ask = follower.settings.agent_shell and route.mode == "enforce" and not follower.in_text
        try:
            if not task.is_unseen:
                await self._look_on_disk(follower, route, writes)
        except Unverifiable:
            if not may_ask:
                raise
            task.is_unseen = True in writes
        # Edits that left no trace here were made on another machine.
        is_elsewhere = True in writes and not task.has_changed and agent.folder(turn) is None
        follower.by_shell = may_ask and (task.is_unseen or is_elsewhere)

    async def _look_on_disk(self, follower: Follower, route: RouteSettings, writes: set[bool | None]) -> None:
        task = follower.thread.task
        site = follower.site = await self._site(follower, route, has_acted=bool(writes - {False}))
        if task.origin and (origin := self.workspaces.recall(task.origin)) and origin.root == site.root.resolve():
            site.origin = origin
        if site.is_guess and (follower.in_text or history.may_have_committed(follower.thread.replies)):
            site.baseline = None  # the last commit may be the task's own
        # Against a guessed baseline, a difference may be the person's own work.
        if not task.has_changed and (True in writes or (None in writes and not site.is_guess)):
            task.has_changed = await site.has_changed()
        if task.has_changed or follower.in_text:
            site.warm()

    async def _site(self, follower: Follower, route: RouteSettings, *, has_acted: bool) -> Site:
        task, roots = follower.thread.task, follower.roots
        if follower.settings.roots and not roots:
            raise Unverifiable("this key may not use the route's workspace")
        root = await asyncio.to_thread(choose_root, roots, follower.agent.folder(follower.turn))
        site = Site(workspaces=self.workspaces, suite=suite_of(route, follower.owner), root=root, baseline=None)
        if follower.in_text:
            site.before = await self.workspaces.snapshot(root)
        if not (has_acted or task.has_changed):  # until then, whatever changes is the person's own work
            site.baseline = site.before or await self.workspaces.snapshot(root)
            if task.baseline != site.baseline.id and isinstance(self.store, SharedStore):
                key = history.digest(follower.owner, site.baseline.id)
                await baselines.share(follower.store, key, site.baseline, await self.workspaces.committed(root))
            task.baseline = site.baseline.id
        elif task.baseline and (known := self.workspaces.recall(task.baseline)):
            site.baseline = known
        else:
            committed = await self.workspaces.committed(root)
            shared = await baselines.fetch(
                follower.store, history.digest(follower.owner, task.baseline), root, committed
            )
            site.is_guess = shared is None or shared.id != task.baseline
            site.baseline = committed if site.is_guess else shared
        return site
