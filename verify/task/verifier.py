"""One request of an agent's task: whether its reply is a claim, and the verdict on that."""

import asyncio
from collections.abc import Mapping, Sequence
from dataclasses import replace

from passgate.checks import Check, Unverifiable
from passgate.config.schema import RouteSettings
from passgate.policy import Outcome
from passgate.policy_history import PastOutcome, PolicyHistory
from passgate.reasons import Reason
from passgate.records import Conclusion, Preparation, Request, Result, Verification
from passgate.records.verification import TestedIn
from passgate.upstream.replies import Reply
from passgate.verify.prompt.verifier import PromptVerifier
from passgate.verify.task import agent_shell, run_observer, secret_scrubbing
from passgate.verify.task.change_tracker import ClaimTarget
from passgate.verify.task.concluder import Concluder, without_proof
from passgate.verify.task.session_state import Edits
from passgate.verify.task.task_loader import LoadedTask
from passgate.verify.turns.turn import DoesNotApply, Ending, text_of
from passgate.verify.verifier import Guard, reason_for_search_error
from passgate.verify.workspace.snapshots import Snapshot

_NO_EDIT = Reason("no_edit", "the reply holds no edit")
_NO_CHANGE = Reason("no_change", "the task changed no file")
_NO_CLAIM: dict[Ending, Reason] = {
    "working": Reason("task_under_way", "the task is under way"),
    "done_with_edits": Reason(
        "task_under_way", "the reply may edit files as it finishes, so its work was not yet there to test"
    ),
}


