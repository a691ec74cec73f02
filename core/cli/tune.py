"""`passgate tune`."""

import sys
import textwrap
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Annotated, Any

import typer

from passgate.analysis import tuning
from passgate.cli import options, text
from passgate.ledger.export import to_json

UNMET = 3
_PROSE_WIDTH = 100
_UNITS = {"usd": "dollars", "joules": "joules", "seconds": "seconds"}

Record = Mapping[str, Any]


def tune(
    experiment: Annotated[str | None, typer.Option(metavar="NAME", help="Default: the latest.")] = None,
    live: Annotated[bool, typer.Option("--live", help="The proxy's own traffic.")] = False,
    route: Annotated[str | None, typer.Option(metavar="NAME", help="Whose live traffic. Default: the busiest.")] = None,
    cost: Annotated[str, typer.Option(metavar="NAME", help="usd, joules or seconds.")] = "usd",
    within: Annotated[
        float | None, typer.Option(metavar="POINTS", help="Goal: the cheapest this near the best model. Default: 1.")
    ] = None,
    under: Annotated[
        float | None, typer.Option(metavar="COST", help="Goal: the most accurate under this mean cost a request.")
    ] = None,
    most_wrong: Annotated[
        float | None, typer.Option(metavar="SHARE", help="Bound the share of `passed` that is wrong, such as 0.1.")
    ] = None,
    output: Annotated[
        Path | None, typer.Option("--output", "-o", metavar="FILE", help="Write a copy of the config with the routes.")
    ] = None,
    replay: Annotated[
        list[str] | None, typer.Option(metavar="ROUTE", help="Also replay this route of the config. Repeat it.")
    ] = None,
    tasks: Annotated[Path | None, typer.Option(metavar="FILE", help="The task set, for the `eval` to run.")] = None,
    seed: Annotated[int, typer.Option(min=0, help="Chooses the folds, and the order of pooled attempts.")] = 0,
    as_json: options.AsJson = False,
    config: options.ConfigFile = None,
    database: options.Database = None,
) -> None:
    """Find the best route for a goal by replaying the log. No model is called."""
    from passgate.analysis.tuning.samples import TuneError  # the other commands start faster without the engine

    source: dict[str, Any] = {"database": database, "config": config, "live": live, "route": route, "seed": seed}
    goal: dict[str, Any] = {"within": within, "under": under, "most_wrong": most_wrong}
    try:
        result = tuning.tune(experiment, cost=cost, replay=replay or (), tasks=tasks, output=output, **goal, **source)
    except TuneError as error:
        print(text.plain(str(error)), file=sys.stderr)
        raise typer.Exit(2) from None
    print(to_json(result) if as_json else text.plain("\n".join(_lines(result))))
    raise typer.Exit(0 if result["chosen"] else UNMET)


def _lines(result: Record) -> Iterator[str]:
    yield from _prose(
        f"{_subject(result)} Routes searched: {result['searched']:,}. Their figures are of tasks that were held out of"
        f" the search ({result['folds']} folds, {result['repeats']} times), with 95% intervals."
    )
    yield from _notes(result)
    named = [("frontier", each) for each in result["frontier"]]
    if baseline := result["baseline"]:
        named += [("best model" if baseline["is_a_model"] else "baseline", baseline), ("chosen", result["chosen"])]
    rows = [(role, each["label"], each) for role, each in named if each]
    rows += [("replayed", each["name"], each["figures"]) for each in result["replayed"] if each["figures"]]
    if rows:
        yield ""
        yield from _table(result, rows)
    yield ""
    yield from _prose(f"Goal: {_goal(result)}. {_finding(result)}")
    if result["yaml"]:
        yield "\n" + result["yaml"].rstrip()
    if result["gaps_command"]:
        yield from _gaps(result)
    if result["output"]:
        yield f"\nWrote {result['output']}"


def _gaps(result: Record) -> Iterator[str]:
    yield "\nThe log cannot tell:"
    for gap in [*result["gaps"], *(each for each in result["replayed"] if each["tasks_missing"])]:
        question = gap.get("question", "how a route of the config does")
        yield f"- {question}: {gap['name']} lacks an attempt on {gap['tasks_missing']:,} of the tasks"
    if result["gaps_yaml"] and not result["output"]:
        yield "\nAdd these to the config's routes, or have --output do it:\n\n" + result["gaps_yaml"].rstrip()
    yield "\nTo find out, run this on your task set, and then tune again:\n\n  " + result["gaps_command"]


def _subject(result: Record) -> str:
    if result["kind"] == "live":
        return f"Live traffic of route {result['arms'][0]}: {result['tasks']:,} tasks or sessions."
    return f"Experiment {result['experiment']}: {result['tasks']:,} tasks."


def _notes(result: Record) -> Iterator[str]:
    for note in result["notes"]:
        yield ""
        yield from _prose(note)


def _table(result: Record, rows: Sequence[tuple[str, str, Record]]) -> Iterator[str]:
    accuracy = "passed, %" if result["basis"] == "visible" else "correct, %"
    heading = ["", accuracy, f"{_UNITS[result['cost']]} a request", "wrong `passed`"]
    cells = [
        [
            role,
            _ranged(each, "accuracy", "{:.1f}", 100),
            _ranged(each, "cost", "{:.6f}" if result["cost"] == "usd" else "{:,.2f}"),
            text.figure(each["wrong_passed_upper"], "up to {:.1%}"),
        ]
        for role, _, each in rows
    ]
    labels = ["route", *(text.one_line(label, 400) for _, label, _ in rows)]
    yield from map("  ".join, zip(text.table([heading, *cells], 1), labels, strict=True))


def _ranged(row: Record, name: str, form: str, scale: float = 1) -> str:
    if row[name] is None:
        return "unknown"
    value, low, high = (form.format(each * scale) for each in (row[name], *row[f"{name}_ci"]))
    return f"{value} ({low} to {high})"


def _goal(result: Record) -> str:
    goal, unit = result["goal"], _UNITS[result["cost"]]
    bound = "" if goal["most_wrong"] is None else f", with at most {goal['most_wrong']:.1%} of `passed` wrong"
    if goal["under"] is not None:
        return f"the most accurate under {goal['under']:,g} {unit} a request{bound}"
    return f"the fewest {unit} within {goal['within']:g} point{'s' * (goal['within'] != 1)} of the baseline{bound}"


def _finding(result: Record) -> str:
    if not (chosen := result["chosen"]):
        return "No route that the log can replay is known to meet it."
    goal, said = result["goal"], [f"Against the baseline, accuracy is {_ranged(chosen, 'difference', '{:+.1f}', 100)}"]
    said.append("points." if chosen["cost_ratio"] is None else f"points, at {_ranged(chosen, 'cost_ratio', '{:.0%}')}")
    said += [] if chosen["cost_ratio"] is None else ["of its cost."]
    is_same = chosen["route"] == result["baseline"]["route"]
    said.append("That is a gain in accuracy." if chosen["gain"] else "No gain in accuracy is shown.")
    if not chosen["holds"]:
        said.append("Warning: it met the goal in the search, but not on held-out tasks.")
    elif goal["within"] is not None and chosen["difference_ci"][0] * 100 < -goal["within"] and not is_same:
        said.append("The interval allows a larger loss than the goal does; more tasks would narrow it.")
    return " ".join([*said, f"This very route was chosen in {chosen['stability']:.0%} of the folds."])


def _prose(words: str) -> list[str]:
    return textwrap.wrap(words, _PROSE_WIDTH, break_on_hyphens=False)
