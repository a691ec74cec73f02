"""The config's own routes, replayed over every trial."""

import asyncio
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from typing import Any

import numpy as np

from passgate.analysis.tuning.cross_validation import figures
from passgate.analysis.tuning.ladder_search import Scores, Tally
from passgate.analysis.tuning.policy_replay import Replayed, is_own, replay
from passgate.analysis.tuning.samples import Log, TuneError
from passgate.analysis.tuning.steps import LACKING, Charges, Played, answer
from passgate.config import Config, Route
from passgate.config.validation import suggestion


def replay_routes(config: Config, names: Sequence[str], log: Log, figure: str) -> list[dict[str, Any]]:
    """Nothing is chosen here, so no task needs to be held out."""
    found, charges = [], Charges(log, figure)
    for name in dict.fromkeys(names):
        if name not in (known := [*config.routes, *config.models]):
            raise TuneError(f'there is no route or model "{name}"; {suggestion(name, known)}')
        route = config.routes.get(name) or config.single(name)
        own = [trial for trial in log.trials if trial.arm == name and is_own(route, trial)]
        used = replace(log, trials=own) if len({trial.task for trial in own}) == log.tasks else log
        with ThreadPoolExecutor(1) as thread:  # a notebook's own loop may be running in this one
            played = thread.submit(asyncio.run, play_route(config, route, used, charges)).result()
        tally = Tally(used)
        scores = tally.scores(played)
        told = figures(Scores(*(each[None] for each in scores)), tally.weights) if scores else {}
        found.append({"name": name, "tasks_missing": tally.tasks_missing(played), "figures": told or None})
    return found


async def play_route(config: Config, route: Route, log: Log, charges: Charges) -> Played:
    rows = [_outcome(await replay(config, route, log, trial), charges) for trial in log.trials]
    return Played(*np.array(rows, dtype=float).T)


def _outcome(replayed: Replayed | None, charges: Charges) -> tuple[float, ...]:
    if replayed is None:
        return LACKING
    if (why := replayed.result.stopped_because or "").startswith("the policy broke"):
        raise TuneError(why)
    cost = sum(charges.of(sample.row) for sample in replayed.samples)
    return 0, 1, 0, 0, *(answer(replayed.served) if replayed.served else (0, 0, 0)), cost
