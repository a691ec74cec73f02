"""Works out the comparison page's figures, with the functions behind `passgate report` and `passgate compare`.

It is the program of a child process (see arms_jobs.py): it reads a line of JSON, and prints one.
"""

import json
import os
import sys
import threading
from collections.abc import Iterator, Sequence

from passgate.analysis.comparison import CompareError, compare
from passgate.analysis.comparison.conclusions import cost_interval_text
from passgate.analysis.number_format import amount, cost_name
from passgate.analysis.reports.builder import build
from passgate.analysis.reports.columns import FIGURES, Row
from passgate.ledger.database import error_summary
from passgate.ledger.export import to_json
from passgate.ledger.queries import open_ledger


def figures(database: str, experiment: str, pair: Sequence[str]) -> Row:
    with open_ledger(database).connect() as connection:
        report = build(connection, experiment, live=False, figures=(*FIGURES, "seconds"))
    found: Row = {"report": report, "comparison": None, "obstacle": None}
    try:
        if pair:
            found["comparison"] = compare(*pair, database=database, experiment=experiment)
            found["cost_rows"] = list(_cost_rows(found["comparison"]))
    except CompareError as error:
        found["obstacle"] = str(error)
    return found


def _cost_rows(pair: Row) -> Iterator[list[str]]:
    counted = "units" if pair["design"] == "live" else "tasks"
    yield [f"for each {counted.removesuffix('s')}", "A", "B", "A minus B", "95% interval", counted]
    for name in ("tokens", "usd", "joules", "seconds"):
        if cost := pair["costs"][name]:
            interval = cost_interval_text(cost, counted) or f"too few {counted}"
            means = amount(cost["a"]), amount(cost["b"]), amount(cost["difference"], "+")
            yield [cost_name(name), *means, interval, f"{cost[counted]:,}"]
        else:
            yield [cost_name(name), "-", "-", "unknown", "-", "0"]


def _exit_with_parent() -> None:
    os.read(0, 1)  # the proxy holds the pipe open for as long as it lives
    os._exit(1)


if __name__ == "__main__":
    arguments = json.loads(sys.stdin.readline())
    threading.Thread(target=_exit_with_parent, daemon=True).start()
    try:
        answer = figures(**arguments)
    except Exception as error:
        answer = {"error": f"{type(error).__name__}: {error_summary(error)}"}
    print(to_json(answer), flush=True)
