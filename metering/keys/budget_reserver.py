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

from sqlalchemy import Connection

from passgate.engine.accounts import Refused
from passgate.ledger.key_tables import receipts
from passgate.ledger.writer import Writer
from passgate.metering.keys import refusals, spend_store
from passgate.metering.keys.key_database import DatabaseUnavailable, KeyDatabase
from passgate.metering.keys.key_limits import day_of
from passgate.metering.keys.reservation_size import Need
from passgate.metering.keys.spend_store import Amount, Balance

LEASE_SECONDS = 20
TIDY_SECONDS = 2
POLL_SECONDS = 0.1
PATIENT_SECONDS = 1
"""For this long a call waits rather than be shortened: time for another replica's receipt to arrive."""
SETTLING_SECONDS = 900
"""How long a metered call's figures follow the ledger's."""
REMEMBERED_RECEIPTS = 256
MOST_UNFOLDED = 100
"""Each reservation reads the calls that have not been added to their day, so a busy key does not wait for `_tidy`."""


@dataclass(frozen=True)
class Reservation:
    id: str
    key: str
    need: Need
    length: int


@dataclass(eq=False)
class _PendingReservation:
    """A call that asks for a hold."""

    request_id: str
    need: Need
    is_patient: bool
    id: str = field(default_factory=lambda: secrets.token_hex(12))
    answer: asyncio.Future[int | None] = field(default_factory=asyncio.Future)
    """The length that it may have, or None if it must wait."""


@dataclass
class _KeyQueue:
    """One key's calls on this replica. Those that come during one transaction share the next."""

    waiting: list[_PendingReservation] = field(default_factory=list)
    clerk: asyncio.Task[None] | None = None
    ended: dict[str, Amount] = field(default_factory=dict)
    standing: Balance | None = None
    read_at: float = 0.0
    unfolded: int = 0


class BudgetReserver:
    def __init__(self, writer: Writer, link: KeyDatabase) -> None:
        self._writer = writer
        self._link = link
        self.chores = KeyDatabase(writer.engine, "tidy the budgets")
        self._desks: defaultdict[str, _KeyQueue] = defaultdict(_KeyQueue)
        self._open: set[str] = set()

    async def reserve(self, key: str, request_id: str, need: Need, wait: float) -> Reservation:
        """Raises Refused, or Away."""
        began = time.monotonic()
        while True:
            is_patient = time.monotonic() - began < min(PATIENT_SECONDS, wait)
            if hold := await self._ask(key, _PendingReservation(request_id, need, is_patient)):
                return hold
            if time.monotonic() - began >= wait and not is_patient:
                message = "What is left of this key's budget is set aside for its calls under way."
                raise refusals.refused(429, "budget_reserved", message, 2)
            await asyncio.sleep(POLL_SECONDS)

    async def _ask(self, key: str, claim: _PendingReservation) -> Reservation | None:
        desk, need = self._desks[key], claim.need
        seen = desk.standing if time.monotonic() - desk.read_at < POLL_SECONDS else None
        if seen and not need.length(seen, day_of(time.time()), is_patient=claim.is_patient):
            return None  # a crowd that waits shares one look
        desk.waiting.append(claim)
        desk.clerk = desk.clerk or asyncio.create_task(self._serve(key, desk))
        try:
            length = await claim.answer
        except (DatabaseUnavailable, asyncio.CancelledError) as error:
            if claim in desk.waiting:
                desk.waiting.remove(claim)
            elif not isinstance(error, DatabaseUnavailable) or error.may_commit:
                self._send_receipt(key, claim.id, Amount(), 0, is_metered=False)
            raise
        if not length:
            return None
        self._open.add(claim.id)
        return Reservation(claim.id, key, need, length)

    async def _serve(self, key: str, desk: _KeyQueue) -> None:
        while desk.waiting:
            terms = desk.waiting[0].need.terms
            claims = list(takewhile(lambda claim: claim.need.terms is terms, desk.waiting))  # noqa: B023
            del desk.waiting[: len(claims)]
            answers: Sequence[int | Exception | None]
            try:
                answers = await self._link.run(partial(_enter, key, desk, claims, dict(desk.ended)))
            except Exception as error:
                answers = [error] * len(claims)
            for claim, answer in zip(claims, answers, strict=True):
                if claim.answer.cancelled():
                    continue
                if isinstance(answer, Exception):
                    claim.answer.set_exception(answer)
                else:
                    claim.answer.set_result(answer)
        desk.clerk = None

    def settle(self, hold: Reservation, spent: Amount, *, is_metered: bool) -> None:
        self._open.discard(hold.id)
        kept = SETTLING_SECONDS if is_metered else spend_store.MINUTE if hold.need.terms.tpm else 0
        self._send_receipt(hold.key, hold.id, spent, kept, is_metered=is_metered)

    def _send_receipt(self, key: str, hold_id: str, spent: Amount, kept: float, *, is_metered: bool) -> None:
        desk, now = self._desks[key], time.time()
        receipt = {"id": hold_id, **vars(spent), "is_metered": is_metered, "ended": now, "kept_until": now + kept}
        self._writer.write({receipts.name: [receipt]})
        desk.ended[hold_id], desk.standing = spent, None
        if len(desk.ended) > REMEMBERED_RECEIPTS:
            del desk.ended[next(iter(desk.ended))]

    async def keep_tidy(self) -> None:
        while True:
            await asyncio.sleep(TIDY_SECONDS)
            if self._desks:
                with contextlib.suppress(DatabaseUnavailable):
                    await self._tidy(time.time())

    async def _tidy(self, now: float) -> None:
        if self._open:
            await self.chores.run(partial(spend_store.renew, ids=list(self._open), until=now + LEASE_SECONDS))
        for name in await self.chores.run(partial(spend_store.keys_to_fold, now=now)):
            await self.chores.run(partial(spend_store.fold, name=name, now=now))
        await self.chores.run(partial(spend_store.drop_repeated_receipts, now=now))


