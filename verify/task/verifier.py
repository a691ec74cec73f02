"""One request of an agent's task: whether to hold its reply, what that reply is worth, and what to remember."""

import asyncio
from collections.abc import Sequence
from dataclasses import dataclass, field, replace

from passgate import policy_history
from passgate.checks import Check, Unverifiable
from passgate.engine.records import Call, Request, Result
from passgate.policy import Message, Outcome
from passgate.policy_history import PastOutcome, Resumption
from passgate.upstream import replies
from passgate.verify.prompt.checker import Checker, guarded
from passgate.verify.task import agent_shell, directives, history
from passgate.verify.task.change_tracker import ClaimTarget
from passgate.verify.task.session_state import Edits, Feedback, PendingClaim, Stage
from passgate.verify.task.session_stores import Store
from passgate.verify.task.task_context import TaskContext
from passgate.verify.turns.agent import Agent
from passgate.verify.turns.turn import DoesNotApply, Ending, Turn, text_of
from passgate.verify.workspace.settings import WorkspaceSettings
from passgate.verify.workspace.workspaces import TaskScope

MOST_FEEDBACK = 50
NO_EDIT = "the reply holds no edit"
_NO_CLAIM: dict[Ending, str] = {
    "working": "the task is under way",
    "done_with_edits": "the reply may edit files as it finishes, so its work was not yet there to test",
}


