"""A key's spending in the database. A call's hold is replaced by its receipt, which is later added to its day."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import asdict, dataclass
from datetime import UTC, date, datetime, time
from typing import Any

from sqlalchemy import (
    Connection,
    Date,
    Float,
    and_,
    bindparam,
    case,
    delete,
    func,
    null,
    or_,
    select,
    union_all,
    update,
)

from passgate.ledger.database import insert
from passgate.ledger.key_tables import holds, keys, receipts, spend
from passgate.ledger.tables import TABLES
from passgate.metering.keys.key_limits import day_of

MINUTE = 60
ORPHAN_SECONDS = 600
"""A receipt may outrun its hold, if the replica gave up waiting for the database."""
MAX_WAIT = 30 * 86400
"""For a receipt from a dead replica's spool."""
BATCH = 2000

requests, attempts = TABLES["requests"], TABLES["attempts"]
# A meter's first estimate is settled in the ledger later, and with it the cost of the electricity.
_own_attempt = and_(receipts.c.is_metered, attempts.c.request_id == holds.c.request_id)
_RECEIPTED = holds.outerjoin(receipts, receipts.c.id == holds.c.id)
_CALLS = _RECEIPTED.outerjoin(attempts, and_(_own_attempt, attempts.c.number == holds.c.number))
_USD = func.coalesce(attempts.c.usd, receipts.c.usd, holds.c.usd)
_TOKENS = func.coalesce(receipts.c.tokens, holds.c.tokens)
_JOULES = func.coalesce(attempts.c.joules, receipts.c.joules)

# What runs before each call is built once: building a statement takes several times as long as running it.
_KEY, _SINCE = bindparam("of_key", type_=holds.c.key.type), bindparam("since", type_=Date)
_NOW = bindparam("now", type_=Float)
_LOCK = update(keys).where(keys.c.name == _KEY).values(revision=keys.c.revision)
_ENTER = holds.insert()
_own, _is_open = and_(holds.c.key == _KEY, holds.c.day >= _SINCE), receipts.c.id.is_(None)
_under_way = select(holds.c.id, holds.c.leased_until, holds.c.usd, holds.c.tokens, null())
_settled = select(null(), null(), func.sum(_USD), func.sum(_TOKENS), func.sum(_JOULES))
_added = select(null(), null(), func.sum(spend.c.usd), func.sum(spend.c.tokens), func.sum(spend.c.joules))
_STANDING = union_all(  # one statement, so that it sees one moment
    _under_way.select_from(_RECEIPTED).where(_own, _is_open),
    _settled.select_from(_CALLS).where(_own, ~_is_open),
    _added.where(spend.c.key == _KEY, spend.c.day >= _SINCE),
)
_is_recent = case((_is_open, holds.c.leased_until >= _NOW), else_=receipts.c.ended > _NOW - MINUTE)
_recent = select(func.sum(func.coalesce(receipts.c.tokens, holds.c.prompt_tokens)), func.min(receipts.c.ended))
_LAST_MINUTE = _recent.select_from(_RECEIPTED).where(holds.c.key == _KEY, _is_recent)
_awaits_its_row = and_(receipts.c.is_metered, attempts.c.number.is_(None))
_IS_DUE = or_(and_(receipts.c.kept_until <= _NOW, ~_awaits_its_row), holds.c.leased_until < _NOW - MAX_WAIT)
_DUE = select(holds.c.id, holds.c.day, _USD, _TOKENS, _JOULES).select_from(_CALLS).where(holds.c.key == _KEY, _IS_DUE)


@dataclass(frozen=True)
class Amount:
    usd: float = 0.0
    tokens: int = 0
    joules: float | None = None

    def __add__(self, other: "Amount") -> "Amount":
        joules = other.joules if self.joules is None else self.joules + (other.joules or 0)
        return Amount(self.usd + other.usd, self.tokens + other.tokens, joules)


@dataclass(frozen=True)
class Balance:
    spent: Amount
    reserved: Amount
    """By calls that are under way."""


def lock(connection: Connection, name: str) -> None:
    """A write takes the row in Postgres, and the whole file in SQLite."""
    connection.execute(_LOCK, {"of_key": name})


def insert_holds(connection: Connection, new_holds: Sequence[Mapping[str, Any]]) -> None:
    connection.execute(_ENTER, new_holds)