class TaskVerifier:
    def __init__(
        self, request: Request, route: RouteSettings, task: LoadedTask, in_prompt: PromptVerifier | None
    ) -> None:
        """`in_prompt` is for tests that stand in the prompt, while the workspace is untouched."""
        self._request, self._settings, self._agent = request, route.suite().settings, task.agent
        self._in_prompt = in_prompt
        self._task, self._state, self._turn = task, task.state, task.turn
        self._is_enforced = route.mode == "enforce"
        self._concluder = Concluder(request, route, task)
        self._failures = self._concluder.failures

    @property
    def _target(self) -> ClaimTarget:
        return self._task.target

    async def _await_baseline(self) -> None:
        if pending := self._target.pending:
            try:
                self._task.target = await asyncio.shield(pending)
            except Exception as error:
                why = reason_for_search_error(self._request, error)
                self._task.target = ClaimTarget(edits_in_text=False, untested=why)

    @property
    def _tests_in(self) -> TestedIn:
        return "agent" if self._target.by_shell else "workspace"

    @property
    def _has_prompt_tests(self) -> bool:
        return bool(self._in_prompt and self._in_prompt.tests)

    async def prepare(self) -> Preparation:
        state, report, new_failure = self._state, self._task.shell_report, None
        tests = (await self._in_prompt.prepare()).tests if self._in_prompt else None
        needs_call = report is None or (report.check.verdict == "failed" and self._may_bounce())
        if needs_call and self._is_enforced and report and (claim := state.claim):
            failure = await self._scrubbed(report.check)
            self._failures.append(failure)
            reply = text_of(claim.message)
            new_failure = PastOutcome(check=failure, params=claim.params, reply=reply, cost=claim.cost, kept=True)
        return Preparation(
            tests=tests,
            may_fail=bool(tests) or self._task.is_testable,
            # Claims are about one tree on disk, so only edits in text can be tried side by side.
            may_race=self._target.edits_in_text and self._task.is_testable,
            tests_in=self._tests_in if self._task.is_testable else None,
            needs_call=needs_call,
            history=PolicyHistory(
                seed=int(state.id[:8], 16), outcomes=list(state.outcomes), new_failure=new_failure, spent=state.spent
            ),
            task=state.id,
            prompt=state.prompt,
            charged_to=state.id,
            task_seconds=state.seconds,
            restart=None if self._target.edits_in_text else self._concluder.restart,
            before_reply=self._await_baseline,
        )

    async def check(self, reply: Reply, seconds: float | None) -> Verification:
        # Each step has the deadline, so that one which runs out of time still tells what it was testing.
        verified = await Guard.of(self._request, None).run(self._check(reply, Guard.of(self._request, seconds)))
        verified = Verification(verified) if isinstance(verified, Check) else verified
        if self._state.observation and not verified.tested_in:
            flags = (*verified.check.flags, *run_observer.flags(self._state.observation))
            return replace(verified, check=replace(verified.check, flags=flags))
        return verified

    async def _check(self, reply: Reply, guard: Guard) -> Verification:
        await self._await_baseline()
        ending = self._task.ending_of(reply)
        verified = None
        if self._task.is_testable and self._target.edits_in_text:
            verified = await self._check_claim_in_text(reply, guard)
        elif self._task.is_testable:
            verified = await self._check_claim_on_disk(ending, guard)
        if verified is None and self._in_prompt and self._has_prompt_tests:
            return await self._in_prompt.check_within(reply, guard)
        if verified is None:
            untouched = _NO_EDIT if self._target.edits_in_text else _NO_CHANGE
            return Verification(Check.unverified(self._target.untested or _NO_CLAIM.get(ending, untouched)))
        if verified.tested_in:
            verified = replace(verified, check=await self._scrubbed(verified.check))
        if verified.check.reason_code == "no_proof":
            verified = self._ask_once_for_proof(verified)
        if verified.is_on_disk:
            self._concluder.restarter.note_claim(verified.check, reply)
        if verified.check.verdict == "failed":
            verified = replace(verified, is_final=verified.is_final or not self._may_bounce())
            self._failures.append(verified.check)
        return verified

    async def _scrubbed(self, check: Check) -> Check:
        if self._target.checkout:
            await asyncio.to_thread(secret_scrubbing.note_secret_files, self._target.checkout.root)
        return await asyncio.to_thread(secret_scrubbing.scrubbed, check)

    def _ask_once_for_proof(self, verified: Verification) -> Verification:
        may_ask = (
            self._is_enforced and self._may_bounce() and not (self._state.was_asked_for_proof or verified.is_final)
        )
        self._state.was_asked_for_proof = True
        return verified if may_ask else replace(verified, check=without_proof(verified.check))

    def _may_bounce(self) -> bool:
        return self._state.bounces + len(self._failures) < self._settings.bounces

    async def _check_claim_on_disk(self, ending: Ending, guard: Guard) -> Verification:
        if ending in _NO_CLAIM:
            return Verification(Check.unverified(_NO_CLAIM[ending]))
        if ending == "question" and not self._failures:
            return Verification(Check.unverified(Reason("question", "the reply is a question to the user")))
        checkout, candidate = self._target.checkout, None
        if self._failures:  # no tool has run since
            check = replace(self._failures[-1], flags=(*self._failures[-1].flags, "repeat"))
        elif checkout and not self._target.by_shell:
            candidate, check = await checkout.judge_disk(self._task.scope, guard)
            if check.reason_code == "no_change" and self._state.switches:  # the work was undone, and not redone
                check = replace(check, verdict="failed", failure="no_code")
        else:
            check = await guard.run(self._ask_agent_to_test())
        return Verification(check, candidate, self._tests_in, is_on_disk=True, is_final=ending == "question")

    async def _ask_agent_to_test(self) -> Check:
        if not self._is_enforced:  # the conclusion should have judged this claim
            raise Unverifiable("the agent's own test runs could not be read", code="internal_error")
        command = agent_shell.command(self._settings.test or "")
        self._concluder.shell_call = self._agent.shell_call(self._turn, command, agent_shell.call_id())
        if self._concluder.shell_call is None:
            detail = "the proxy cannot see the files, and the agent offers no shell tool"
            raise Unverifiable(detail, code="workspace_unavailable")
        return Check.unverified(Reason("awaiting_agent_shell", "the agent was asked to run the tests"))

    async def _check_claim_in_text(self, reply: Reply, guard: Guard) -> Verification | None:
        """None if the reply edits nothing of the workspace."""
        checkout = self._target.checkout
        assert checkout and checkout.before
        edits = await guard.run(self._read_edits(reply, checkout.before))
        if isinstance(edits, Check):
            return Verification(edits, tested_in="workspace" if edits.verdict == "failed" else None)
        if not edits or (self._has_prompt_tests and not any(path in checkout.before.paths for path in edits)):
            if self._failures and not self._has_prompt_tests:  # words must not displace an edit, however poor
                check = Check(verdict="failed", failure="no_code", reason=_NO_EDIT.detail, reason_code=_NO_EDIT.code)
                return Verification(check, tested_in="workspace")
            return None
        self._state.note(Edits.SEEN)
        candidate, check = await checkout.judge_copy(edits, self._task.scope, guard)
        return Verification(check, candidate, "workspace", edits=edits)

    async def _read_edits(self, reply: Reply, files: Snapshot) -> Mapping[str, bytes | None] | Check:
        if reply.finish_reason == "length" and not self._has_prompt_tests:
            raise Unverifiable("the reply was cut off by the length limit", code="reply_truncated")
        try:
            return await asyncio.to_thread(self._agent.edits, self._turn, reply.content.text, files)
        except DoesNotApply as error:
            return Check(verdict="failed", failure="no_code", reason=str(error), flags=("unapplied",))

    async def finish(self, result: Result, retried: Sequence[Outcome]) -> Conclusion:
        await self._await_baseline()
        return await self._concluder.finish(result, retried)
