"""Carries a request from the choice of its verifier, through its attempts, to its ledger rows."""

import asyncio
import logging
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from passgate.config import Config
from passgate.engine import ledger_rows, privacy
from passgate.engine.attempt_runner import AttemptRunner
from passgate.engine.loop import Loop
from passgate.engine.observe_mode import LateChecks
from passgate.engine.passthrough import pass_through
from passgate.engine.task_budget import TaskBudget
from passgate.ledger.spool import Entry
from passgate.ledger.task_charges import TaskCharges
from passgate.ledger.writer import Writer
from passgate.policy import Outcome
from passgate.records import CLIENT_LEFT, Request, Result
from passgate.telemetry.hub import Telemetry
from passgate.upstream.caller import CallModel, Relay
from passgate.verify.verifier import ChooseVerifier, Verifier

log = logging.getLogger("passgate")

OnRequest = Callable[[Mapping[str, Any]], None]


@dataclass(frozen=True)
class PreparedRequest:
    """A request that is ready for its first call."""

    result: Result
    verifier: Verifier | None = None


@dataclass(kw_only=True)
class Gate:
    config: Config
    choose_verifier: ChooseVerifier
    call_model: CallModel
    writer: Writer
    telemetry: Telemetry
    task_charges: TaskCharges
    on_request: OnRequest | None = None
    """Is shown each request's row."""
    default_session: str | None = None
    _late_checks: LateChecks = field(default_factory=LateChecks)
    _in_flight: int = 0

    @property
    def is_idle(self) -> bool:
        return not (self._in_flight or self._late_checks.is_busy)

    async def close(self) -> None:
        await self._late_checks.close()

    async def prepare(self, request: Request) -> PreparedRequest:
        """Find what will test the reply. Raises ValueError if the request's own tests are not valid."""
        privacy.note_request(self.config, request)
        route = self.config.route(request.route) if request.is_conversation else None
        if session := not request.session and request.chained_session:
            request = replace(request, session=session)
        if route is None:
            if self.default_session and not request.session:
                request = replace(request, session=self.default_session)
            return PreparedRequest(Result(request=request))
        self._in_flight += 1
        try:
            with self.telemetry.preparing(request):
                request, verifier = await self.choose_verifier(request, route.settings, self.default_session)
                preparation = await verifier.prepare()
        finally:
            self._in_flight -= 1
        result = Result(request=request, route=route, mode=route.settings.mode, preparation=preparation)
        return PreparedRequest(result, verifier)

    async def answer(self, prepared: PreparedRequest, relay: Relay | None = None) -> None:
        """Fill in the result. Its rows are in the ledger's spool when this returns, or is cancelled."""
        result, verifier, is_verdict_pending = prepared.result, prepared.verifier, False
        self._in_flight += 1
        with self.telemetry.request(result):
            try:
                if verifier and result.mode == "enforce":
                    await self.run_policy(result, verifier, self.call_model, None if result.is_buffered else relay)
                else:
                    await pass_through(self.config, self.call_model, self.telemetry, result, relay)
                    if verifier:
                        await _finish(result, verifier, ())
                        is_verdict_pending = self._late_checks.start(result, verifier, self._record)
            except asyncio.CancelledError as error:
                result.cancelled_because = CLIENT_LEFT if CLIENT_LEFT in error.args else "the proxy shut down"
                raise
            finally:
                self._in_flight -= 1
                row = ledger_rows.request_row(result)
                entry = {"requests": [row], "attempts": ledger_rows.attempt_rows(result)}
                fingerprint = result.conclusion.fingerprint
                if fingerprint and privacy.stores_fingerprints(self.config, result.request):
                    entry["task_fingerprints"] = [{"request_id": result.request.id, **fingerprint}]
                self._record(result, entry, None if is_verdict_pending else row)

    async def run_policy(
        self, result: Result, verifier: Verifier, call_model: CallModel, relay: Relay | None = None
    ) -> None:
        """The one loop, for the proxy and for `passgate eval`. It writes nothing to the ledger."""
        runner = AttemptRunner(
            config=self.config,
            result=result,
            call_model=call_model,
            verifier=verifier,
            telemetry=self.telemetry,
            relay=relay,
            budget=self._budget(result),
        )
        await _finish(result, verifier, await Loop(runner).run() if result.preparation.needs_call else ())

    def store(self, entry: Entry) -> None:
        self.writer.write(entry)

    def _budget(self, result: Result) -> TaskBudget | None:
        """A request that is part of no task is a task by itself."""
        if not (result.route and (task_limits := result.route.settings.task_limits)):
            return None
        return TaskBudget(
            task_limits=task_limits,
            request=result.request,
            task=result.preparation.charged_to or result.request.id,
            charges=self.task_charges,
            earlier_seconds=result.preparation.task_seconds,
        )

    def _record(self, result: Result, entry: Entry, final_row: dict[str, Any] | None) -> None:
        privacy.scrub(self.config, result.request, entry, final_row)
        self.store(entry)
        self.telemetry.metrics.add(
            result, entry, is_final=bool(final_row), is_named_by_client=bool(self.config.upstream)
        )
        if final_row and self.on_request:
            self.on_request(final_row)


async def _finish(result: Result, verifier: Verifier, retried: Sequence[Outcome]) -> None:
    try:
        result.conclusion = await verifier.finish(result, retried)
    except Exception:  # no fault of ours may cost the client its reply
        log.exception("the verifier of request %s broke as it finished", result.request.id)
    if result.conclusion.reply:
        result.client_fault = None
