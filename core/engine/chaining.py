"""One passgate in front of another: the nearer one retries, and the further one pays."""

from dataclasses import replace
from urllib.parse import quote, unquote

from passgate.engine.records import Call, Request
from passgate.metering.billing import Bill

HEADER = "x-passgate-gated"
_NO_SESSION = "-"


def receive(request: Request) -> None:
    if (session := request.client_headers.get(HEADER)) is not None:
        request.is_chained = True
        request.session = request.session or (None if session == _NO_SESSION else unquote(session)[:256] or None)
        announce(request)


def announce(request: Request) -> None:
    request.headers = {**request.headers, HEADER: quote(request.session or _NO_SESSION, errors="replace")}


def adopt_cost(call: Call) -> None:
    """The upstream passgate has the prices and the meters, and its row is the one that counts as spent."""
    if not (call.reply and (payer := call.reply.headers.get("x-passgate-id"))):
        return
    call.borrowed_from = payer[:256]
    usd, joules = (_figure(call.reply.upstream_summary.get(name)) for name in ("usd", "joules"))
    if usd is not None:
        call.bill = Bill(usd=usd, source="upstream")
    if joules is not None and call.model.meter is None:
        call.energy, call.energy_source = replace(call.energy, joules=joules, method="estimated"), "upstream"


def _figure(value: object) -> float | None:
    return float(value) if isinstance(value, int | float) and 0 <= value < 1e15 else None
