"""Arms that ran the same tasks, compared task by task."""

from collections.abc import Iterator, Sequence
from itertools import combinations
from math import comb

import numpy as np

from passgate.analysis.comparison.conclusions import conclude, gap_to_settle, unknown_costs
from passgate.analysis.comparison.outcomes import COSTS, Arm, CompareError, Row, Sample, cost_difference, mean
from passgate.analysis.stats import ALPHA, sample_size
from passgate.analysis.stats.paired import cost_interval, paired_difference

_TaskCosts = dict[str, dict[str, float | None]]


def compare_offline(sample: Sample, margin: float | None, seed: int) -> Row:
    costs = {arm.name: _task_costs(arm) for arm in sample.arms}
    alpha = ALPHA / comb(len(sample.arms), 2)  # the strictest step of Holm's correction
    pairs = []
    for a, b in combinations(sample.arms, 2):
        pair = _accuracy(a, b, margin, seed, alpha)
        pair["costs"] = {name: _cost(costs[a.name][name], costs[b.name][name], seed) for name in COSTS}
        pairs.append(pair)
    conclude(pairs, "tasks", sample.measure)
    return {
        "design": "paired",
        "measure": sample.measure,
        "arms": [_summary(arm, costs[arm.name]) for arm in sample.arms],
        "comparisons": pairs,
        "warnings": [
            *sample.warnings,
            *_unequal_budgets(sample.arms),
            *_unequal_tasks(sample.arms),
            *unknown_costs(pairs, "tasks"),
        ],
    }


def _task_costs(arm: Arm) -> _TaskCosts:
    return {name: {task: mean([run.costs[name] for run in runs]) for task, runs in arm.tasks.items()} for name in COSTS}


def _summary(arm: Arm, costs: _TaskCosts) -> Row:
    return {
        "arm": arm.name,
        "tasks": len(arm.tasks),
        "runs": max(map(len, arm.tasks.values())),
        "rate": mean([mean([run.correct for run in runs]) for runs in arm.tasks.values()]),
        "attempts": mean([mean([run.attempts for run in runs]) for runs in arm.tasks.values()]),
        **{name: mean(list(costs[name].values())) for name in COSTS},
    }


def _accuracy(a: Arm, b: Arm, margin: float | None, seed: int, alpha: float) -> Row:
    if not a.tasks.keys() & b.tasks.keys():
        raise CompareError(
            f'"{a.name}" and "{b.name}" have no scored task in common; are their task ids spelled alike?'
        )
    a_runs, b_runs = ({task: [run.correct for run in runs] for task, runs in arm.tasks.items()} for arm in (a, b))
    found = paired_difference(a_runs, b_runs, seed, margin)
    needed = sample_size.tasks_needed(found, gap_to_settle(found.difference, margin), alpha)
    return {
        "a": a.name,
        "b": b.name,
        "tasks": found.tasks,
        "runs": found.runs,
        "a_only": found.a_only,
        "b_only": found.b_only,
        "difference": found.difference,
        "ci": list(found.ci),
        "p": found.p,
        "mid_p": found.mid_p,
        "method": "exact McNemar test, Tango's interval" if found.runs == 1 else "sign-flip test, bootstrap over tasks",
        "non_inferiority": None if margin is None else {"margin": margin, "p": found.margin_p},
        "detectable": sample_size.detectable(found, alpha),
        "more_tasks": needed and needed - found.tasks,
    }


def _cost(a: dict[str, float | None], b: dict[str, float | None], seed: int) -> Row | None:
    known = [(a[task], b[task]) for task in sorted(a) if a[task] is not None and b.get(task) is not None]
    if not known:
        return None
    of_a, of_b = np.array(known, dtype=float).T
    ci = cost_interval(of_a, of_b, seed)
    return {"tasks": len(known), **cost_difference(float(of_a.mean()), float(of_b.mean()), ci)}


def _unequal_budgets(arms: Sequence[Arm]) -> Iterator[str]:
    known = [arm for arm in arms if arm.budget]
    for name in dict.fromkeys(name for arm in known for name in arm.budget):
        values = {arm.name: arm.budget.get(name) for arm in known}
        if len(set(values.values())) > 1:
            listed = ", ".join(f"{'none' if value is None else value} for {arm}" for arm, value in values.items())
            yield f"The budgets differ ({name}: {listed}), so a gap may come from the budget and not the policy."


def _unequal_tasks(arms: Sequence[Arm]) -> Iterator[str]:
    every = {task for arm in arms for task in arm.tasks}
    for arm in arms:
        if missing := sorted(every - arm.tasks.keys()):
            yield (
                f"The task sets differ: {arm.name} lacks {len(missing):,} of {len(every):,}, such as {missing[0]}. "
                "Each pair is compared on the tasks that both have."
            )
    uneven = [task for task in every if len({len(arm.tasks[task]) for arm in arms if task in arm.tasks}) > 1]
    if uneven:
        yield f"The arms have unequal numbers of runs on {len(uneven):,} of the tasks, which makes p approximate."
