"""`passgate tune`."""

import sys
import textwrap
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Annotated, Any

import typer

from passgate.analysis import tuning
from passgate.analysis.number_format import (
    amount,
    cost_name,
    points,
    upper_percent,
    with_interval,
)
from passgate.cli import options, row_format
from passgate.cli.row_format import Record
from passgate.ledger.export import to_json

EXIT_GOAL_UNMET = 3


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
        print(row_format.sanitize(str(error)), file=sys.stderr)
        raise typer.Exit(2) from None
    print(to_json(result) if as_json else row_format.sanitize("\n".join(_lines(result))))
    raise typer.Exit(0 if result["chosen"] else EXIT_GOAL_UNMET)


def _lines(result: Record) -> Iterator[str]:
    yield from _prose(
        f"{_subject(result)} Routes searched: {result['searched']:,}. Figures are of tasks held out of the search"
        f" ({result['folds']} folds, {result['repeats']} times), or the route's own where those are worse, with 95%"
        " intervals."
    )
    for note in result["notes"]:
        yield ""
        yield from _prose(note)
    if rows := _rows(result):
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
    yield "\nTo find out, run this on your task set (it calls the models), and then tune again:\n"
    yield "  " + result["gaps_command"]


def _subject(result: Record) -> str:
    if result["kind"] == "live":
        return f"Live traffic of route {result['arms'][0]}: {result['tasks']:,} tasks or sessions."
    return f"Experiment {result['experiment']}: {result['tasks']:,} tasks."


def _rows(result: Record) -> list[tuple[str, str, Record]]:
    """Each route once, with its role. The cheapest comes first."""
    roles = {"chosen": result["chosen"], _baseline(result): result["baseline"]}
    by_label = {each["label"]: each for each in [*result["frontier"], result["baseline"], result["chosen"]] if each}
    rows = [
        (", ".join(role for role, each in roles.items() if each and each["label"] == label), label, point)
        for label, point in sorted(by_label.items(), key=lambda each: (each[1]["cost"] is None, each[1]["cost"]))
    ]
    return rows + [("replayed", each["name"], each["figures"]) for each in result["replayed"] if each["figures"]]


def _baseline(result: Record) -> str:
    return "baseline" if result["baseline"] and not result["baseline"]["is_a_model"] else "best model"


def _table(result: Record, rows: Sequence[tuple[str, str, Record]]) -> Iterator[str]:
    accuracy = "passed" if result["basis"] == "visible" else "correct"
    heading = ["", accuracy, f"{cost_name(result['cost'])} a request", "wrong passes, at most"]
    cells = [
        [
            role or "frontier",
            with_interval(each, "accuracy"),
            with_interval(each, "cost", amount),
            upper_percent(each["wrong_passed_upper"]),
        ]
        for role, _, each in rows
    ]
    labels = ["route", *(row_format.one_line(label, 400) for _, label, _ in rows)]
    yield from map("  ".join, zip(row_format.table([heading, *cells], 1), labels, strict=True))


def _goal(result: Record) -> str:
    goal, unit = result["goal"], cost_name(result["cost"])
    bound = "" if goal["most_wrong"] is None else f", with at most {goal['most_wrong']:.1%} of `passed` wrong"
    if goal["under"] is not None:
        return f"the most accurate under {goal['under']:,.12g} {unit} a request{bound}"
    margin = f"{goal['within']:g} point{'s' * (goal['within'] != 1)}"
    return f"the fewest {unit} within {margin} of the {_baseline(result)}{bound}"


def _finding(result: Record) -> str:
    if not (chosen := result["chosen"]):
        return "No route that the log can replay is known to meet it."
    goal, (lower_limit, _) = result["goal"], chosen["difference_ci"]
    if is_baseline := chosen["route"] == result["baseline"]["route"]:
        sentences = [f"That is the {_baseline(result)} itself."]
    else:
        price = (
            ""
            if chosen["cost_ratio"] is None
            else f", at {with_interval(chosen, 'cost_ratio', '{:.0%}'.format)} of its cost"
        )
        lead = with_interval(chosen, "difference", points)
        sentences = [f"Against the {_baseline(result)}, accuracy is {lead} points{price}."]
        sentences.append("That is a gain in accuracy." if chosen["gain"] else "No gain in accuracy is shown.")
        if goal["within"] is not None and chosen["cost_ratio"] is not None and chosen["cost_ratio_ci"][1] >= 1:
            sentences.append("No saving is shown.")
    if not chosen["holds"]:
        sentences.append("Warning: it met the goal in the search, but not on held-out tasks.")
    elif goal["within"] is not None and lower_limit * 100 < -goal["within"] and not is_baseline:
        sentences.append("The interval allows a larger loss than the goal does; more tasks would narrow it.")
    elif goal["under"] is not None and chosen["cost_ci"][1] > goal["under"]:
        sentences.append("The interval allows a higher cost than the goal does; more tasks would narrow it.")
    return " ".join([*sentences, f"This very route was chosen in {chosen['stability']:.0%} of the folds."])


def _prose(words: str) -> list[str]:
    return textwrap.wrap(words, row_format.PROSE_WIDTH, break_on_hyphens=False)