def read_balance(connection: Connection, name: str, since: date, now: float, ended: Mapping[str, Amount]) -> Balance:
    """`ended` has receipts, by id, that may not have arrived yet. A hold whose replica has died counts as spent."""
    asked = {"of_key": name, "since": since}
    spent = reserved = Amount()
    for hold, leased_until, usd, tokens, joules in connection.execute(_STANDING, asked).all():
        amount = Amount(usd or 0.0, int(tokens or 0), joules)
        if hold is None or hold in ended or leased_until < now:
            spent += ended.get(hold, amount)
        else:
            reserved += amount
    return Balance(spent, reserved)


def last_minute(connection: Connection, name: str, now: float) -> tuple[int, float]:
    """The tokens of the calls that ended in it and of the prompts under way, and when the first of them lapse."""
    tokens, first = connection.execute(_LAST_MINUTE, {"of_key": name, "now": now}).one()
    return int(tokens or 0), (first or now) + MINUTE


def renew(connection: Connection, ids: Collection[str], until: float) -> None:
    # Whoever has locked one is adding it to its day.
    unlocked = select(holds.c.id).where(holds.c.id.in_(ids)).with_for_update(skip_locked=True)
    connection.execute(update(holds).where(holds.c.id.in_(unlocked)).values(leased_until=until))


def keys_to_fold(connection: Connection, now: float) -> list[str]:
    return list(connection.scalars(select(holds.c.key).select_from(_CALLS).where(_IS_DUE).distinct(), {"now": now}))


def fold(connection: Connection, name: str, now: float) -> None:
    """Add finished calls to their days, so that `balance` has few rows to read."""
    lock(connection, name)
    if not (rows := connection.execute(_DUE.limit(BATCH), {"of_key": name, "now": now}).all()):
        return
    days = _days(connection, name, min(row.day for row in rows))
    for _, day, *figures in rows:
        days[day] = days.get(day, Amount()) + Amount(*figures)
    _write_days(connection, name, days)
    for table in (holds, receipts):
        connection.execute(delete(table).where(table.c.id.in_([row.id for row in rows])))


def drop_repeated_receipts(connection: Connection, now: float) -> None:
    has_hold = select(holds.c.id).where(holds.c.id == receipts.c.id).exists()
    repeated = select(receipts.c.id).where(receipts.c.ended < now - ORPHAN_SECONDS, ~has_hold)
    if ids := list(connection.scalars(repeated.limit(BATCH))):
        connection.execute(delete(receipts).where(receipts.c.id.in_(ids)))


def ledger_totals(connection: Connection, names: Collection[str], since: date) -> dict[tuple[str, date], Amount]:
    """The known cost of these keys' attempts, by day. Those that are still reserved are left out."""
    if not names:
        return {}
    tokens = func.coalesce(attempts.c.prompt_tokens, 0) + func.coalesce(attempts.c.completion_tokens, 0)
    group = requests.c.key, func.date(requests.c.started_at)  # every connection's time zone is UTC
    figures = select(*group, func.sum(attempts.c.usd), func.sum(tokens), func.sum(attempts.c.joules))
    chosen = figures.select_from(requests.join(attempts)).where(
        requests.c.key.in_(list(names)),
        requests.c.started_at >= datetime.combine(since, time(), UTC),
        requests.c.id.not_in(select(holds.c.request_id)),
    )
    return {
        (name, date.fromisoformat(str(day))): Amount(usd or 0.0, int(count), joules)
        for name, day, usd, count, joules in connection.execute(chosen.group_by(*group))
    }


def catch_up(connection: Connection, name: str) -> None:
    """A key's first budget starts from what the key has spent so far."""
    days = ledger_totals(connection, [name], day_of(0))
    _write_days(connection, name, {day: amount for (_, day), amount in days.items()})


def _days(connection: Connection, name: str, since: date) -> dict[date, Amount]:
    rows = connection.execute(select(spend).where(spend.c.key == name, spend.c.day >= since))
    return {row.day: Amount(row.usd, row.tokens, row.joules) for row in rows}


def _write_days(connection: Connection, name: str, days: Mapping[date, Amount]) -> None:
    for day, amount in days.items():
        adding = insert(connection, spend).values(key=name, day=day, **asdict(amount))
        connection.execute(adding.on_conflict_do_update(index_elements=["key", "day"], set_=asdict(amount)))
