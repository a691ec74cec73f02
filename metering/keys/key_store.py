"""Keys in the database. No row is ever deleted, so a name stands for one holder for good."""

import hashlib
import logging
import re
import secrets
from collections.abc import Mapping
from dataclasses import asdict, replace
from datetime import UTC, datetime
from typing import Any

from sqlalchemy import Connection, func, select, update

from passgate.ledger.database import LedgerError, insert, name_of
from passgate.ledger.key_tables import keys
from passgate.metering.keys import spend_store
from passgate.metering.keys.key_limits import Key, KeyLimits, Period, Role

log = logging.getLogger("passgate")

SECRET = re.compile(rb"pgk_[0-9a-f]{48}")
_EDITION = select(func.sum(keys.c.revision), func.max(keys.c.created_at))


def digest_of(secret: bytes) -> str:
    """A secret has 192 random bits, so a slow hash would add nothing."""
    return hashlib.sha256(secret).hexdigest()


def create(connection: Connection, name: str, terms: KeyLimits) -> str:
    """Returns the secret."""
    secret = f"pgk_{secrets.token_hex(24)}"
    row = {"name": name, "digest": digest_of(secret.encode()), "terms": asdict(terms), "created_at": datetime.now(UTC)}
    adding = insert(connection, keys).values(**row, revision=1, paced_until=0).on_conflict_do_nothing()
    if connection.scalar(adding.returning(keys.c.name)) is None:
        raise LedgerError(f'There is a key named "{name}" already. Even a revoked key keeps its name.')
    return secret


def change(connection: Connection, name: str, changes: Mapping[str, Any]) -> None:
    spend_store.lock(connection, name)
    if (key := one(connection, name)).revoked_at:
        raise LedgerError(f'The key "{name}" is revoked, and cannot be changed. Make one with a new name.')
    old = key.terms
    new = replace(old, **changes)
    if new.is_counted and not old.is_counted:
        spend_store.catch_up(connection, name)
    _revise(connection, name, terms=asdict(new), **({"paced_until": 0} if new.rpm != old.rpm else {}))


def revoke(connection: Connection, name: str) -> None:
    _revise(connection, name, revoked_at=one(connection, name).revoked_at or datetime.now(UTC))


def _revise(connection: Connection, name: str, **values: object) -> None:
    connection.execute(update(keys).where(keys.c.name == name).values(**values, revision=keys.c.revision + 1))


def version(connection: Connection) -> object:
    """It differs after any change to any key, and is None if there are none."""
    revisions, latest = connection.execute(_EDITION).one()
    return latest and (revisions, latest)


def all_keys(connection: Connection) -> list[Key]:
    """Less those that only a newer release can hold to their terms, as happens while replicas are upgraded."""
    found = []
    for row in connection.execute(select(keys).order_by(keys.c.created_at)):
        try:
            found.append(_key(row))
        except LedgerError as error:
            log.warning("%s", error)
    return found


def one(connection: Connection, name: str) -> Key:
    row = connection.execute(select(keys).where(keys.c.name == name)).first()
    if row is None:
        raise LedgerError(
            f'There is no key named "{name}" in {name_of(connection.engine.url)}. See `passgate keys list`.'
        )
    return _key(row)


def _key(row: Any) -> Key:
    try:
        terms = KeyLimits(**row.terms | {"role": Role(row.terms["role"]), "period": Period(row.terms["period"])})
    except (LookupError, TypeError, ValueError):
        raise LedgerError(f'The key "{row.name}" has terms that this passgate does not know, and is refused.') from None
    return Key(name=row.name, digest=row.digest, terms=terms, created_at=row.created_at, revoked_at=row.revoked_at)
