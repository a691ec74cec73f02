"""Writes a table out, a batch at a time."""

import csv
import json
from collections.abc import Iterable, Iterator, Mapping, Sequence
from datetime import datetime
from typing import IO, Any

from sqlalchemy import Engine, select

from passgate.ledger.tables import TABLES

BATCH = 2000
_FORMULA_STARTS = ("=", "+", "-", "@", "\t", "\r", "\n")


def batches(engine: Engine, table: str) -> Iterator[Sequence[Mapping[Any, Any]]]:
    source = TABLES[table]
    ordered = select(source).order_by(source.c.started_at, *source.primary_key)
    with engine.connect() as connection:
        yield from connection.execution_options(yield_per=BATCH).execute(ordered).mappings().partitions()


def to_json(value: object) -> str:
    return json.dumps(value, default=lambda odd: odd.isoformat() if isinstance(odd, datetime) else dict(odd))


def write_jsonl(rows: Iterable[Mapping[str, Any]], out: IO[str]) -> None:
    out.writelines(to_json(row) + "\n" for row in rows)


def write_csv(columns: Sequence[str], rows: Iterable[Mapping[str, Any]], out: IO[str]) -> None:
    writer = csv.writer(out)
    writer.writerow(map(_cell, columns))
    writer.writerows([_cell(row[column]) for column in columns] for row in rows)


def _cell(value: object) -> object:
    if isinstance(value, datetime):
        return value.isoformat()
    if isinstance(value, dict | list | bool):
        return json.dumps(value)
    if isinstance(value, str) and (value.startswith(_FORMULA_STARTS) or value.lstrip().startswith(_FORMULA_STARTS)):
        return f"'{value}"  # or a spreadsheet would run it
    return value
