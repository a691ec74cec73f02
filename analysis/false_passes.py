"""What `passed` is worth: for each route or arm, at most what share of its passed answers are wrong."""

from collections import defaultdict
from collections.abc import Sequence
from typing import Any

import numpy as np
from sqlalchemy import ColumnElement, Connection, case, func, select

from passgate.analysis.scope import Scope
from passgate.analysis.stats.bounds import upper_share
from passgate.ledger.tables import requests


def false_pass_bounds(connection: Connection, scope: Scope, *only: ColumnElement[bool]) -> list[dict[str, Any]]:
    """The report's `worth` table, a row for each arm. `only` are further conditions on `requests`."""
    passed = requests.c.verdict == "passed"
    counted = {
        "passed": passed,
        "scored": passed & requests.c.correct.is_not(None),
        "wrong": passed & ~requests.c.correct,
    }
    units = (
        select(scope.arm.label("arm"), *(func.count(case((test, 1))).label(name) for name, test in counted.items()))
        .where(scope.condition, *only)
        .group_by(scope.arm, scope.cluster)
        .subquery()
    )
    alike = select(*units.c, func.count()).group_by(*units.c)  # a million sessions come back as a few rows
    by_arm = defaultdict(list)
    for arm, *counts in connection.execute(alike):
        by_arm[arm].append(counts)
    return [_row(arm, sorted(by_arm[arm])) for arm in sorted(by_arm)]


def bounds_by_proof(connection: Connection, scope: Scope) -> list[dict[str, Any]]:
    """The report's `proof` table: the same for agents' tasks, by whether a test failed before and passed after."""
    kinds = {True: requests.c.fixed_count > 0, False: requests.c.fixed_count == 0}
    rows = (
        row | {"has_proof": has} for has, only in kinds.items() for row in false_pass_bounds(connection, scope, only)
    )
    return sorted(rows, key=lambda row: row["arm"])


def _row(arm: str, counts: Sequence[Sequence[Any]]) -> dict[str, Any]:
    table = np.array(counts)
    passed, scored, wrong = np.repeat(table[:, :3], table[:, 3], axis=0).T
    return {
        "arm": arm,
        "passed": int(passed.sum()),
        "scored": int(scored.sum()),
        "unscored": int(passed.sum() - scored.sum()),
        "units": int(np.count_nonzero(scored)),
        "wrong": int(wrong.sum()),
        "share_wrong": float(wrong.sum() / scored.sum()) if scored.any() else None,
        "at_most_wrong": upper_share(wrong, scored),
    }
