"""From a log and a goal to the baseline, the chosen route, the frontier, and what a reader must know beside them."""

import math
from collections.abc import Iterator, Sequence
from itertools import pairwise
from typing import Any

import numpy as np

from passgate.analysis.tuning.choosing import Chooser, Goal, Indexes
from passgate.analysis.tuning.gaps import gaps, route_keys
from passgate.analysis.tuning.manners import steps_of
from passgate.analysis.tuning.samples import Log, TuneError
from passgate.analysis.tuning.searching import Field, Ladder, Search
from passgate.analysis.tuning.steps import MOST_UNKNOWN, Step
from passgate.analysis.tuning.validating import FOLDS, REPEATS, figures, gathered, held_out

LEAST_TASKS = 10
FEW_TASKS = 100
MOST_BUDGETS = 10


def build(log: Log, goal: Goal, figure: str, seed: int, taken: Sequence[str] = ()) -> dict[str, Any]:
    if log.tasks < LEAST_TASKS:
        raise TuneError(
            f"holding tasks out takes at least {LEAST_TASKS} tasks or sessions, and the log has {log.tasks}"
        )
    search = Search(log, figure)
    field = search.field()
    result: dict[str, Any] = {
        "experiment": log.experiment,
        "kind": "live" if log.is_live else "offline",
        "arms": sorted(log.routes),
        "basis": _basis(log),
        "tasks": log.tasks,
        "cost": figure,
        "goal": vars(goal),
        "folds": FOLDS,
        "repeats": REPEATS,
        "seed": seed,
        "searched": len(field.ladders),
        "baseline": None,
        "chosen": None,
        "frontier": [],
    }
    notes = [*_basis_notes(log, result["basis"]), *log.notes, *_search_notes(log, search, field, figure)]
    around: Ladder = ()
    if field.ladders:
        baselines, is_a_model = _baselines(log, field)
        chooser = Chooser(field, np.arange(log.tasks), baselines)
        chosen, points = chooser.choose(goal), _frontier(field, chooser)
        picks = held_out(field, baselines, goal, points, seed)
        if chosen is not None and (unmet := float((picks[1] < 0).mean())):
            notes.append(f"No route met the goal in {unmet:.0%} of the folds, where the baseline stands in for it.")
        picks[1] = np.where(picks[1] < 0, picks[0], picks[1])
        result["baseline"] = _point(field, chooser.baseline, picks[0], picks[0]) | {"is_a_model": is_a_model}
        result["chosen"] = None if chosen is None else _point(field, chosen, picks[1], picks[0])
        if result["chosen"]:
            result["chosen"]["holds"] = _holds(goal, result["chosen"])
        result["frontier"] = [_point(field, *each, picks[0]) for each in zip(points, picks[2:], strict=True)]
        around = field.ladders[chooser.baseline if chosen is None else chosen]
        if not is_a_model:
            notes.append(
                "A model that the log escalates to was never tried by itself, so the best model is not known."
                " The baseline is the most accurate route that can be replayed."
            )
    return result | {"gaps": gaps(log, search, around, [*taken, *log.routes]), "notes": notes}


def _holds(goal: Goal, point: dict[str, Any]) -> bool:
    """Whether the held-out figures meet the goal too."""
    bound, cost = point["wrong_passed_upper"], point["cost"]
    if goal.most_wrong is not None and (bound is None or bound > goal.most_wrong):
        return False
    if goal.under is not None:
        return cost is not None and round(cost, 12) <= goal.under
    return bool(round(point["difference"] * 100, 9) >= -(goal.within or 0))


def _baselines(log: Log, field: Field) -> tuple[Indexes, bool]:
    """One attempt of each model. Without a ladder's last model, the best of the rest would be too low a bar."""
    singles = [place for place, ladder in enumerate(field.ladders) if ladder == (Step(ladder[0].first),)]
    lasts: dict[str, list[str]] = {}
    for trial in log.trials:
        models = list(dict.fromkeys(sample.ask.model for sample in trial.own))
        lasts[trial.arm] = max(lasts.get(trial.arm, []), models, key=len)
    alone = {field.ladders[place][0].first.model for place in singles}
    if singles and all(models[-1] in alone for models in lasts.values() if models):
        return np.array(singles), True
    return np.arange(len(field.ladders)), False


