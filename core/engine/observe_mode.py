"""`mode: observe`: the reply has gone out untouched, and its verdict follows it into the ledger."""

import asyncio
from collections.abc import Callable
from dataclasses import replace
from typing import Any

from passgate.checks import Check
from passgate.engine import ledger_rows
from passgate.engine.attempt_runner import Judge
from passgate.engine.records import Result
from passgate.ledger.spool import Entry

MOST_WAITING = 256
CLOSING_SECONDS = 60
_PENDING = Check(verdict="unverified", reason="the check, which follows the reply, has not ended")


class Observer:
    def __init__(self, record: Callable[[Result, Entry, dict[str, Any]], None]) -> None:
        self._record = record
        self._checks: set[asyncio.Task[None]] = set()

    @property
    def is_busy(self) -> bool:
        return bool(self._checks)

    def watch(self, result: Result, judge: Judge) -> bool:
        """Whether a check was begun. It starts only after the caller has written the request's own rows."""
        call = result.served
        if call is None:
            return False
        if len(self._checks) >= MOST_WAITING:
            call.check = Check(verdict="unverified", reason=f"{MOST_WAITING} checks are already waiting")
            return False
        call.check = _PENDING
        check = asyncio.create_task(self._check(replace(result, calls=[replace(call, is_final=True)]), judge))
        self._checks.add(check)
        check.add_done_callback(self._checks.discard)
        return True

    async def _check(self, result: Result, judge: Judge) -> None:
        [call], seconds = result.calls, result.request.elapsed
        call.check = await judge.check(result.request, call, (), None)
        self._record(
            result,
            {"verdicts": [ledger_rows.late_verdict(result)]},
            ledger_rows.request_row(result) | {"seconds": seconds},
        )

    async def close(self) -> None:
        if self._checks:
            _, unfinished = await asyncio.wait(self._checks, timeout=CLOSING_SECONDS)
            for check in unfinished:
                check.cancel()
