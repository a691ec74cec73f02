"""Reads an experiment, or one route's live traffic, as trials."""

import hashlib
import json
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from functools import cache
from itertools import groupby
from operator import itemgetter
from typing import Any

from sqlalchemy import ColumnElement, Connection, func, select

from passgate.analysis.reporting.reading import BATCH, arms, attempts, choose, requests
from passgate.analysis.tuning.manners import manner_of, steps_of
from passgate.analysis.tuning.samples import Ask, Log, Record, Sample, Trial, TuneError, fault_of
from passgate.config.problems import suggestion

MOST_LIVE_REQUESTS = 20_000
MOST_REQUESTS = 100_000

_OF_REQUEST = "id route arm run task_id unit session policy_version verdict attempts stopped_because language correct"
_OF_ATTEMPT = (
    "request_id number model action verdict failure correct prompt_tokens cached_tokens completion_tokens usd joules"
    " seconds reason status finish_reason temperature max_tokens tokens_source borrowed_from tests_passed"
)
_TEXT = ("results", "feedback", "reply", "code", "flags")


def read(
    connection: Connection,
    *,
    experiment: str | None,
    live: bool,
    route: str | None,
    configured: Mapping[str, Record],
    seed: int,
    with_text: bool = False,
) -> Log:
    """`configured` has the keys of the config's routes, which the ledger keeps only for `passgate eval`."""
    scope = choose(connection, experiment, live or (route is not None and experiment is None))
    reader = _Reader(connection, with_text)
    if not scope.offline:
        return reader.live(scope.experiment, route, configured)
    if route is not None:
        raise TuneError("a route is chosen only of live traffic: an experiment's arms are all used")
    assert scope.experiment is not None
    if scope.source and experiment is not None:
        raise TuneError(f'a bake-off holds only the tasks that a route failed: tune on "{scope.source[0]}"')
    return reader.offline(scope.source[0] if scope.source else scope.experiment, seed)


