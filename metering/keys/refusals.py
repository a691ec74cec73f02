"""The official SDKs send a request again after 429 and 503, and never after 402 or 403."""

import json
import math

from passgate.reasons import ReasonCode
from passgate.records import Refused
from passgate.upstream.faults import Fault
from passgate.upstream.wire.dialects import CHAT

_CODES: dict[int, ReasonCode] = {402: "budget_spent", 403: "forbidden", 429: "rate_limited", 503: "internal_error"}


def refused(status: int, code: str, message: str, retry_after: float | None = None) -> Refused:
    headers = {"content-type": "application/json"}
    if retry_after is None:
        headers["x-should-retry"] = "false"
    else:
        headers["retry-after"] = str(max(math.ceil(retry_after), 1))
    body = json.dumps(CHAT.error_body(status, message, code)).encode()
    return Refused(
        Fault(kind="denied", message=message, status=status, headers=headers, body=body, code=_CODES[status])
    )


def database_unavailable() -> Refused:
    return refused(503, "ledger_busy", "This key has a budget, and the database that keeps it is unavailable.", 2)


def rate_limited(limit: int, unit: str, wait: float) -> Refused:
    return refused(429, "rate_limit_exceeded", f"This key is limited to {limit:,} {unit} a minute.", wait)
