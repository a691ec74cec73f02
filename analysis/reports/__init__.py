"""`passgate report`: what an experiment, or live traffic, says of its policies. Start reading at `builder.py`."""

from typing import Any

from passgate.config import load_for_analysis
from passgate.ledger.queries import open_ledger

__all__ = ["report"]


def report(experiment: str | None = None, *, database: str | None = None, live: bool = False) -> dict[str, Any]:
    """What `passgate report --json` prints. docs/reference/reports.md describes each table.

    By default it is of the latest experiment, in the ledger that passgate.yaml names. With `live`, or with no
    experiment in the ledger, it is of the proxy's own traffic. Raises LedgerError if there is no such ledger or
    experiment.
    """
    from passgate.analysis.reports.builder import build  # numpy and scipy are slow to import

    if live and experiment is not None:
        raise ValueError("give an experiment or live=True, not both")
    engine = open_ledger(database or load_for_analysis().database)
    try:
        with engine.connect() as connection:
            return build(connection, experiment, live)
    finally:
        engine.dispose()
