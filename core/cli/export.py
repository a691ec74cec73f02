import sys
from contextlib import nullcontext
from enum import StrEnum
from itertools import chain
from pathlib import Path
from typing import Annotated

import typer

from passgate.cli import options
from passgate.ledger import export as writers
from passgate.ledger.database import file_of
from passgate.ledger.queries import open_ledger
from passgate.ledger.tables import TABLES


class Table(StrEnum):
    requests = "requests"
    attempts = "attempts"


class Format(StrEnum):
    csv = "csv"
    jsonl = "jsonl"


def export(
    table: Annotated[Table, typer.Argument(help="What to write.")],
    output: Annotated[
        Path | None, typer.Option("--output", "-o", dir_okay=False, help="Default: standard output.")
    ] = None,
    form: Annotated[Format | None, typer.Option("--format", help="Default: by the file's ending, else csv.")] = None,
    as_json: Annotated[bool, typer.Option("--json", help="The same as --format jsonl.")] = False,
    config: options.ConfigFile = None,
    database: options.Database = None,
) -> None:
    """Write a table of the ledger out."""
    url = options.database_url(config, database)
    engine = open_ledger(url)
    if output and output.exists() and output.samefile(file_of(url)):
        raise typer.BadParameter("that is the ledger itself", param_hint="--output")
    ending = output.suffix.lower().removeprefix(".") if output else ""
    form = form or (Format.jsonl if as_json or ending in ("jsonl", "json", "ndjson") else Format.csv)
    rows = chain.from_iterable(writers.batches(engine, table))
    try:
        destination = output.open("w", encoding="utf-8", newline="") if output else nullcontext(sys.stdout)
    except OSError as error:
        raise typer.BadParameter(f"{output}: {error.strerror}", param_hint="--output") from None
    with destination as out:
        if form == Format.jsonl:
            writers.write_jsonl(rows, out)
        else:
            writers.write_csv(TABLES[table].columns.keys(), rows, out)
