"""Runs any policy in the engine's own loop, with a caller and a judge that read the log."""

import asyncio
import hashlib
import json
import re
import time
from collections.abc import Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass
from pathlib import Path

from passgate.analysis.tuning.pooling_key import LADDERS, manner_of
from passgate.analysis.tuning.samples import Ask, Log, Record, Sample, Trial
from passgate.checks import Candidate, CaseResult, Check, VisibleTests
from passgate.config import Config, Route
from passgate.engine.attempt_runner import AttemptRunner
from passgate.engine.limits import Skipped
from passgate.engine.loop import Loop
from passgate.engine.records import Call, Request, Result
from passgate.metering.billing import Bill
from passgate.metering.energy.spans import Energy
from passgate.metering.tokens import Usage
from passgate.telemetry import Telemetry
from passgate.upstream.caller import Relay
from passgate.upstream.replies import WholeReply

# Turns of the event loop in which a race that is won has cancelled its other attempts.
_TURNS_OF_A_RACE = 200


@dataclass(frozen=True)
class Replayed:
    result: Result
    samples: Sequence[Sample]
    """The one that answered each call."""

    @property
    def served(self) -> Record | None:
        return self.samples[call.number - 1].row if (call := self.result.served) else None


async def replay(config: Config, route: Route, log: Log, trial: Trial) -> Replayed | None:
    """None if the log cannot tell what would have happened. `log` must have been read with its text."""
    logged = trial.request
    is_hex = re.fullmatch(r"[0-9a-f]{8,}", logged["id"])  # the policy's seed comes from it
    request = Request(
        id=logged["id"] if is_hex else hashlib.sha256(logged["id"].encode()).hexdigest(),
        name=trial.arm,
        body={"messages": [{"role": "user", "content": logged["prompt"] or ""}], **(log.design.get("params") or {})},
        tests=VisibleTests(language=logged["language"] or "python", cases=()),
    )
    request.account = tape = _LoggedAttempts(route, log, trial)
    result = Result(request=request, policy=route.settings.policy)
    attempter = AttemptRunner(
        config=config, route=route, caller=tape.call, judge=tape, watch=_NoTelemetry(), result=result
    )
    await Loop(attempter=attempter, may_race=True).run()
    return None if tape.is_lacking else Replayed(result, tape.drawn)


def is_own(route: Route, trial: Trial) -> bool:
    """Whether this very route, with the same settings and models, made the request."""
    return route.version is not None and trial.request["policy_version"] == route.version


class _NoTelemetry(Telemetry):
    def __init__(self) -> None:
        """A replay is in no metric and sends no span."""

    def attempt(self, request: Request, call: Call) -> AbstractContextManager[None]:
        return nullcontext()


class _LoggedAttempts:
    """The caller, the judge, and the account that admits only what the log can answer."""

    name, secret, allows_external = "", b"", True

    def __init__(self, route: Route, log: Log, trial: Trial) -> None:
        self._keys = route.settings.model_dump(mode="json", exclude_defaults=True, warnings=False)
        self._is_live, self._trial, self._is_own = log.is_live, trial, is_own(route, trial)
        self._shelves = trial.shelves()
        self.drawn: list[Sample] = []
        self.is_lacking = False

    def allows_root(self, root: Path) -> bool:
        return False

    def settle(self, request: Request, call: Call) -> None:
        pass

    async def reserve(self, request: Request, call: Call, earlier: list[Call]) -> None:
        if self._is_own:
            # What is absent was skipped, for a cause that the log need not hold: the clock, a budget, a long prompt.
            rest = self._trial.own[len(self.drawn) :]
            sample = rest[0] if rest and rest[0].ask.model == call.attempt.model else None
        else:
            is_racing = any(other.check is None for other in earlier)  # nobody knows what a cancelled call costs
            sample = None if is_racing or self.is_lacking else self._draw(request, call, earlier)
            self.is_lacking = sample is None
        if sample is None:
            raise Skipped("the log has no such attempt")
        self.drawn.append(sample)

    def _draw(self, request: Request, call: Call, earlier: Sequence[Call]) -> Sample | None:
        manner = manner_of(self._keys, call.attempt.model, self._is_live)
        params = manner.params
        if params is None or self._keys["policy"] not in LADDERS:
            own = {key: value for key, value in call.attempt.params.items() if self._is_live or key != "temperature"}
            params = json.dumps({"params": own} if own else {}, sort_keys=True, default=str)
        ask = Ask(call.attempt.model, None if self._is_live else call.params.get("temperature"), params)
        shelf: Sequence[Sample] = self._shelves.get(ask, ())
        if list(call.attempt.messages) != request.body["messages"]:
            last = next((self.drawn[other.number - 1] for other in reversed(earlier) if other.reply), None)
            shelf = self._repairs(ask._replace(repairs=last.id, wording=manner.wording), call) if last else ()
        used = {sample.id for sample in self.drawn}
        sample = next((each for each in shelf if each.id not in used), None)
        return sample if sample and sample.is_whole and _fits(sample.row, call) else None

    def _repairs(self, ask: Ask, call: Call) -> Sequence[Sample]:
        """A plugin words its own feedback, so a logged repair answers it only if the words were the same."""
        if ask.wording is not None:
            return self._shelves.get(ask, ())
        shelves = (shelf for other, shelf in self._shelves.items() if other._replace(wording=None) == ask)
        words = call.attempt.messages[-1].get("content")
        return [sample for shelf in shelves for sample in shelf if words and sample.row["feedback"] == words]

    async def call(self, request: Request, call: Call, relay: Relay | None) -> None:
        row = (sample := self.drawn[call.number - 1]).row
        counts = {name: row[name] for name in ("prompt_tokens", "cached_tokens", "completion_tokens")}
        call.usage, call.bill = Usage(**counts, source=row["tokens_source"]), Bill(usd=row["usd"])
        call.energy, call.seconds, call.fault = Energy(joules=row["joules"]), row["seconds"], sample.fault
        call.started_at = 0  # any pause after a fault is long over
        if not self._is_own:
            request.clock = time.monotonic() - sum(each.row["seconds"] for each in self.drawn)
        if not (row["verdict"] or sample.fault):
            for _ in range(_TURNS_OF_A_RACE):
                await asyncio.sleep(0)
            self.is_lacking = True
        elif not self._is_own:
            await asyncio.sleep(0)  # so that a second runner finds this one under way
        if not sample.fault:
            choice = {"message": {"content": row["reply"] or ""}, "finish_reason": row["finish_reason"]}
            call.reply = WholeReply({})
            call.reply.feed(json.dumps({"choices": [choice]}).encode())
            call.reply.close()

    async def check(self, request: Request, call: Call, earlier: Sequence[Call], seconds: float | None) -> Check:
        row = self.drawn[call.number - 1].row
        call.candidate = None if row["code"] is None else Candidate(code=row["code"])
        cases = row["results"] or [{"id": "", "outcome": "passed"}] * (row["tests_passed"] or 0)
        return Check(
            verdict=row["verdict"] or "unverified",
            failure=row["failure"],
            reason=row["reason"],
            results=tuple(CaseResult(**case) for case in cases),
            flags=tuple(row["flags"] or ()),
        )


def _fits(row: Record, call: Call) -> bool:
    """What a limit would have left of a longer reply is not known."""
    is_too_long = call.most_tokens is not None and (row["completion_tokens"] or 0) > call.most_tokens
    return not (is_too_long or (call.most_seconds is not None and row["seconds"] > call.most_seconds))
