"""The config's own routes, replayed over every trial."""

import asyncio
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from typing import Any

import numpy as np

from passgate.analysis.tuning.cross_validation import figures
from passgate.analysis.tuning.ladder_search import Scores, TaskScorer
from passgate.analysis.tuning.policy_replay import Replayed, is_own, replay
from passgate.analysis.tuning.samples import Log, TuneError
from passgate.analysis.tuning.steps import MISSING_RESULT, CostModel, TrialResults, served_outcome
from passgate.config import Config, Route
from passgate.config.validation import suggestion


def replay_routes(config: Config, names: Sequence[str], log: Log, figure: str) -> list[dict[str, Any]]:
    """Nothing is chosen here, so no task needs to be held out."""
    found, cost_model = [], CostModel(log, figure)
    for name in dict.fromkeys(names):
        if name not in (known := [*config.routes, *config.models]):
            raise TuneError(f'there is no route or model "{name}"; {suggestion(name, known)}')
        route = config.routes.get(name) or config.single(name)
        own = [trial for trial in log.trials if trial.arm == name and is_own(route, trial)]
        used = replace(log, trials=own) if len({trial.task for trial in own}) == log.tasks else log
        with ThreadPoolExecutor(1) as thread:  # a notebook's own loop may be running in this one
            results = thread.submit(asyncio.run, replay_route(config, route, used, cost_model)).result()
        scorer = TaskScorer(used)
        scores = scorer.scores(results)
        summary = figures(Scores(*(each[None] for each in scores)), scorer.weights) if scores else {}
        found.append({"name": name, "tasks_missing": scorer.tasks_missing(results), "figures": summary or None})
    return found


async def replay_route(config: Config, route: Route, log: Log, cost_model: CostModel) -> TrialResults:
    rows = [_outcome(await replay(config, route, log, trial), cost_model) for trial in log.trials]
    return TrialResults(*np.array(rows, dtype=float).T)


def _outcome(replayed: Replayed | None, cost_model: CostModel) -> tuple[float, ...]:
    if replayed is None:
        return MISSING_RESULT
    if (why := replayed.result.stop_reason) and why.code == "policy_error":
        raise TuneError(why.detail)
    cost = sum(cost_model.of(sample.row) for sample in replayed.samples)
    return 0, 1, 0, 0, *(served_outcome(replayed.served) if replayed.served else (0, 0, 0)), cost
