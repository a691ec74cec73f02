"""Run by the released code, on a ledger that its proxy has written: fills the other tables, and leaves a spool."""

import sys
import time
from datetime import date

from passgate.ledger import key_tables, summing
from passgate.ledger.database import connect, spool_of
from passgate.ledger.spool import Segment, store

engine, now = connect(sys.argv[1], create=True), time.time()


def entry(id_, **fields):
    common = {"started_at": now, "seconds": 1.0, "verdict": "unverified"}
    request = {"id": id_, "route": "r", "attempts": 1, "session": "edits", "task": "edit"}
    attempt = {"request_id": id_, "number": 1, "model": "m", "action": "first"}
    return {"requests": [common | request | fields], "attempts": [common | attempt]}


while summing.step(engine):
    pass
with engine.begin() as connection:
    experiment = {
        "arms": [{"experiment": "e", "arm": "a", "started_at": now, "most_attempts": 3, "settings": {"seed": 0}}],
        "journal": [{"experiment": "e", "key": "k", "usd": 0.5, "call": {"started_at": now}}],
        "settlements": [{"request_id": "unfinished", "number": 1, "joules": 7.0}],
    }
    store(connection, [experiment, entry("edit", started_at=now - 9, reason="the check has not ended")])
    call = {"id": "call", "usd": 0.5, "tokens": 9}
    hold = {
        "key": "other",
        "day": date.today(),
        "request_id": "r",
        "number": 1,
        "prompt_tokens": 5,
        "leased_until": now,
    }
    connection.execute(key_tables.holds.insert().values(call | hold))
    connection.execute(
        key_tables.receipts.insert().values(call | {"is_metered": False, "ended": now, "kept_until": now})
    )

passed = {"verdict": "passed", "reason": None}
segment = Segment(spool_of(sys.argv[1]))
segment.append({"verdicts": [{"id": "edit", "request": passed, "attempt": passed}]})
segment.append(entry("words", reason="the reply holds no edit"))
segment.close()
