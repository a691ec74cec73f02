"""Sets money and tokens aside in the database before a call, and accounts for them after it."""

import asyncio
import contextlib
import secrets
import time
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from itertools import takewhile

from cachetools import FIFOCache
from sqlalchemy import Connection

from passgate.ledger.circuit_breaker import CircuitBreaker, DatabaseUnavailable
from passgate.ledger.key_tables import receipts
from passgate.ledger.writer import Writer
from passgate.metering.keys import refusals, spend_store
from passgate.metering.keys.key_limits import day_of
from passgate.metering.keys.reservation_size import ReservationSizer
from passgate.metering.keys.spend_store import Amount, Balance
from passgate.records import Refused

LEASE_SECONDS = 20
UPKEEP_SECONDS = 2
POLL_SECONDS = 0.1
PATIENT_SECONDS = 1
"""For this long a call waits rather than be shortened: time for another replica's receipt to arrive."""
SETTLING_SECONDS = 900
"""How long a metered call's figures follow the ledger's."""
REMEMBERED_RECEIPTS = 256
MAX_UNFOLDED = 100
"""Each reservation reads the calls that have not been added to their day, so a busy key does not wait for `_upkeep`."""


@dataclass(frozen=True)
class Reservation:
    id: str
    key: str
    sizer: ReservationSizer
    length: int


@dataclass(eq=False)
class _PendingReservation:
    """A call that asks for a hold."""

    request_id: str
    sizer: ReservationSizer
    is_patient: bool
    id: str = field(default_factory=lambda: secrets.token_hex(12))
    answer: asyncio.Future[int | None] = field(default_factory=asyncio.Future)
    """The length that it may have, or None if it must wait."""


@dataclass
class _KeyQueue:
    """One key's calls on this replica. Those that come during one transaction share the next."""

    waiting: list[_PendingReservation] = field(default_factory=list)
    worker: asyncio.Task[None] | None = None
    ended: FIFOCache[str, Amount] = field(default_factory=lambda: FIFOCache(REMEMBERED_RECEIPTS))
    balance: Balance | None = None
    read_at: float = 0.0
    unfolded: int = 0


