"""Sets money and tokens aside in the database before a call, and accounts for them after it."""

import asyncio
import contextlib
import secrets
import time
from collections import defaultdict
from dataclasses import asdict, dataclass, field
from functools import partial

from sqlalchemy import Connection, insert

from passgate.keys import books, refusals
from passgate.keys.books import Amount, Standing
from passgate.keys.link import Away, Link
from passgate.keys.sizing import Need
from passgate.keys.terms import day_of
from passgate.ledger.key_tables import holds, receipts
from passgate.ledger.writer import Writer

LEASE_SECONDS = 20
TIDY_SECONDS = 2
POLL_SECONDS = 0.1
PATIENT_SECONDS = 1
"""For this long a call waits rather than be shortened: time for another replica's receipt to arrive."""
SETTLING_SECONDS = 900
"""How long a metered call's figures follow the ledger's."""
REMEMBERED_RECEIPTS = 256


@dataclass(frozen=True)
class Hold:
    id: str
    key: str
    need: Need
    length: int


@dataclass
class _Desk:
    """One key's calls on this replica. They go to the database one at a time, as they would wait for its row."""

    turn: asyncio.Lock = field(default_factory=asyncio.Lock)
    ended: dict[str, Amount] = field(default_factory=dict)
    standing: Standing | None = None
    read_at: float = 0.0


class Treasury:
    def __init__(self, writer: Writer, link: Link) -> None:
        self._writer = writer
        self._link = link
        self.chores = Link(writer.engine, "tidy the budgets")
        self._desks: defaultdict[str, _Desk] = defaultdict(_Desk)
        self._open: set[str] = set()

    async def reserve(self, key: str, request_id: str, need: Need, wait: float) -> Hold:
        """Raises Refused, or Away."""
        desk, began = self._desks[key], time.monotonic()
        while True:
            async with desk.turn:
                is_patient = time.monotonic() - began < min(PATIENT_SECONDS, wait)
                if hold := await self._try(desk, key, request_id, need, is_patient):
                    return hold
            if time.monotonic() - began >= wait and not is_patient:
                message = "What is left of this key's budget is set aside for its calls under way."
                raise refusals.refused(429, "budget_reserved", message, 2)
            await asyncio.sleep(POLL_SECONDS)

    async def _try(self, desk: _Desk, key: str, request_id: str, need: Need, is_patient: bool) -> Hold | None:
        is_fresh = time.monotonic() - desk.read_at < POLL_SECONDS  # a crowd that waits shares one look
        if is_fresh and desk.standing and not need.length(desk.standing, day_of(time.time()), is_patient=is_patient):
            return None
        hold_id, ended = secrets.token_hex(12), dict(desk.ended)

        def enter(connection: Connection) -> int | None:
            books.lock(connection, key)
            today = day_of(now := time.time())
            desk.standing = standing = books.standing(connection, key, need.terms.period.around(today)[0], now, ended)
            desk.read_at = time.monotonic()
            if length := need.length(standing, today, is_patient=is_patient):
                _require_pace(connection, key, need, now)
                cost = need.hold(length, standing)
                row = {"id": hold_id, "key": key, "day": today, "request_id": request_id, "number": need.call.number}
                row |= {"usd": cost.usd, "tokens": cost.tokens, "prompt_tokens": need.prompt}
                connection.execute(insert(holds), row | {"leased_until": now + LEASE_SECONDS})
            return length

        try:
            length = await self._link.run(enter)
        except (Away, asyncio.CancelledError) as error:
            if not isinstance(error, Away) or error.may_commit:
                self._send_receipt(key, hold_id, Amount(), 0, is_metered=False)
            raise
        if not length:
            return None
        self._open.add(hold_id)
        return Hold(hold_id, key, need, length)

    def settle(self, hold: Hold, spent: Amount, *, is_metered: bool) -> None:
        self._open.discard(hold.id)
        kept = SETTLING_SECONDS if is_metered else books.MINUTE if hold.need.terms.tpm else 0
        self._send_receipt(hold.key, hold.id, spent, kept, is_metered=is_metered)

    def _send_receipt(self, key: str, hold_id: str, spent: Amount, kept: float, *, is_metered: bool) -> None:
        desk, now = self._desks[key], time.time()
        receipt = {"id": hold_id, **asdict(spent), "is_metered": is_metered, "ended": now, "kept_until": now + kept}
        self._writer.write({receipts.name: [receipt]})
        desk.ended[hold_id], desk.standing = spent, None
        if len(desk.ended) > REMEMBERED_RECEIPTS:
            del desk.ended[next(iter(desk.ended))]

    async def keep_tidy(self) -> None:
        while True:
            await asyncio.sleep(TIDY_SECONDS)
            if self._desks:
                with contextlib.suppress(Away):
                    await self._tidy(time.time())

    async def _tidy(self, now: float) -> None:
        if self._open:
            await self.chores.run(partial(books.renew, ids=list(self._open), until=now + LEASE_SECONDS))
        for name in await self.chores.run(partial(books.keys_to_fold, now=now)):
            await self.chores.run(partial(books.fold, name=name, now=now))
        await self.chores.run(partial(books.drop_repeated_receipts, now=now))


def _require_pace(connection: Connection, key: str, need: Need, now: float) -> None:
    if need.terms.tpm is not None:
        recent, lapse = books.last_minute(connection, key, now)
        if recent and recent + need.prompt > need.terms.tpm:
            raise refusals.too_fast(need.terms.tpm, "tokens", lapse - now)