class _Reader:
    def __init__(self, connection: Connection, with_text: bool) -> None:
        self._connection = connection
        self._requests = select(*(requests.c[name] for name in [*_OF_REQUEST.split(), *["prompt"] * with_text]))
        columns = [attempts.c[name] for name in [*_OF_ATTEMPT.split(), *_TEXT * with_text]]
        self._attempts = select(*columns, attempts.c.feedback.is_not(None).label("has_feedback"))

    def offline(self, experiment: str, seed: int) -> Log:
        found = self._connection.execute(select(arms).where(arms.c.experiment == experiment))
        settings = {row.arm: row.settings or {} for row in found}
        chosen = self._requests.where(requests.c.experiment == experiment, requests.c.run.is_not(None))
        rows = self._connection.execute(chosen.limit(MOST_REQUESTS + 1)).mappings().all()
        if len(rows) > MOST_REQUESTS:
            raise TuneError(f"an experiment may have at most {MOST_REQUESTS:,} requests")
        rows = sorted(rows, key=lambda row: (row["task_id"] or "", row["run"], row["arm"]))
        covered: dict[str, set[str]] = defaultdict(set)
        for row in rows:
            covered[row["arm"]].add(row["task_id"])
        names = sorted(covered, key=lambda arm: (-len(covered[arm]), arm))
        names, notes = _alike(names, settings)
        tasks = {task: place for place, task in enumerate(sorted(covered[names[0]], key=str))}
        if unfinished := [arm for arm in names if not covered[arm].issuperset(tasks)]:
            notes.append(f"Some tasks are still to be run under {', '.join(unfinished)}: `passgate eval` resumes.")
        routes = {arm: settings.get(arm, {}).get("route") or {} for arm in names}
        rows = [row for row in rows if row["arm"] in routes and row["task_id"] in tasks]
        samples = dict(self._samples(rows, routes, is_live=False))
        trials = []
        for (task, run), group in groupby(rows, itemgetter("task_id", "run")):
            unit = list(group)
            for lead in (row for row in unit if row["arm"] not in unfinished):
                order = sorted((_lot(seed, task, run, lead["arm"], row["arm"]), row["id"]) for row in unit)
                others = [samples[other] for _, other in order if other != lead["id"]]
                trials.append(Trial(lead, lead["arm"], tasks[task], samples[lead["id"]], others))
        design = {**settings.get(names[0], {}), "runs": max(row["run"] for row in rows)}
        return Log(
            experiment=experiment,
            is_live=False,
            trials=trials,
            tasks=len(tasks),
            routes=routes,
            design=design,
            notes=notes,
        )

    def live(self, experiment: str | None, route: str | None, configured: Mapping[str, Record]) -> Log:
        """Routes see different requests, so none can answer for another."""
        column = requests.c
        name = func.coalesce(column.arm, column.route)
        gated: list[ColumnElement[bool]] = [column.run.is_(None), column.policy.is_not(None)]
        gated += [column.experiment == experiment] if experiment is not None else []
        tested = [column.test_source.in_(("request", "prompt")), column.task.is_(None), column.verdict.is_not(None)]
        counted = self._connection.execute(select(name, func.count()).where(*gated, *tested).group_by(name))
        counts = {each: count for each, count in counted}  # noqa: C416
        if not counts:
            raise TuneError(
                "the ledger has no request with visible tests. An agent's task in a workspace cannot be replayed,"
                " as each attempt starts from the last one's files. `passgate eval` makes a log to tune on."
            )
        route = route if route is not None else min(counts, key=lambda each: (-counts[each], each))
        if route not in counts:
            raise TuneError(f'the ledger has no tested request of a route "{route}"; {suggestion(route, counts)}')
        latest = self._requests.where(*gated, *tested, name == route).order_by(column.started_at.desc(), column.id)
        version = self._connection.execute(latest.limit(1)).mappings().one()["policy_version"]
        latest = latest.where(column.policy_version.is_not_distinct_from(version)).limit(MOST_LIVE_REQUESTS)
        rows = self._connection.execute(latest).mappings().all()[::-1]
        notes = []
        total = self._connection.scalar(select(func.count()).where(*gated, name == route)) or 0
        if total > len(rows):
            notes.append(
                f"{total - len(rows):,} of the route's {total:,} requests are left out: untested, cancelled, part of"
                f" an agent's task, under its earlier settings, or older than the latest {MOST_LIVE_REQUESTS:,}."
            )
        if others := sorted(counts.keys() - {route}):
            notes.append(f"Other routes saw other requests, so tune each by itself with --route: {', '.join(others)}.")
        if route not in configured:
            notes.append(f"The config has no route {route}, so any `params` of its steps are not known.")
        routes = {route: configured.get(route, {})}
        samples = dict(self._samples(rows, routes, is_live=True))
        tasks: dict[str, int] = {}
        trials = []
        for row in rows:
            task = tasks.setdefault(row["unit"] or row["session"] or row["task_id"] or row["id"], len(tasks))
            trials.append(Trial(row, route, task, samples[row["id"]]))
        return Log(experiment=experiment, is_live=True, trials=trials, tasks=len(tasks), routes=routes, notes=notes)

    def _samples(
        self, rows: Sequence[Record], routes: Mapping[str, Record], is_live: bool
    ) -> Iterator[tuple[str, list[Sample]]]:
        manner = cache(lambda arm, model: manner_of(routes[arm], model, is_live))
        limited = {arm for arm, keys in routes.items() if any(each.get("limits") for each in [keys, *steps_of(keys)])}
        for start in range(0, len(rows), BATCH):
            batch = {row["id"]: row for row in rows[start : start + BATCH]}
            made: dict[str, list[Sample]] = {request_id: [] for request_id in batch}
            own = self._attempts.where(attempts.c.request_id.in_(batch)).order_by(attempts.c.number)
            for row in map(dict, self._connection.execute(own).mappings()):
                request, earlier = batch[row["request_id"]], made[row["request_id"]]
                arm = request["arm"] or request["route"]
                how = manner(arm, row["model"])
                ask = Ask(row["model"], None if is_live else row["temperature"], how.params)
                last = next((each for each in reversed(earlier) if each.fault is None), None)
                goes_on = row["action"] == "escalate" and not how.starts_blind and last is not None
                if row["action"] == "repair" or row["has_feedback"] or goes_on:
                    ask = ask._replace(repairs=last.id if last else (row["request_id"], 0), wording=how.wording)
                fault = fault_of(row, request, last is None and (not earlier or earlier[0].ask.model == row["model"]))
                is_cut = row["finish_reason"] == "length" or (row["reason"] or "").startswith(
                    ("timed out", "the limit")
                )
                is_whole = bool(row["verdict"] or fault) and not (is_cut and arm in limited and not is_live)
                payer = row["borrowed_from"] if row["number"] == 1 and not is_live else None
                earlier.append(Sample((payer or row["request_id"], row["number"]), ask, row, fault, is_whole))
            yield from made.items()


def _alike(names: Sequence[str], settings: Mapping[str, Record]) -> tuple[list[str], list[str]]:
    """The arms whose prompt, parameters and models agree, and a note of the rest."""

    def asked(arm: str) -> str:
        own = settings.get(arm, {})
        params = {key: value for key, value in (own.get("params") or {}).items() if key != "temperature"}
        return json.dumps([own.get("prompt"), params], sort_keys=True)

    usual = Counter(map(asked, names)).most_common(1)[0][0]
    kept = []
    models: dict[str, Any] = {}
    for arm in names:
        own = settings.get(arm, {}).get("models") or {}
        if asked(arm) == usual and all(models.get(name, facts) == facts for name, facts in own.items()):
            kept.append(arm)
            models |= own
    odd = ", ".join(arm for arm in names if arm not in kept)
    return kept, [f"Left out, as their prompt, parameters or models differ from the rest's: {odd}."] if odd else []


def _lot(*parts: object) -> bytes:
    return hashlib.sha256(json.dumps(parts).encode()).digest()