def _frontier(field: Field, chooser: Chooser) -> dict[int, float]:
    """Routes that are the best under some budget, each with such a budget, well clear of its own cost."""
    costs, best = [], -1.0
    for route in np.lexsort((-chooser.accuracy, chooser.cost)):
        if chooser.accuracy[route] > best and not np.isnan(chooser.cost[route]):
            costs.append(float(chooser.cost[route]))
            best = chooser.accuracy[route]
    budgets: dict[int, list[float]] = {}
    for budget in [math.sqrt(low * high) for low, high in pairwise(costs)] + [math.inf] * bool(costs):
        if (route_there := chooser.near(budget)) is not None:
            budgets.setdefault(route_there, []).append(budget)
    routes = sorted(budgets, key=lambda route: chooser.cost[route])
    highest = np.maximum.accumulate(chooser.accuracy[routes])
    routes = [route for place, route in enumerate(routes) if not place or highest[place] > highest[place - 1]]
    while len(routes) > MOST_BUDGETS:  # of the two that are nearest in accuracy, the simpler stays
        place = int(np.argmin(np.diff(chooser.accuracy[routes])))
        del routes[place + int(field.complexity[routes[place + 1]] >= field.complexity[routes[place]])]
    return {route: budgets[route][len(budgets[route]) // 2] for route in routes}


def _point(field: Field, route: int, picks: Indexes, baseline: Indexes) -> dict[str, Any]:
    return {
        "label": " > ".join(map(_label, field.ladders[route])),
        "route": route_keys(field.ladders[route]),
        **figures(gathered(field, picks), field.weights, gathered(field, baseline)),
        "stability": float((picks == route).mean()),
    }


def _label(step: Step) -> str:
    if step.attempts == 1:
        return step.first.model
    exception = f" ({step.exception[0]}: {step.exception[1]})" if step.exception else ""
    exception += "" if step.temperature in (None, step.first.temperature) else f" at {step.temperature:g}"
    return f"{step.first.model} x{step.attempts} {step.retry}{exception}"


def _basis(log: Log) -> str:
    known = {sample.row["correct"] is not None for sample in log.samples() if sample.row["verdict"] == "passed"}
    known = known or {any(sample.row["correct"] is not None for sample in log.samples())}
    return "mixed" if len(known) == 2 else "correct" if True in known else "visible"


def _basis_notes(log: Log, basis: str) -> Iterator[str]:
    if basis != "correct":
        where = "No answer has a known `correct`, so" if basis == "visible" else "Where `correct` is not known,"
        yield (
            f"Warning: {where} accuracy is the share that passed the visible tests. That favours retries, each of"
            " which is another chance for a wrong answer to pass. `passgate eval` and POST /v1/outcomes set `correct`."
        )
    elif log.is_live:
        yield "An answer that failed the visible tests and has no known `correct` counts as wrong."
    if log.tasks < FEW_TASKS:
        yield f"With {log.tasks} tasks, only large differences can be told from chance."


def _search_notes(log: Log, search: Search, field: Field, figure: str) -> Iterator[str]:
    if not field.ladders:
        yield "No ladder can be replayed on every task."
    if unknown := search.charges.unknown:
        yield (
            f"`{figure}` is unknown for over {MOST_UNKNOWN:.0%} of the attempts of {', '.join(unknown)}, so routes that"
            " use them are not ranked. Give each a `price` or a `meter`, or choose another --cost."
        )
    for model, count in search.charges.filled.items():
        yield f"`{figure}` is unknown for {count:,} of the attempts of {model}. Each is charged as its dearest known."
    if field.is_cut_short:
        yield f"The search ended at the {len(field.ladders):,} simplest routes."
    if any(each.get("limits") for keys in log.routes.values() for each in [keys, *steps_of(keys)]):
        yield "The log was made under limits. The routes here have none, so add those that you want."
