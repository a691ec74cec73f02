"""Asks the policy for the next attempt, until one passes, the policy stops, or a limit is reached."""

import asyncio
import logging
import time
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Protocol

from passgate.checks import Check
from passgate.config import Config, Route
from passgate.engine import chaining, limits, obstacles
from passgate.engine.calls import Calling, Relay
from passgate.engine.faults import Fault
from passgate.engine.limits import Skipped
from passgate.engine.planning import plan
from passgate.engine.records import Call, Request, Result
from passgate.engine.resuming import Resumption, carried_on
from passgate.tasks import Action, Attempt, Attempts, Limits, Outcome, Task

log = logging.getLogger("passgate")

MOST_ATTEMPTS = 500


class Judge(Protocol):
    async def check(self, request: Request, call: Call, earlier: Sequence[Call], seconds: float | None) -> Check: ...


@dataclass(kw_only=True)
class Loop:
    config: Config
    route: Route
    caller: Calling
    checker: Judge
    result: Result
    relay: Relay | None = None
    resumption: Resumption | None = None
    answered: list[Outcome] = field(default_factory=list)
    """The outcomes after which the policy asked for more."""
    _first_model: str | None = None
    _bounced: Attempt | None = None
    _overflow: Fault | None = None

    async def run(self) -> None:
        request = self.result.request
        resumption = self.resumption or Resumption(seed=int(request.id[:8], 16))
        params = {key: value for key, value in request.body.items() if key != "messages"}
        task = Task(messages=request.body["messages"], params=params, tests=request.tests, seed=resumption.seed)
        try:
            attempts = self.route.start(task)
            attempt = self._resume(attempts, task, resumption)
            for _ in range(1 if request.is_chained else MOST_ATTEMPTS):
                if (outcome := await self._attempt(attempt)) is None:
                    return
                attempt = attempts.send(outcome)
                self.answered.append(outcome)
        except StopIteration:
            pass
        except Exception as error:  # whatever replies there are can still be served
            log.exception("policy %s broke on request %s", self.result.policy, request.id)
            self.result.stopped_because = f"the policy broke: {type(error).__name__}: {error}"
        if all(call.fault and call.fault.kind == "overflow" for call in self.result.calls):
            self.result.client_fault = self._overflow  # an agent shortens its history on seeing this

    def _resume(self, attempts: Attempts, task: Task, resumption: Resumption) -> Attempt:
        attempt = next(attempts)
        self._first_model = attempt.model
        with suppress(StopIteration):  # the config has changed since, so its last attempt sees the task out
            for past in resumption.outcomes:
                attempt = carried_on(attempts.send(past.of_attempt(attempt)), task.messages)
        if resumption.news:
            self._bounced, outcome = attempt, resumption.news.of_attempt(attempt)
            attempt = attempts.send(outcome)
            self.answered.append(outcome)
        return attempt

    async def _attempt(self, attempt: Attempt) -> Outcome | None:
        """What to tell the policy, or None if the request is settled."""
        request, earlier = self.result.request, list(self.result.calls)
        try:
            call = self._plan(attempt)
            if wait := obstacles.wait_before(call, earlier):
                await asyncio.sleep(wait)
                call = self._plan(attempt)
        except Skipped as skipped:
            self.result.stopped_because = str(skipped)
            return Outcome(attempt=attempt, check=Check(verdict="failed", failure="upstream", reason=str(skipped)))

        asked, began = dict(call.params), time.monotonic()
        self.result.calls.append(call)
        self.result.stopped_because = None
        try:
            await self.caller(request, call, self.relay)
            chaining.adopt_cost(call)
            if call.fault:
                call.check = self._blame(call, call.fault)
            else:
                call.check = await self.checker.check(request, call, earlier, self._left().seconds)
        finally:
            call.seconds += time.monotonic() - began

        if call.check is None or call.check.verdict != "failed" or call.relayed or call.is_final:
            return None
        reply = call.reply.content.text if call.reply else None
        return Outcome(
            attempt=attempt,
            check=call.check,
            params=asked,
            reply=reply,
            candidate=call.candidate,
            cost=call.cost,
            kept=call.is_kept,
        )

    def _plan(self, attempt: Attempt) -> Call:
        request, earlier = self.result.request, self.result.calls
        model = self.config.model(attempt.model)
        if model is None:
            raise LookupError(f'it asked for "{attempt.model}", which is not a model in the config')
        call = plan(request, attempt, model, earlier, escalated=attempt.model != self._first_model)
        if self._bounced and not earlier:
            call.action = _action_after(self._bounced, attempt)
        if overflow := obstacles.overflow(call):
            self._overflow = overflow
            raise Skipped(overflow.message)
        limits.reserve(call, self._left(), earlier)
        if attempt.limits:
            limits.reserve(call, attempt.limits, earlier)
        if self.route.retry_seconds and earlier:
            deadline = Limits(seconds=self.route.retry_seconds)
            limits.reserve(call, limits.remaining(deadline, (), request.elapsed), earlier)
        obstacles.rule_out(call, earlier)
        return call

    def _left(self) -> Limits:
        return limits.remaining(self.route.settings.limits, self.result.calls, self.result.request.elapsed)

    def _blame(self, call: Call, fault: Fault) -> Check | None:
        """A fault is the client's own if the first model rejects what the client itself sent."""
        calls = self.result.calls
        rejected = fault.kind == "bad_request" or (fault.kind == "denied" and self.config.upstream)
        if rejected and call.attempt.model == calls[0].attempt.model and not any(other.reply for other in calls):
            self.result.client_fault = fault
            return None
        if fault.kind == "overflow":
            self._overflow = fault
        return Check(verdict="failed", failure="upstream", reason=fault.message)


def _action_after(bounced: Attempt, attempt: Attempt) -> Action:
    if attempt.model != bounced.model:
        return "escalate"
    return "resample" if list(attempt.messages) == list(bounced.messages) else "repair"
