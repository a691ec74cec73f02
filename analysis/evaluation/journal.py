"""Keeps each call that was paid for. A resumed run replays them, and so do arms that share a first attempt."""

import json
import logging
import time
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from sqlalchemy import Engine, func, select

from passgate import redaction
from passgate.analysis.evaluation.spend_cap import SpendCap, charge
from passgate.digests import json_digest
from passgate.engine.gate import Gate
from passgate.engine.records import Call, Request
from passgate.ledger.tables import TABLES
from passgate.metering.billing import Bill
from passgate.metering.energy.spans import Energy
from passgate.metering.tokens import Usage
from passgate.upstream.caller import Relay
from passgate.upstream.faults import Fault
from passgate.upstream.replies import WholeReply

log = logging.getLogger("passgate")

journal = TABLES["journal"]


def digest(*parts: object) -> str:
    return json_digest(parts)[:20]


def spent(engine: Engine, experiment: str) -> float:
    with engine.connect() as connection:
        return connection.scalar(select(func.sum(journal.c.usd)).where(journal.c.experiment == experiment)) or 0.0


class Journal:
    """The calls of one task in one run, over all its arms."""

    def __init__(self, gate: Gate, purse: SpendCap, experiment: str, task_id: str, run: int, share_first: bool) -> None:
        self._gate = gate
        self._purse = purse
        self._experiment = experiment
        self._prefix = digest(task_id, run)
        self._share_first = share_first
        own = (journal.c.experiment == experiment, journal.c.key.between(self._prefix, f"{self._prefix}z"))
        with gate.writer.engine.connect() as connection:
            self._kept = {row.key: row.call for row in connection.execute(select(journal).where(*own))}

    @property
    def has_lost_text(self) -> bool:
        """Whether a call was made whose reply is not stored. An interrupted one has a longer key, and had none."""
        return any(call is None and len(key) == 2 * len(self._prefix) for key, call in self._kept.items())

    async def call(self, request: Request, call: Call, relay: Relay | None) -> None:
        if self._share_first and call.number == 1:
            key = self._prefix + digest(call.attempt.model, call.attempt.messages, call.params)
        else:  # not by its messages: feedback may hold an address or a time that differs on a replay
            key = self._prefix + digest(request.route, call.number, call.attempt.model)
        if kept := self._kept.get(key):
            _replay(kept, request, call)
            return
        if is_repeated := key in self._kept:
            log.warning("a reply to %s was erased or never stored, so it is paid for again", request.task_id)
        waiting_since = time.monotonic()
        async with self._purse.paying(call):
            began = time.monotonic()
            _add_seconds(request, call, waiting_since - began)
            try:
                await self._gate.caller.call(request, call, relay)
            except BaseException:  # interrupted: it may be billed, and has nothing to replay
                self._write(f"{key}{time.time_ns()}", call, None)
                raise
            self._kept[key] = _record(request, call, time.monotonic() - began)
            if call.usage.source != "refused":  # a refusal was free, and deserves another try
                self._write(f"{key}{time.time_ns()}" if is_repeated else key, call, self._kept[key])

    def _write(self, key: str, call: Call, record: Mapping[str, Any] | None) -> None:
        record = None if self._gate.config.privacy.store_text is False else redaction.redact(record)
        row = {"experiment": self._experiment, "key": key, "usd": charge(call), "call": record}
        self._gate.writer.write({"journal": [row]})


def _add_seconds(request: Request, call: Call, seconds: float) -> None:
    """An arm is charged the time that its calls took when they were made, and no time spent waiting for money."""
    call.seconds += seconds
    request.clock -= seconds


def _record(request: Request, call: Call, seconds: float) -> dict[str, Any]:
    fault = call.fault and replace(call.fault, headers={k: v for k, v in call.fault.headers.items() if "retry" in k})
    return {
        "request_id": request.id,
        "started_at": call.started_at,
        "seconds": seconds,
        "params": dict(call.params),
        "body": call.reply.body if isinstance(call.reply, WholeReply) else None,
        "fault": fault and {key: value for key, value in vars(fault).items() if key != "body"},
        "usage": vars(call.usage),
        "energy": vars(call.energy),
        "energy_source": call.energy_source,
        "bill": vars(call.bill),
        "deployment": call.deployment,
    }


def _replay(kept: Mapping[str, Any], request: Request, call: Call) -> None:
    if kept["body"] is None:
        call.fault = Fault(**kept["fault"])
    else:
        call.reply, call.accepted = WholeReply({}), {}
        call.reply.feed(json.dumps(kept["body"]).encode())
        call.reply.close()
    call.started_at, call.params, call.energy_source = kept["started_at"], dict(kept["params"]), kept["energy_source"]
    call.usage, call.energy, call.bill = Usage(**kept["usage"]), Energy(**kept["energy"]), Bill(**kept["bill"])
    call.deployment = kept.get("deployment")
    call.model = next((each for each in call.model.deployed if each.deployment == call.deployment), call.model)
    call.borrowed_from = None if kept["request_id"] == request.id else kept["request_id"]
    _add_seconds(request, call, kept["seconds"])
