"""Judges each reply's code by the tests that stand in the request or its prompt."""

import asyncio
from collections.abc import Sequence
from dataclasses import replace

from passgate.checks import Candidate, Check, Unverifiable, VisibleTests
from passgate.policy import Outcome
from passgate.reasons import Reason
from passgate.records import Conclusion, Preparation, Request, Result, Verification
from passgate.upstream.replies import Reply
from passgate.verify.prompt.checker import Checker
from passgate.verify.verifier import Guard, reason_for_search_error


class PromptVerifier:
    def __init__(self, request: Request, checker: Checker) -> None:
        self._request = request
        self._checker = checker
        self.tests: VisibleTests | None = None
        self._untested = Reason("no_tests", "no visible tests")
        self._has_seen_lookup = False
        self._judged: list[tuple[Candidate, Check]] = []

    async def prepare(self) -> Preparation:
        request = self._request
        try:
            self.tests = await asyncio.to_thread(
                self._checker.find_tests, request.body["messages"], request.given_tests, request.language
            )
        except Exception as error:
            if isinstance(error, ValueError) and request.given_tests is not None:
                raise
            self._untested = reason_for_search_error(request, error)
        return Preparation(tests=self.tests, may_fail=bool(self.tests), may_race=bool(self.tests))

    async def check(self, reply: Reply, seconds: float | None) -> Verification:
        return await self.check_within(reply, Guard.of(self._request, seconds))

    async def check_within(self, reply: Reply, guard: Guard) -> Verification:
        if self.tests is None:
            return Verification(Check.unverified(self._untested))
        candidate = await guard.run(self._find_code(reply, self.tests))
        if isinstance(candidate, Check):
            return Verification(candidate)
        if earlier := next((check for other, check in self._judged if other == candidate), None):
            check = replace(earlier, flags=(*earlier.flags, "repeat"))
        else:
            check = await guard.run(self._checker.judge(candidate, self.tests, self._request.owner))
            self._judged.append((candidate, check))
        is_lookup = check.verdict == "passed" and "hardcoded" in check.flags
        return Verification(self._judge_lookup(check) if is_lookup else check, candidate)

    def _judge_lookup(self, check: Check) -> Check:
        """If the examples cover every case, a table is the right answer, and more retries would only repeat it."""
        is_first, self._has_seen_lookup = not self._has_seen_lookup, True
        check = replace(check, reason="the code only looks up the answers of the examples", reason_code="hardcoded")
        return (
            replace(check, verdict="failed", failure="tampered") if is_first else replace(check, verdict="unverified")
        )

    async def finish(self, result: Result, retried: Sequence[Outcome]) -> Conclusion:
        return Conclusion()

    async def _find_code(self, reply: Reply, tests: VisibleTests) -> Candidate | Check:
        content, body = reply.content, self._request.body
        if content.calls_tools:
            raise Unverifiable("the reply calls a tool", code="tool_call")
        if content.choices > 1:
            raise Unverifiable("the reply has several choices", code="ambiguous_reply")
        if content.refuses:
            raise Unverifiable("the model declined to answer", code="refusal")
        if candidate := await self._checker.candidate(content.text, tests):
            return candidate
        if body.get("tools") or body.get("functions"):
            raise Unverifiable("the reply holds no code, and the agent writes code through tools", code="tool_call")
        return Check(verdict="failed", failure="no_code", reason="the reply holds no code")