def _enter(
    key: str,
    desk: _KeyQueue,
    claims: Sequence[_PendingReservation],
    ended: Mapping[str, Amount],
    connection: Connection,
) -> list[int | Exception | None]:
    """Each claim is judged as if it came alone, after those before it. All have the same terms."""
    spend_store.lock(connection, key)
    terms, today = claims[0].need.terms, day_of(now := time.time())
    if desk.unfolded >= MOST_UNFOLDED:
        spend_store.fold(connection, key, now)
        desk.unfolded = 0
    standing = Balance(Amount(), Amount())
    if terms.has_budget:
        standing = spend_store.standing(connection, key, terms.period.around(today)[0], now, ended)
    recent, lapse = spend_store.last_minute(connection, key, now) if terms.tpm else (0, now)
    answers: list[int | Exception | None] = []
    rows = []
    for claim in claims:
        need = claim.need
        try:
            length = need.length(standing, today, is_patient=claim.is_patient)
            if length and terms.tpm and recent and recent + need.likely_prompt > terms.tpm:
                raise refusals.too_fast(terms.tpm, "tokens", lapse - now)
        except Refused as refused:
            answers.append(refused)
            continue
        answers.append(length)
        if length:
            cost, paced = need.hold(length, standing), need.likely_prompt if terms.tpm else need.prompt
            standing, recent = Balance(standing.spent, standing.held + cost), recent + paced
            row = {"id": claim.id, "key": key, "day": today, "request_id": claim.request_id, "number": need.call.number}
            row |= {"usd": cost.usd, "tokens": cost.tokens, "prompt_tokens": paced}
            rows.append(row | {"leased_until": now + LEASE_SECONDS})
    if rows:
        spend_store.enter(connection, rows)
    desk.unfolded += len(rows)
    desk.standing, desk.read_at = standing if None in answers else None, time.monotonic()
    return answers
