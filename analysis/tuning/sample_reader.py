"""Reads tasks' attempts as samples. `experiments.py` and `traffic.py` choose the tasks."""

from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from functools import cache

from sqlalchemy import Connection, Table, select

from passgate.analysis.tuning.agent_attempts import Request, read_attempts
from passgate.analysis.tuning.pooling_key import LADDERS, LIMITS, pooling_key_of, steps_of
from passgate.analysis.tuning.samples import Record, Sample, SampleKey, fault_of, models_in_order
from passgate.ledger.tables import attempts, requests
from passgate.ledger.task_tables import TASK_OF_REQUEST

BATCH = 500
_TASK_COLUMNS = (
    "task kind last_request route arm run task_id unit session agent policy policy_version verdict succeeded attempts"
    " language correct"
)
_REQUEST_COLUMNS = "id stopped_because stop_code"
_TURN_COLUMNS = "id task verdict reason_code reported stuck interrupted_by restart_declined"
_ATTEMPT_COLUMNS = (
    "request_id number model action verdict failure correct prompt_tokens cached_tokens completion_tokens usd joules"
    " seconds reason reason_code status finish_reason temperature max_tokens tokens_source borrowed_from tests_passed"
    " flags"
)
_TEXT = ("results", "feedback", "reply", "code")

Samples = dict[str, list[Sample]]
"""By the id of their request."""


class SampleReader:
    def __init__(self, connection: Connection, tasks: Table, with_text: bool) -> None:
        self.connection, self.tasks = connection, tasks
        of_request = [requests.c[name] for name in [*_REQUEST_COLUMNS.split(), *["prompt"] * with_text]]
        self.rows = select(*(tasks.c[name] for name in _TASK_COLUMNS.split()), *of_request).join_from(
            tasks, requests, requests.c.id == tasks.c.first_request
        )
        columns = [attempts.c[name] for name in [*_ATTEMPT_COLUMNS.split(), *_TEXT * with_text]]
        tokens = (attempts.c.prompt_tokens + attempts.c.completion_tokens).label("tokens")
        self._attempts = select(*columns, tokens, attempts.c.feedback.is_not(None).label("has_feedback"))

    def samples(self, rows: Sequence[Record], routes: Mapping[str, Record], is_live: bool) -> Samples:
        """The rows are all agents' tasks, or all single requests."""
        if rows and rows[0]["kind"] == "agent":
            turns = self._requests([row["task"] for row in rows])
            return {
                row["id"]: read_attempts(row, turns[row["task"]], routes[row["arm"] or row["route"]], is_live)
                for row in rows
            }
        pooling_key = cache(lambda arm, model: pooling_key_of(routes[arm], model, is_live))
        made: Samples = {row["id"]: [] for row in rows}
        for start in range(0, len(rows), BATCH):
            batch = {row["id"]: row for row in rows[start : start + BATCH]}
            own = self._attempts.where(attempts.c.request_id.in_(batch)).order_by(attempts.c.number)
            for row in self.connection.execute(own).mappings():
                request, earlier = batch[row["request_id"]], made[row["request_id"]]
                arm = request["arm"] or request["route"]
                key = pooling_key(arm, row["model"])
                ask = SampleKey(row["model"], None if is_live else row["temperature"], key.params)
                last = next((each for each in reversed(earlier) if each.fault is None), None)
                continues_repair = row["action"] == "escalate" and not key.starts_blind and last is not None
                if row["action"] == "repair" or row["has_feedback"] or continues_repair:
                    ask = ask._replace(repairs=last.id if last else (row["request_id"], 0), wording=key.wording)
                fault = fault_of(row, request, last is None and (not earlier or earlier[0].ask.model == row["model"]))
                is_whole = bool(row["verdict"] or fault)
                payer = row["borrowed_from"] if row["number"] == 1 and not is_live else None
                earlier.append(Sample((payer or row["request_id"], row["number"]), ask, row, fault, is_whole))
        return made

    def _requests(self, tasks: Sequence[str]) -> dict[str, list[Request]]:
        found: dict[str, list[Request]] = defaultdict(list)
        for start in range(0, len(tasks), BATCH):
            chosen = TASK_OF_REQUEST.in_(tasks[start : start + BATCH])
            calls: dict[str, list[Record]] = defaultdict(list)
            made = self._attempts.join_from(attempts, requests).where(chosen).order_by(attempts.c.number)
            for call in self.connection.execute(made).mappings():
                calls[call["request_id"]].append(call)
            turns = select(TASK_OF_REQUEST.label("part_of"), *(requests.c[name] for name in _TURN_COLUMNS.split()))
            turns = turns.where(chosen).order_by(requests.c.started_at, requests.c.id)
            for row in self.connection.execute(turns).mappings():
                found[row["part_of"]].append((row, calls[row["id"]]))
        return found


def skips_in(rows: Sequence[Record], samples: Samples, route: Record) -> dict[str, dict[str, int]]:
    """For each request of one ladder: the models that the engine would not call again, and their attempts so far."""
    counts = {row["id"]: Counter(each.ask.model for each in samples[row["id"]]) for row in rows}
    order = models_in_order(samples[row["id"]] for row in rows)
    max_attempts = {model: max(each[model] for each in counts.values()) for model in order}
    limited = [step.get("model") for step in steps_of(route) if any(map(step.get, LIMITS))]
    found = {}
    for row in (row for row in rows if row["policy"] in LADDERS):
        made = counts[row["id"]]
        stopped_early = row["stopped_because"] or row["stop_code"]
        reached = max((index for index, model in enumerate(order) if made[model]), default=0)
        found[row["id"]] = {  # any other shortfall is the route's own rule, and says nothing of another route
            model: made[model]
            for model in (order if row["verdict"] == "failed" else order[:reached])
            if made[model] < max_attempts[model] and (not made[model] or stopped_early or model in limited)
        }
    return found
