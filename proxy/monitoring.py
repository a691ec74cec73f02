"""The routes by which the proxy is watched, and the count of what it refuses."""

import asyncio
from collections.abc import Callable
from typing import Any

from fastapi import FastAPI
from starlette.responses import JSONResponse, Response
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from passgate.engine.gate import Gate
from passgate.ledger.database import spool_of
from passgate.proxy.completions import AppState
from passgate.telemetry import Telemetry, request_context
from passgate.telemetry.prometheus import MetricsCollector
from passgate.telemetry.spool_backlog import Backlog

METRICS_TYPE = "text/plain; version=0.0.4; charset=utf-8"


def add_routes(app: FastAPI, front: AppState) -> None:
    """Whoever serves the app sets `app.state.is_stopping`."""
    warm = front.gate.warm  # a later config warms up while this replica serves, as do all the others at that moment
    backlog = Backlog(spool_of(front.gate.config.database))
    app.state.is_stopping = lambda: False
    _wrap(app, lambda inner: _MonitoringRoutes(inner, front.gate.watch))

    @app.get("/health")
    async def health() -> dict[str, str]:
        return {"status": "ok"}

    @app.get("/ready")
    async def ready() -> Response:
        status = "stopping" if app.state.is_stopping() else "ready" if warm.is_set() else "starting"
        return JSONResponse({"status": status, **_parts(front)}, 200 if status == "ready" else 503)

    @app.get("/metrics")
    async def metrics() -> Response:
        spooled = await asyncio.to_thread(backlog.count)
        return Response(_page(front, spooled), media_type=METRICS_TYPE)


def _parts(front: AppState) -> dict[str, Any]:
    """As last seen, so that the answer waits for nothing. It needs no key, so it holds no names and no messages."""
    gate, cooling = front.gate, [state.is_cooling for state in front.gate.deployments.states()]
    return {
        "config": "refused" if front.refused_config else "ok",
        "database": "away" if gate.writer.fault else "ok",
        "spool": "ok" if gate.writer.is_spooling else "unwritable",
        "sandbox": {True: "ok", False: "unavailable", None: None}[_has_sandbox(gate)],
        "deployments": {"ok": cooling.count(False), "cooling": cooling.count(True)},
    }


def _has_sandbox(gate: Gate) -> bool | None:
    return gate.sandbox.is_usable if gate.config.route_sandboxes else None


def _page(front: AppState, spooled: int | None) -> bytes:
    gate, deployments = front.gate, front.gate.deployments.states()
    queues = {
        "deployments": sum(state.waiting for state in deployments),
        "sandbox": gate.sandbox.waiting,
        "checks": gate.watch.counts.checks_waiting,
        "ledger": None if spooled is None else spooled + gate.writer.in_memory,
    }
    flags = {
        "config_refused": ("1 while the config file is refused, and an older one serves.", front.refused_config),
        "database_up": ("0 if the last rows could not be stored.", not gate.writer.fault),
        "sandbox_up": ("0 if no box could be started when one was last wanted.", _has_sandbox(gate)),
    }
    return MetricsCollector(counts=gate.watch.counts, queues=queues, deployments=deployments, flags=flags).text()


def _wrap(app: FastAPI, outer: Callable[[ASGIApp], ASGIApp]) -> None:
    """`add_middleware` would put it inside the handler of errors, and inside whatever is added later."""
    build = app.build_middleware_stack
    app.build_middleware_stack = lambda: outer(build())  # type: ignore[method-assign]


class _MonitoringRoutes:
    def __init__(self, app: ASGIApp, watch: Telemetry) -> None:
        self._app = app
        self._watch = watch

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            return await self._app(scope, receive, send)
        # It stays set after we return, for uvicorn's line about an exception. The task ends with the request.
        request_context.current.set(visit := request_context.RequestContext())
        status = None

        def noting(message: Message) -> Any:  # no coroutine of its own, as a stream calls this for every chunk
            nonlocal status
            if status is None:
                status = message["status"]
                if status >= 400 and _is_refusal(visit, scope, message):
                    self._watch.counts.refusals[str(status),] += 1
            return send(message)

        try:
            await self._app(scope, receive, noting)
        finally:
            self._watch.leave(visit, status)


def _is_refusal(visit: request_context.RequestContext, scope: Scope, start: Message) -> bool:
    """A request that joins an equal one is sent that one's reply, id and all."""
    has_joined = not visit.is_answered and any(name == b"x-passgate-id" for name, _ in start["headers"])
    return not (visit.went_upstream or has_joined or scope["path"] == "/ready")