class BudgetReserver:
    def __init__(self, writer: Writer, database: CircuitBreaker) -> None:
        self._writer = writer
        self._database = database
        self.upkeep_database = CircuitBreaker(writer.engine, "settle the budgets")
        self._queues: defaultdict[str, _KeyQueue] = defaultdict(_KeyQueue)
        self._open: set[str] = set()

    async def reserve(self, key: str, request_id: str, sizer: ReservationSizer, wait: float) -> Reservation:
        """Raises Refused, or DatabaseUnavailable."""
        began = time.monotonic()
        while True:
            is_patient = time.monotonic() - began < min(PATIENT_SECONDS, wait)
            if hold := await self._ask(key, _PendingReservation(request_id, sizer, is_patient)):
                return hold
            if time.monotonic() - began >= wait and not is_patient:
                message = "What is left of this key's budget is set aside for its calls under way."
                raise refusals.refused(429, "budget_reserved", message, 2)
            await asyncio.sleep(POLL_SECONDS)

    async def _ask(self, key: str, pending: _PendingReservation) -> Reservation | None:
        queue, sizer = self._queues[key], pending.sizer
        seen = queue.balance if time.monotonic() - queue.read_at < POLL_SECONDS else None
        if seen and not sizer.length(seen, day_of(time.time()), is_patient=pending.is_patient):
            return None  # a crowd that waits shares one look
        queue.waiting.append(pending)
        queue.worker = queue.worker or asyncio.create_task(self._serve(key, queue))
        try:
            length = await pending.answer
        except (DatabaseUnavailable, asyncio.CancelledError) as error:
            if pending in queue.waiting:
                queue.waiting.remove(pending)
            elif not isinstance(error, DatabaseUnavailable) or error.may_commit:
                self._send_receipt(key, pending.id, Amount(), 0, is_metered=False)
            raise
        if not length:
            return None
        self._open.add(pending.id)
        return Reservation(pending.id, key, sizer, length)

    async def _serve(self, key: str, queue: _KeyQueue) -> None:
        while queue.waiting:
            terms = queue.waiting[0].sizer.terms
            batch = list(takewhile(lambda pending: pending.sizer.terms is terms, queue.waiting))  # noqa: B023
            del queue.waiting[: len(batch)]
            answers: Sequence[int | Exception | None]
            try:
                answers = await self._database.transact(partial(_reserve_batch, key, queue, batch, dict(queue.ended)))
            except Exception as error:
                answers = [error] * len(batch)
            for pending, answer in zip(batch, answers, strict=True):
                if pending.answer.cancelled():
                    continue
                if isinstance(answer, Exception):
                    pending.answer.set_exception(answer)
                else:
                    pending.answer.set_result(answer)
        queue.worker = None

    def settle(self, hold: Reservation, spent: Amount, *, is_metered: bool) -> None:
        self._open.discard(hold.id)
        kept = SETTLING_SECONDS if is_metered else spend_store.MINUTE if hold.sizer.terms.tpm else 0
        self._send_receipt(hold.key, hold.id, spent, kept, is_metered=is_metered)

    def _send_receipt(self, key: str, hold_id: str, spent: Amount, kept: float, *, is_metered: bool) -> None:
        queue, now = self._queues[key], time.time()
        receipt = {"id": hold_id, **vars(spent), "is_metered": is_metered, "ended": now, "kept_until": now + kept}
        self._writer.write({receipts.name: [receipt]})
        queue.ended[hold_id], queue.balance = spent, None

    async def run_upkeep(self) -> None:
        while True:
            await asyncio.sleep(UPKEEP_SECONDS)
            if self._queues:
                with contextlib.suppress(DatabaseUnavailable):
                    await self._upkeep(time.time())

    async def _upkeep(self, now: float) -> None:
        if self._open:
            await self.upkeep_database.transact(
                partial(spend_store.renew, ids=list(self._open), until=now + LEASE_SECONDS)
            )
        for name in await self.upkeep_database.transact(partial(spend_store.keys_to_fold, now=now)):
            await self.upkeep_database.transact(partial(spend_store.fold, name=name, now=now))
        await self.upkeep_database.transact(partial(spend_store.drop_repeated_receipts, now=now))


def _reserve_batch(
    key: str,
    queue: _KeyQueue,
    batch: Sequence[_PendingReservation],
    ended: Mapping[str, Amount],
    connection: Connection,
) -> list[int | Exception | None]:
    """Each is judged as if it came alone, after those before it. All have the same terms."""
    spend_store.lock(connection, key)
    terms, today = batch[0].sizer.terms, day_of(now := time.time())
    if queue.unfolded >= MAX_UNFOLDED:
        spend_store.fold(connection, key, now)
        queue.unfolded = 0
    balance = Balance(Amount(), Amount())
    if terms.has_budget:
        balance = spend_store.read_balance(connection, key, terms.period.around(today)[0], now, ended)
    recent, lapse = spend_store.last_minute(connection, key, now) if terms.tpm else (0, now)
    answers: list[int | Exception | None] = []
    rows = []
    for pending in batch:
        sizer = pending.sizer
        try:
            length = sizer.length(balance, today, is_patient=pending.is_patient)
            if length and terms.tpm and recent and recent + sizer.likely_prompt > terms.tpm:
                raise refusals.rate_limited(terms.tpm, "tokens", lapse - now)
        except Refused as refused:
            answers.append(refused)
            continue
        answers.append(length)
        if length:
            cost, paced = sizer.hold(length, balance), sizer.likely_prompt if terms.tpm else sizer.prompt
            balance, recent = Balance(balance.spent, balance.reserved + cost), recent + paced
            row = {
                "id": pending.id,
                "key": key,
                "day": today,
                "request_id": pending.request_id,
                "number": sizer.plan.number,
            }
            row |= {"usd": cost.usd, "tokens": cost.tokens, "prompt_tokens": paced}
            rows.append(row | {"leased_until": now + LEASE_SECONDS})
    if rows:
        spend_store.insert_holds(connection, rows)
    queue.unfolded += len(rows)
    queue.balance, queue.read_at = balance if None in answers else None, time.monotonic()
    return answers
