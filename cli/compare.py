"""`passgate compare`."""

import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Annotated, Any

import typer

from passgate.analysis.number_format import (
    amount,
    cost_name,
    number,
    percent,
    points,
)
from passgate.cli import options, row_format
from passgate.config import load_for_analysis
from passgate.ledger.export import to_json

Row = dict[str, Any]


def compare(
    arms: Annotated[
        list[str] | None, typer.Argument(metavar="[A B ...]", help="Differences are A minus B. Default: every arm.")
    ] = None,
    experiment: Annotated[
        str | None, typer.Option(metavar="NAME", help="Default: the latest that has these arms.")
    ] = None,
    csv: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Read any harness's outcomes: task_id, arm, correct.")
    ] = None,
    where: Annotated[
        list[str] | None, typer.Option(metavar="COLUMN=VALUE", help="Only these rows of the CSV. It may be repeated.")
    ] = None,
    margin: Annotated[
        float | None, typer.Option(metavar="SHARE", help="Test that A is not worse than B by this much, as in 0.02.")
    ] = None,
    seed: Annotated[int, typer.Option(help="For the sign-flip test and the bootstrap.")] = 0,
    as_json: options.AsJson = False,
    config: options.ConfigFile = None,
    database: options.Database = None,
) -> None:
    """Whether one arm of an experiment is really better than another, and at what price."""
    from passgate.analysis import comparison  # scipy is slow to import

    filters = {column: value for column, equals, value in (each.partition("=") for each in where or ()) if equals}
    if len(filters) < len(where or ()):
        raise typer.BadParameter("should be COLUMN=VALUE, once for each column", param_hint="--where")
    ledger = database if csv else load_for_analysis(config, database).database
    try:
        result = comparison.compare(
            *arms or (), csv=csv, database=ledger, experiment=experiment, where=filters, margin=margin, seed=seed
        )
    except comparison.CompareError as error:
        print(row_format.sanitize(str(error)), file=sys.stderr)
        raise typer.Exit(2) from None
    print(to_json(result) if as_json else "\n".join(_lines(result)))


def _lines(result: Row) -> Iterator[str]:
    live = result["design"] == "live"
    counted = "units" if live else "tasks"
    if result["experiment"] is not None:
        yield f"Experiment {row_format.one_line(result['experiment'])}, {'live' if live else 'offline'}.\n"
    yield from row_format.table(_arms(result, live), 1)
    methods = "; ".join(dict.fromkeys(pair["method"] for pair in result["comparisons"]))
    yield f"\n{'Accuracy' if result['measure'] == 'correct' else 'Visible passes'}, A minus B, in points ({methods}):"
    yield from row_format.table(
        _without_empty_columns([_accuracy(pair, counted, result) for pair in result["comparisons"]]), 2
    )
    if visible := [pair | pair["visible"] for pair in result["comparisons"] if pair.get("visible")]:
        yield "\nVisible passes, A minus B, in points:"
        yield from row_format.table(_without_empty_columns([_difference(pair, counted) for pair in visible]), 2)
    if costs := list(_costs(result, counted)):
        yield f"\nCost for each {counted.removesuffix('s')}, A minus B:"
        yield from row_format.table(_without_empty_columns(costs), 3)
    yield ""
    for warning in result["warnings"]:
        yield f"Warning: {row_format.one_line(warning, 2000)}"
    yield "\n" * bool(result["warnings"]) + row_format.one_line(result["conclusion"], 2000)


def _without_empty_columns(rows: list[dict[str, str]]) -> list[list[str]]:
    """A heading and rows, without the columns that nothing is known for."""
    headings = [heading for heading in rows[0] if any(row[heading] != "-" for row in rows)]
    return [headings, *([row[heading] for heading in headings] for row in rows)]


def _arms(result: Row, live: bool) -> list[list[str]]:
    counts = ("units", "requests") if live else ("tasks", "runs")
    shares = {"verified_share": "requests verified", "known_share": "units with known outcome"} if live else {}
    shares["rate"] = "correct" if result["measure"] == "correct" else "passed"
    rows = [
        {"arm": arm["arm"]}
        | {name: f"{arm[name]:,}" for name in counts}
        | {heading: percent(arm[name]) for name, heading in shares.items()}
        | {"attempts": number(arm.get("attempts"), ".2f")}
        for arm in result["arms"]
    ]
    return _without_empty_columns(rows)


def _difference(pair: Row, counted: str) -> dict[str, str]:
    return {
        "A": pair["a"],
        "B": pair["b"],
        counted: f"{pair[counted]:,}",
        "A only": number(pair.get("a_only")),
        "B only": number(pair.get("b_only")),
        "difference": points(pair["difference"]),
        "95% interval": " to ".join(map(points, pair["ci"])) if pair["ci"] else "-",
        "p": number(pair["p"], ".3g"),
    }


def _accuracy(pair: Row, counted: str, result: Row) -> dict[str, str]:
    return _difference(pair, counted) | {
        "mid-p": number(pair.get("mid_p"), ".3g"),
        "Holm p": number(pair["p_holm"] if len(result["comparisons"]) > 1 else None, ".3g"),
        "margin p": number((pair["non_inferiority"] or {}).get("p_holm"), ".3g"),
        "detectable": points(pair["detectable"]).lstrip("+"),
    }


def _costs(result: Row, counted: str) -> Iterator[dict[str, str]]:
    from passgate.analysis.comparison.conclusions import cost_interval_text

    for pair in result["comparisons"]:
        for name, cost in pair["costs"].items():
            if cost:
                yield {
                    "A": pair["a"],
                    "B": pair["b"],
                    "": cost_name(name),
                    counted: f"{cost[counted]:,}",
                    "mean A": amount(cost["a"]),
                    "mean B": amount(cost["b"]),
                    "difference": amount(cost["difference"], "+"),
                    "95% interval": cost_interval_text(cost, counted) or "-",
                    "relative": number(cost["relative"], "+.1%"),
                }
