"""One route's live traffic as trials. Routes see different requests, so none can answer for another."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence

from sqlalchemy import ColumnElement, case, func, select

from passgate.analysis.scope import Scope
from passgate.analysis.tuning.sample_reader import SampleReader, skips_in
from passgate.analysis.tuning.samples import Log, Record, Trial, TuneError
from passgate.config.validation import suggestion
from passgate.ledger.tables import requests

MAX_REQUESTS = 20_000

_column = requests.c
_USABLE, _AGENTS = "usable", "in agents' tasks"
_CAUSE = case(
    (_column.task.is_not(None) | _column.test_source.in_(("workspace", "agent")), _AGENTS),
    (_column.test_source.is_(None), "with no visible tests"),
    (_column.verdict.is_(None), "cancelled or refused"),
    (_column.verdict == "unverified", "unverified"),
    else_=_USABLE,
)
_WHY_NOT_AGENTS = (
    " An agent's task cannot be replayed, as each attempt starts from the files that the last one left."
    " To choose a route for agents, split their traffic and run `passgate compare`."
)


def read_traffic(reader: SampleReader, scope: Scope, route: str | None, configured: Mapping[str, Record]) -> Log:
    """`configured` has the keys of the config's routes, which the ledger keeps only for `passgate eval`."""
    name = func.coalesce(_column.arm, _column.route)
    gated = scope.condition & _column.policy.is_not(None)
    counts = _counts(reader, name, gated)
    route = _chosen(route, counts)
    latest = reader.requests.where(gated, name == route, _CAUSE == _USABLE)
    latest = latest.order_by(_column.started_at.desc(), _column.id)
    version = reader.connection.execute(latest.limit(1)).mappings().one()["policy_version"]
    latest = latest.where(_column.policy_version.is_not_distinct_from(version)).limit(MAX_REQUESTS)
    rows = reader.connection.execute(latest).mappings().all()[::-1]
    routes = {route: configured.get(route, {})}
    samples = reader.samples(rows, routes, is_live=True)
    skips = skips_in(rows, samples, routes[route])
    tasks: dict[str, int] = {}
    trials = []
    for row in rows:
        task = tasks.setdefault(row["unit"] or row["session"] or row["task_id"] or row["id"], len(tasks))
        trials.append(Trial(row, route, task, samples[row["id"]], skips=skips.get(row["id"], {})))
    notes = list(_notes(route, counts, trials, route in configured))
    return Log(experiment=scope.experiment, is_live=True, trials=trials, tasks=len(tasks), routes=routes, notes=notes)


def _counts(reader: SampleReader, name: ColumnElement[str], gated: ColumnElement[bool]) -> dict[str, Counter[str]]:
    classed = select(name.label("route"), _CAUSE.label("cause")).where(gated).subquery()
    grouped = select(classed.c.route, classed.c.cause, func.count()).group_by(*classed.c)
    counts: dict[str, Counter[str]] = defaultdict(Counter)
    for route, cause, count in reader.connection.execute(grouped):
        counts[route][cause] = count
    return counts


def _chosen(route: str | None, counts: Mapping[str, Counter[str]]) -> str:
    if not counts:
        raise TuneError(
            "the ledger has no requests of any route from the proxy. `passgate eval` makes a log to tune on."
        )
    if route is None:
        route = min(counts, key=lambda each: (-counts[each][_USABLE], -counts[each].total(), each))
    if route not in counts:
        raise TuneError(f'the ledger has no live requests of a route "{route}"; {suggestion(route, counts)}')
    if not counts[route][_USABLE]:
        raise TuneError(f'none of the requests of route "{route}" can be replayed: {_causes(counts[route])}')
    return route


def _causes(counts: Counter[str]) -> str:
    listed = ", ".join(f"{count:,} {cause}" for cause, count in sorted(counts.items()) if count)
    return f"{listed}.{_WHY_NOT_AGENTS if counts[_AGENTS] else ''}"


def _notes(route: str, counts: Mapping[str, Counter[str]], trials: Sequence[Trial], is_known: bool) -> Iterator[str]:
    left_out = counts[route].copy()
    older = f"older than the latest {MAX_REQUESTS:,}" if len(trials) == MAX_REQUESTS else "under its earlier settings"
    left_out[older] = max(left_out.pop(_USABLE) - len(trials), 0)  # the proxy may have logged more since the count
    if count := left_out.total():
        yield f"{count:,} of the route's {counts[route].total():,} requests are left out: {_causes(left_out)}"
    if others := sorted(name for name in counts if name != route and counts[name][_USABLE]):
        yield f"Other routes saw other requests, so tune each by itself with --route: {', '.join(others)}."
    if others := sorted(name for name in counts if not counts[name][_USABLE]):
        yield f"Routes with only agents' tasks or untested requests have nothing to replay: {', '.join(others)}."
    if skipped := sum(bool(trial.skips) for trial in trials):
        yield f"A limit or a long prompt ruled attempts out in {skipped:,} of the requests. The search skips those too."
    if not is_known:
        yield f"The config has no route {route}, so any `params` or `limits` of it are not known."
