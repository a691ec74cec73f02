"""Asks the policy for the next attempt, until one passes, the policy stops, or a limit is reached."""

import asyncio
import logging
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field

from passgate.engine.attempt_runner import AttemptRunner
from passgate.engine.limits import Skipped
from passgate.engine.policy_driver import PolicyDriver
from passgate.engine.records import Call
from passgate.policy import Attempt, Outcome, Task
from passgate.policy_history import Resumption, carried_on

log = logging.getLogger("passgate")

MOST_ATTEMPTS = 500
OUTRUN = "cancelled: another attempt settled the request"


@dataclass(kw_only=True)
class Loop:
    attempter: AttemptRunner
    may_race: bool
    """Attempts run at once only where each reply can be tested by itself."""
    resumption: Resumption | None = None
    answered: list[Outcome] = field(default_factory=list)
    """The outcomes after which the policy asked for more."""

    async def run(self) -> None:
        result = self.attempter.result
        request = result.request
        resumption = self.resumption or Resumption(seed=int(request.id[:8], 16))
        params = {key: value for key, value in request.body.items() if key != "messages"}
        task = Task(messages=request.body["messages"], params=params, tests=request.tests, seed=resumption.seed)
        try:
            wishes = PolicyDriver(self.attempter.route.start(task))
            self._resume(wishes, task, resumption)
            while len(self.answered) < MOST_ATTEMPTS and not (request.is_chained and result.calls):
                if (outcomes := await self._next(wishes)) is None:
                    return
                for outcome in outcomes:
                    self._answer(wishes, outcome)
        except StopIteration:
            pass
        except Exception as error:  # whatever replies there are can still be served
            log.exception("policy %s broke on request %s", result.policy, request.id)
            result.stopped_because = f"the policy broke: {type(error).__name__}: {error}"
        self.attempter.give_up()

    def _answer(self, wishes: PolicyDriver, outcome: Outcome) -> None:
        wishes.answer(outcome)
        self.answered.append(outcome)

    def _resume(self, wishes: PolicyDriver, task: Task, resumption: Resumption) -> None:
        self.attempter.first_model = wishes.pending[0].model
        with suppress(StopIteration):  # the config has changed since, so its last attempt sees the task out
            for past in resumption.outcomes:
                wishes.answer(past.of_attempt(wishes.pending[0]))
                wishes.pending[0] = carried_on(wishes.pending[0], task.messages)
        if resumption.news:
            self.attempter.bounced = wishes.pending[0]
            self._answer(wishes, resumption.news.of_attempt(wishes.pending[0]))

    async def _next(self, wishes: PolicyDriver) -> Sequence[Outcome] | None:
        """What to tell the policy of its first pending attempts, or None if the request is settled."""
        if self.may_race and len(wishes.pending) > 1 and (outcomes := await self._race(wishes)) != []:
            return outcomes
        try:
            call = await self.attempter.admit(wishes.pending[0], wishes.place)
        except Skipped as skipped:
            return [self.attempter.skipped(wishes.pending[0], skipped)]
        outcome = await self.attempter.carry_out(call)
        return [outcome] if outcome else None

    async def _race(self, wishes: PolicyDriver) -> list[Outcome] | None:
        """As many as the limits admit, which may be none. The first pass wins."""
        runners: dict[asyncio.Task[Outcome | None], Call] = {}
        why: str | None = OUTRUN
        share = self.attempter.left().shared_by(len(wishes.pending))
        try:
            for place, attempt in enumerate(wishes.pending, wishes.place):
                try:
                    call = await self.attempter.admit(_sharing(attempt, len(wishes.pending)), place, share)
                except Skipped:
                    break
                runners[asyncio.create_task(self.attempter.carry_out(call))] = call
                await asyncio.sleep(0)  # a task that is cancelled before it starts would not settle its call
            running = set(runners)
            while running and not (self.attempter.result.client_fault or _passed(list(runners.values()))):
                _, running = await asyncio.wait(running, return_when=asyncio.FIRST_COMPLETED)
        except asyncio.CancelledError:
            why = None  # the request's own row tells
            raise
        finally:
            for runner, call in runners.items():
                if runner.cancel():
                    call.cancelled_because = why
            await asyncio.gather(*runners, return_exceptions=True)
        outcomes = {call.number: runner.result() for runner, call in runners.items() if not runner.cancelled()}
        settling = [call for call in runners.values() if call.number in outcomes and not outcomes[call.number]]
        if not settling:
            return list(filter(None, outcomes.values()))
        self.attempter.result.winner = _passed(settling) or next((call for call in settling if _is_open(call)), None)
        return None


def _passed(calls: Sequence[Call]) -> Call | None:
    return next((call for call in calls if call.check and call.check.verdict == "passed"), None)


def _is_open(call: Call) -> bool:
    return call.check is not None and call.check.verdict == "unverified"


def _sharing(attempt: Attempt, count: int) -> Attempt:
    return Attempt(attempt.model, attempt.messages, attempt.params, attempt.limits and attempt.limits.shared_by(count))
