"""What of a request's text is stored, and for how long."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from typing import Any

from passgate.config import Config
from passgate.engine.records import Result
from passgate.ledger.spool import Entry
from passgate.ledger.writer import Writer


def scrub(config: Config, result: Result, entry: Entry, shown: dict[str, Any] | None) -> None:
    """Take out, in place, what may not be stored: from the entry, and from the row that is shown in the log."""


@asynccontextmanager
async def retaining(config: Config, writer: Writer) -> AsyncIterator[None]:
    """While this is entered, text is erased as it comes of age."""
    yield
