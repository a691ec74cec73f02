"""Keeps the tables of rollup_tables.py in step with the ledger.

A step takes back what some marked requests once added, and adds what they hold now. So it may be done twice, or by
any replica, and a late verdict, settlement or outcome needs no code of its own.
"""

from functools import cache

from sqlalchemy import Engine, TextClause, bindparam, select, text

from passgate.ledger import reason_codes
from passgate.ledger.database import advisory_lock
from passgate.ledger.rollup_tables import GRAINS, GROUPS, KIND, MAX_NAME_LENGTH, MAX_TAG_LENGTH, MEASURES, unsummed
from passgate.ledger.tables import requests

BATCH = 2000

_OWN = "attempts own WHERE own.request_id = r.id"
_IS_LEAD_ATTEMPT = f"""(a.number IS NULL OR a.number = coalesce(
    (SELECT own.number FROM {_OWN} AND own.number = r.served_attempt), (SELECT min(own.number) FROM {_OWN})))"""
_TESTED = "r.verdict IN ('passed', 'failed')"
_RESCUED = f"""r.verdict = 'passed' AND (
    EXISTS (SELECT 1 FROM {_OWN} AND own.verdict = 'failed' AND own.number < r.served_attempt)
    OR r.task IS NOT NULL AND EXISTS (SELECT 1 FROM requests earlier WHERE earlier.session = r.session
        AND earlier.task = r.task AND earlier.bounces > 0 AND earlier.started_at <= r.started_at))"""
_PAID = "(a.borrowed_from IS NULL OR NOT EXISTS (SELECT 1 FROM requests payer WHERE payer.id = a.borrowed_from))"
_COSTLY = f"a.number IS NOT NULL AND coalesce(a.tokens_source, '') <> 'refused' AND {_PAID}"
_CODE = reason_codes.in_sql(requests.alias("r")).compile(compile_kwargs={"literal_binds": True})
_IS_MID_TASK = f"(a.finish_reason = 'tool_calls' OR {_CODE} IN {reason_codes.MID_TASK})"
_COUNTED_IF = {
    "requests": _IS_LEAD_ATTEMPT,
    "turns": f"{_IS_MID_TASK} AND coalesce(r.verdict, 'unverified') = 'unverified' AND {_IS_LEAD_ATTEMPT}",
    "tested": f"{_TESTED} AND {_IS_LEAD_ATTEMPT}",
    "passed": f"r.verdict = 'passed' AND {_IS_LEAD_ATTEMPT}",
    "rescued": f"{_IS_LEAD_ATTEMPT} AND {_RESCUED}",
    "scored": f"r.correct IS NOT NULL AND {_IS_LEAD_ATTEMPT}",
    "correct": f"r.correct AND {_IS_LEAD_ATTEMPT}",
    "attempts": "a.number IS NOT NULL",
    "checked": "a.verdict IN ('passed', 'failed')",
    "accepted": "a.verdict = 'passed'",
    "escalations": "a.action = 'escalate'",
    "costly": _COSTLY,
    "known_usd": f"a.usd IS NOT NULL AND {_COSTLY}",
    "known_joules": f"a.joules IS NOT NULL AND {_COSTLY}",
}
_HOUR = {
    "sqlite": "CAST(strftime('%s', substr(r.started_at, 1, 19)) AS INTEGER) / 3600",
    "postgresql": "floor(extract(epoch FROM r.started_at) / 3600)",
}
_TAGS = {
    "sqlite": "json_each(CASE WHEN json_valid(r.tags) THEN r.tags END)",
    "postgresql": "json_each_text(CASE WHEN json_typeof(r.tags) = 'object' THEN r.tags END)",
}


def step(engine: Engine) -> bool:
    """Sum one batch, and say whether more may wait. The latest marks go first, so no backlog hides live traffic."""
    with engine.begin() as connection:
        waiting = select(unsummed.c.request_id).order_by(unsummed.c.number.desc()).limit(BATCH)
        if ids := connection.scalars(waiting).all():
            if engine.dialect.name != "sqlite":
                # A page's connection has no such limit, and a replica that freezes here must not keep the turn.
                connection.exec_driver_sql("SET LOCAL idle_in_transaction_session_timeout = '30s'")
                connection.exec_driver_sql("SET LOCAL jit = off")  # compiling would take longer than the batch
            advisory_lock(connection, "rows")
            for statement in _statements(engine.dialect.name):
                connection.execute(statement, {"ids": ids})
    return len(ids) == BATCH


@cache
def _statements(dialect: str) -> list[TextClause]:
    kind = ", ".join(KIND)
    statements = [
        "DELETE FROM unsummed WHERE request_id IN :ids",
        _add_to_sums("-"),
        "DELETE FROM summands WHERE request_id IN :ids",
        _make_summands(dialect),
        _add_to_sums("+"),
        f"INSERT INTO kinds ({kind}) SELECT DISTINCT {kind} FROM summands WHERE request_id IN :ids"
        " ON CONFLICT DO NOTHING",
        "DELETE FROM tagged WHERE request_id IN :ids",
        f"""INSERT INTO tagged (request_id, tag, started_at)
        SELECT r.id, substr(tag.key || '=' || tag.value, 1, {MAX_TAG_LENGTH}), r.started_at
        FROM requests r, {_TAGS[dialect]} tag WHERE r.id IN :ids AND tag.key || tag.value IS NOT NULL
        ON CONFLICT DO NOTHING""",
    ]
    return [text(statement).bindparams(bindparam("ids", expanding=True)) for statement in statements]


def _make_summands(dialect: str) -> str:
    columns = {"request_id": "r.id", "number": "coalesce(a.number, 0)", "started_at": "r.started_at"}
    columns["hour"] = f"coalesce({_HOUR[dialect]}, 0)"
    kind = {name: f"r.{name}" for name in KIND} | {"model": "a.model", "failure": "a.failure"}
    kind["verdict"] = f"CASE WHEN {_RESCUED} THEN 'rescued' ELSE r.verdict END"
    columns |= {name: f"substr(coalesce({value}, ''), 1, {MAX_NAME_LENGTH})" for name, value in kind.items()}
    columns |= {name: f"CASE WHEN {condition} THEN 1 ELSE 0 END" for name, condition in _COUNTED_IF.items()}
    columns |= {name: f"CASE WHEN {_PAID} THEN coalesce(a.{name}, 0) ELSE 0 END" for name in ("usd", "joules")}
    return f"""INSERT INTO summands ({", ".join(columns)}) SELECT {", ".join(columns.values())}
        FROM requests r LEFT JOIN attempts a ON a.request_id = r.id WHERE r.id IN :ids"""


def _add_to_sums(sign: str) -> str:
    groups, grains = ", ".join(GROUPS), " UNION ALL ".join(f"SELECT {grain} AS grain" for grain in GRAINS)
    hourly = f"""SELECT hour, {groups}, {", ".join(f"sum({name}) AS {name}" for name in MEASURES)}
        FROM summands WHERE request_id IN :ids GROUP BY hour, {groups}"""
    return f"""INSERT INTO sums (grain, hour, {groups}, {", ".join(MEASURES)})
        SELECT grain, hour / grain * grain, {groups}, {", ".join(f"{sign}sum({name})" for name in MEASURES)}
        FROM ({hourly}) hourly, ({grains}) grains WHERE true GROUP BY 1, 2, {groups}
        ON CONFLICT (grain, hour, {groups})
        DO UPDATE SET {", ".join(f"{name} = sums.{name} + excluded.{name}" for name in MEASURES)}"""
