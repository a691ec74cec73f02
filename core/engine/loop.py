"""Asks the policy for the next attempt, until one passes, the policy stops, or a limit is reached."""

import asyncio
import logging
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace

from passgate.engine.attempt_runner import AttemptRunner
from passgate.engine.policy_driver import PolicyDriver
from passgate.policy import Attempt, Outcome, Task
from passgate.policy_history import PolicyHistory, with_conversation
from passgate.reasons import Reason
from passgate.records import Call, Skipped
from passgate.upstream.wire.values import without

log = logging.getLogger("passgate")

MAX_ATTEMPTS = 500


class Loop:
    def __init__(self, runner: AttemptRunner) -> None:
        self._runner = runner
        self._result = runner.result
        self._retried: list[Outcome] = []

    async def run(self) -> Sequence[Outcome]:
        """Returns the outcomes after which the policy asked for more."""
        result, request = self._result, self._result.request
        history = result.preparation.history or PolicyHistory(seed=int(request.id[:8], 16))
        params = without(request.body, ["messages"])
        task = Task(messages=request.body["messages"], params=params, tests=result.preparation.tests, seed=history.seed)
        try:
            policy = PolicyDriver(self._runner.route.start(task))
            self._resume(policy, task, history)
            while len(self._retried) < MAX_ATTEMPTS and not (request.is_chained and result.calls):
                if (outcomes := await self._next(policy)) is None:
                    return self._retried
                if self._runner.is_halted:
                    break
                for outcome in outcomes:
                    self._tell(policy, outcome)
        except StopIteration:
            pass
        except Exception as error:  # whatever replies there are can still be served
            log.exception("policy %s broke on request %s", result.policy, request.id)
            result.stop_reason = Reason("policy_error", f"the policy broke: {type(error).__name__}: {error}")
        self._runner.give_up()
        return self._retried

    def _tell(self, policy: PolicyDriver, outcome: Outcome) -> None:
        policy.answer(outcome)
        self._retried.append(outcome)

    def _resume(self, policy: PolicyDriver, task: Task, history: PolicyHistory) -> None:
        self._runner.first_model = policy.pending[0].model
        with suppress(StopIteration):  # the config has changed since, so its last attempt sees the task out
            for past in history.outcomes:
                policy.answer(past.of_attempt(policy.pending[0]))
                policy.pending[0] = with_conversation(policy.pending[0], task.messages)
        if history.new_failure:
            self._runner.bounced = policy.pending[0]
            self._tell(policy, history.new_failure.of_attempt(policy.pending[0]))

    async def _next(self, policy: PolicyDriver) -> Sequence[Outcome] | None:
        """What to tell the policy of its first pending attempts, or None if the request is settled."""
        may_race = self._result.preparation.may_race and len(policy.pending) > 1
        if may_race and (outcomes := await self._race(policy)) != []:
            return outcomes
        try:
            call = await self._runner.admit(policy.pending[0], policy.place)
        except Skipped as skipped:
            return [self._runner.skip(policy.pending[0], skipped.reason)]
        outcome = await self._runner.run(call)
        return [outcome] if outcome else None

    async def _race(self, policy: PolicyDriver) -> list[Outcome] | None:
        """As many as the limits admit, which may be none. The first pass wins."""
        racers: dict[asyncio.Task[Outcome | None], Call] = {}
        is_request_cancelled, count = False, len(policy.pending)
        share = self._runner.limits_left().shared_by(count)
        try:
            for place, attempt in enumerate(policy.pending, policy.place):
                try:
                    call = await self._runner.admit(_with_share_of_limits(attempt, count), place, share)
                except Skipped:
                    break
                racers[asyncio.create_task(self._runner.run(call))] = call
                await asyncio.sleep(0)  # a task that is cancelled before it starts would not settle its call
            running = set(racers)
            while running and not (self._result.client_fault or _first_with("passed", list(racers.values()))):
                _, running = await asyncio.wait(running, return_when=asyncio.FIRST_COMPLETED)
        except asyncio.CancelledError:
            is_request_cancelled = True
            raise
        finally:
            for racer, call in racers.items():
                call.is_outrun = racer.cancel() and not is_request_cancelled
            await asyncio.gather(*racers, return_exceptions=True)
        finished = [(call, racer.result()) for racer, call in racers.items() if not racer.cancelled()]
        settling = [call for call, outcome in finished if outcome is None]
        if not settling:
            return [outcome for _, outcome in finished if outcome]
        self._result.winner = _first_with("passed", settling) or _first_with("unverified", settling)
        return None


def _first_with(verdict: str, calls: Sequence[Call]) -> Call | None:
    return next((call for call in calls if call.check and call.check.verdict == verdict), None)


def _with_share_of_limits(attempt: Attempt, count: int) -> Attempt:
    return replace(attempt, limits=attempt.limits and attempt.limits.shared_by(count))