@dataclass(kw_only=True)
class TaskVerifier:
    settings: WorkspaceSettings
    agent: Agent
    turn: Turn
    thread: TaskContext
    store: Store
    checker: Checker
    """For tests that stand in the prompt, while the workspace is untouched."""
    view: ClaimTarget
    heard: Check | None = None
    """What the agent's shell said of the claim that is held."""
    reported: str | None = None
    _failures: list[Check] = field(default_factory=list)
    _shell_call: Message | None = None
    _ending: Ending = "working"

    @property
    def holds(self) -> bool:
        view = self.view
        return not view.untested_because and (self.in_text or view.by_shell or self.thread.task.edits == Edits.SEEN)

    @property
    def in_text(self) -> bool:
        return self.view.in_text

    @property
    def may_race(self) -> bool:
        """Claims are about one tree on disk, so only edits in text can be tried side by side."""
        return self.in_text and self.holds

    @property
    def needs_a_call(self) -> bool:
        return self.heard is None or (self.heard.verdict == "failed" and self._may_bounce(0))

    @property
    def lost_feedback(self) -> Feedback | None:
        """That of this very request, if it is sent again because its reply never arrived."""
        last = self.thread.session.feedback[-1] if self.thread.session.feedback else None
        is_resend = last and (last.task, last.index) == (self.thread.task.id, len(self.turn.messages))
        return last if is_resend and self.heard is None else None

    def resumption(self) -> Resumption:
        task, news = self.thread.task, None
        if self.heard and task.claim:
            claim = task.claim
            self._failures.append(self.heard)
            said = text_of(claim.message)
            news = PastOutcome(check=self.heard, params=claim.params, reply=said, cost=claim.cost, kept=True)
        return Resumption(seed=int(task.id[:8], 16), outcomes=task.outcomes, news=news)

    async def check(self, request: Request, call: Call, earlier: Sequence[Call], seconds: float | None) -> Check:
        check = await guarded(self._check(request, call, earlier), request, seconds)
        if check.verdict == "failed" and call.tested_in:
            call.is_final = call.is_final or not self._may_bounce(len(self._failures))
            self._failures.append(check)
        return check

    def _may_bounce(self, in_this_request: int) -> bool:
        return self.thread.task.bounces + in_this_request < self.settings.bounces

    async def _check(self, request: Request, call: Call, earlier: Sequence[Call]) -> Check:
        assert call.reply
        self._ending = self._ending_of(call.reply)
        if self.holds and (check := await (self._check_edits(request, call) if self.in_text else self._at_claim(call))):
            return check
        if request.tests:
            return await self.checker.judge_reply(request, call, earlier)
        untouched = NO_EDIT if self.in_text else "the task changed no file"
        raise Unverifiable(self.view.untested_because or _NO_CLAIM.get(self._ending, untouched))

    async def _at_claim(self, call: Call) -> Check:
        assert call.reply
        if self._ending in _NO_CLAIM:
            raise Unverifiable(_NO_CLAIM[self._ending])
        if self._ending == "question" and not self._failures:
            raise Unverifiable("the reply is a question to the user")
        call.tested_in = "agent" if self.view.by_shell else "workspace"
        call.is_kept, call.is_final = True, self._ending == "question"
        if self._failures:  # no tool has run since
            return replace(self._failures[-1], flags=(*self._failures[-1].flags, "repeat"))
        if self.view.site and not self.view.by_shell:
            call.candidate, check = await self.view.site.judge_disk(self._brief)
            return check
        self._shell_call = self.agent.shell_call(
            self.turn, agent_shell.command(self.settings.test or ""), agent_shell.call_id()
        )
        if self._shell_call is None:
            raise Unverifiable("the proxy cannot see the files, and the agent offers no shell tool")
        raise Unverifiable("the agent was asked to run the tests")

    async def _check_edits(self, request: Request, call: Call) -> Check | None:
        site = self.view.site
        assert call.reply and site and site.before
        files = site.before
        if call.reply.finish_reason == "length" and not request.tests:
            raise Unverifiable("the reply was cut off by the length limit")
        try:
            edits = await asyncio.to_thread(self.agent.edits, self.turn, call.reply.content.text, files)
        except DoesNotApply as error:
            call.tested_in = "workspace"
            return Check(verdict="failed", failure="no_code", reason=str(error), flags=("unapplied",))
        if not edits or (request.tests and not any(path in files.paths for path in edits)):
            if self._failures and not request.tests:  # words must not displace an edit, however poor
                call.tested_in = "workspace"
                return Check(verdict="failed", failure="no_code", reason=NO_EDIT)
            return None
        call.tested_in = "workspace"
        self.thread.task.note(Edits.SEEN)
        call.candidate, check = await site.judge_copy(edits, self._brief)
        return check

    @property
    def _brief(self) -> TaskScope:
        task = self.thread.task
        return TaskScope(
            prompt=task.prompt, commands=task.commands, tests_may_change=directives.lets_tests_change(task.prompt)
        )

    async def finish(self, result: Result, answered: Sequence[Outcome]) -> None:
        """`answered` are the outcomes to which the policy replied with a further attempt."""
        task, served = self.thread.task, result.served
        held, task.claim = task.claim, None
        result.reported = self.reported
        if served and served.reply:
            still_fails = bool(served.check and served.check.verdict == "failed" and served.tested_in)
            result.bounces = len(self._failures) - still_fails
            self._remember(result, served, answered)
        elif held and self.heard:  # whatever else went wrong, the claim is a reply
            result.client_fault, result.own_check, result.free_like = None, self.heard, held.cost
            result.own_reply = _made(result, held.message, held)
            self._ending = "done"
        task.bounces += result.bounces or 0
        is_judged = self.holds or bool(self.view.untested_because) or not task.origin
        await self._save(served.reply if served else None, may_settle=is_judged and result.verdict != "failed")

    async def pass_on(self, reply: replies.Reply) -> None:
        """Remember a reply that has gone out unchecked: the agent's next request will not wait for a check."""
        self._ending = self._ending_of(reply)
        await self._save(reply, may_settle=True)

    async def _save(self, reply: replies.Reply | None, *, may_settle: bool) -> None:
        task = self.thread.task
        if reply and not self.in_text:
            task.note(Edits.of(self.agent.changes_files(self.turn, reply.message)))
        task.stage = self._stage(may_settle)
        await self.thread.save(self.store, reply.message if reply else None)

    def _stage(self, may_settle: bool) -> Stage:
        if self._ending in _NO_CLAIM or self.thread.task.claim:  # an agent whose edit fails does not finish
            return "working"
        if self._ending == "question":
            return "asking" if self.holds else "ended"
        return "settled" if may_settle else "ended"

    def _ending_of(self, reply: replies.Reply) -> Ending:
        if self.in_text:
            return "done"
        is_stopped = reply.finish_reason == "length" or reply.content.refuses  # neither is a claim
        return "working" if is_stopped else self.agent.ending(self.turn, reply.message)

    def _remember(self, result: Result, served: Call, answered: Sequence[Outcome]) -> None:
        assert served.reply
        task, session, message = self.thread.task, self.thread.session, served.reply.message
        said = list(session.feedback.pop().messages) if self.lost_feedback else []
        if any(outcome.kept for outcome in answered):
            task.outcomes += map(PastOutcome.of, answered)
            said += map(dict, policy_history.added(served.attempt, result.request.body["messages"]))
        if said:
            given = Feedback(index=len(self.turn.messages), anchor=history.anchor(message), messages=said, task=task.id)
            session.feedback = [*session.feedback, given][-MOST_FEEDBACK:]
        if self._shell_call:
            task.claim = PendingClaim(
                message=message,
                model=served.model.model,
                params=policy_history.varied(served.params),
                usage=served.usage,
                cost=served.cost,
            )
            result.own_reply = _made(result, self._shell_call, task.claim)


def _made(result: Result, message: Message, claim: PendingClaim) -> replies.Reply:
    """It has the claim's usage, since agents size their context by that."""
    return replies.made(message, claim.usage, claim.model, stream=bool(result.request.body.get("stream")))
