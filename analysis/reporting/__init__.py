"""`passgate report`: what an experiment, or live traffic, says of its policies. Start reading at `building.py`."""

from pathlib import Path
from typing import Any

from passgate import config
from passgate.config.schema import AnalystKeys
from passgate.ledger.queries import open_ledger

__all__ = ["report"]


def report(experiment: str | None = None, *, database: str | None = None, live: bool = False) -> dict[str, Any]:
    """What `passgate report --json` prints. docs/reports.md describes each table.

    By default it is of the latest experiment, in the ledger that passgate.yaml names. With `live`, or with no
    experiment in the ledger, it is of the proxy's own traffic. Raises LedgerError if there is no such ledger or
    experiment.
    """
    from passgate.analysis.reporting.building import build  # numpy and scipy are slow to import

    if live and experiment is not None:
        raise ValueError("give an experiment or live=True, not both")
    if database is None:
        file = Path("passgate.yaml")
        database = (config.load_for_analysis(file) if file.exists() else AnalystKeys()).database
    engine = open_ledger(database)
    try:
        with engine.connect() as connection:
            return build(connection, experiment, live)
    finally:
        engine.dispose()
