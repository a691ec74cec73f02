"""Requests a minute: an allowance that replicas share, and that fills again at an even rate."""

import time
from functools import partial

from sqlalchemy import Connection, bindparam, update

from passgate.ledger.circuit_breaker import CircuitBreaker, DatabaseUnavailable
from passgate.ledger.key_tables import keys
from passgate.metering.keys import refusals
from passgate.metering.keys.spend_store import MINUTE

_PACE = update(keys).where(keys.c.name == bindparam("of_key"))
_LOCK = _PACE.values(paced_until=keys.c.paced_until).returning(keys.c.paced_until)


class RateLimiter:
    def __init__(self, database: CircuitBreaker) -> None:
        self._database = database
        self._full_at: dict[tuple[str, int], float] = {}
        """As last seen. The shared figure only grows, so this one is enough to refuse by."""

    async def admit(self, name: str, rpm: int) -> None:
        """Raises Refused. While the database is unavailable, each replica counts by itself."""
        wait, _ = _take(self._full_at.get((name, rpm), 0), rpm)
        if not wait:
            try:
                wait, full_at = await self._database.transact(partial(_take_shared, name=name, rpm=rpm))
            except DatabaseUnavailable:
                wait, full_at = _take(self._full_at.get((name, rpm), 0), rpm)
            self._full_at[name, rpm] = full_at
        if wait:
            raise refusals.rate_limited(rpm, "requests", wait)


def _take(full_at: float, rpm: int) -> tuple[float, float]:
    """The seconds to wait, or 0, and when the allowance will be full again."""
    now = time.time()
    wait = max(full_at - now, 0) - (MINUTE - MINUTE / rpm)
    return (wait, full_at) if wait > 0 else (0, max(full_at, now) + MINUTE / rpm)


def _take_shared(connection: Connection, name: str, rpm: int) -> tuple[float, float]:
    wait, full_at = _take(connection.scalar(_LOCK, {"of_key": name}) or 0, rpm)
    if not wait:
        connection.execute(_PACE, {"of_key": name, "paced_until": full_at})
    return wait, full_at
