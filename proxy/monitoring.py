"""The routes by which the proxy is monitored, and the count of what it refuses."""

import asyncio
from collections.abc import Callable
from typing import Any

from fastapi import FastAPI, Request
from starlette.responses import JSONResponse, Response
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from passgate.ledger.database import spool_of
from passgate.proxy.app_state import AppState
from passgate.proxy.other_workers import Handover
from passgate.services import Services
from passgate.telemetry import merged_metrics, request_context
from passgate.telemetry.hub import Telemetry
from passgate.telemetry.prometheus import MetricsCollector
from passgate.telemetry.spool_backlog import SpoolBacklog

METRICS_TYPE = "text/plain; version=0.0.4; charset=utf-8"


def add_routes(app: FastAPI, state: AppState) -> None:
    """Whoever serves the app sets `app.state.is_stopping`."""
    warm = state.services.warm  # a later config warms up while this replica serves, as do all the others at that moment
    backlog = SpoolBacklog(spool_of(state.config.database))
    app.state.is_stopping = lambda: False
    _wrap(app, lambda inner: _TelemetryMiddleware(inner, state.services.telemetry))

    @app.get("/health")
    async def health() -> dict[str, str]:
        return {"status": "ok"}

    @app.get("/ready")
    async def ready() -> Response:
        status = "stopping" if app.state.is_stopping() else "ready" if warm.is_set() else "starting"
        if status == "ready" and state.services.lacks_required_sandbox():
            status = "no_sandbox"
        return JSONResponse({"status": status, **_readiness(state)}, 200 if status == "ready" else 503)

    @app.get("/metrics")
    async def metrics(request: Request) -> Response:
        text = _metrics_text(state, await asyncio.to_thread(backlog.count))
        if handover := Handover.of(request.scope):
            others = await handover.ask_all(request.scope)
            text = await asyncio.to_thread(merged_metrics.merge, {handover.worker.number: text, **others})
        return Response(text, media_type=METRICS_TYPE)


def _readiness(state: AppState) -> dict[str, Any]:
    """As last seen, so that the answer waits for nothing. It needs no key, so it holds no names and no messages."""
    services, cooling = state.services, [each.is_cooling for each in state.services.load_balancer.statuses()]
    return {
        "config": "refused" if state.refused_config else "ok",
        "database": "away" if services.writer.fault else "ok",
        "spool": "ok" if services.writer.is_spooling else "unwritable",
        "sandbox": {True: "ok", False: "unavailable", None: None}[_has_sandbox(services)],
        "deployments": {"ok": cooling.count(False), "cooling": cooling.count(True)},
    }


def _has_sandbox(services: Services) -> bool | None:
    return services.sandbox.is_usable if services.config.route_sandboxes else None


def _metrics_text(state: AppState, spooled: int | None) -> bytes:
    services, deployments = state.services, state.services.load_balancer.statuses()
    queues = {
        "deployments": sum(each.waiting for each in deployments),
        "sandbox": services.sandbox.waiting,
        "checks": services.telemetry.metrics.checks_waiting,
        "ledger": None if spooled is None else spooled + services.writer.in_memory,
    }
    flags = {
        "config_refused": ("1 while the config file is refused, and an older one serves.", state.refused_config),
        "database_up": ("0 if the last rows could not be stored.", not services.writer.fault),
        "sandbox_up": ("0 if no box could be started when one was last wanted.", _has_sandbox(services)),
    }
    return MetricsCollector(
        counts=services.telemetry.metrics, queues=queues, deployments=deployments, flags=flags
    ).text()


def _wrap(app: FastAPI, outer: Callable[[ASGIApp], ASGIApp]) -> None:
    """`add_middleware` would put it inside the handler of errors, and inside whatever is added later."""
    build = app.build_middleware_stack
    app.build_middleware_stack = lambda: outer(build())  # type: ignore[method-assign]


class _TelemetryMiddleware:
    def __init__(self, app: ASGIApp, telemetry: Telemetry) -> None:
        self._app = app
        self._telemetry = telemetry

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            return await self._app(scope, receive, send)
        # It stays set after we return, for uvicorn's line about an exception. The task ends with the request.
        request_context.current.set(ctx := request_context.RequestContext())
        status = None

        def noting(message: Message) -> Any:  # no coroutine of its own, as a stream calls this for every chunk
            nonlocal status
            if status is None:
                status = message["status"]
                if status >= 400 and _is_refusal(ctx, scope, message):
                    self._telemetry.metrics.refusals[str(status),] += 1
            return send(message)

        try:
            await self._app(scope, receive, noting)
        finally:
            self._telemetry.end_http_request(ctx, status)


def _is_refusal(ctx: request_context.RequestContext, scope: Scope, start: Message) -> bool:
    """A request that joins an equal one is sent that one's reply, id and all."""
    has_joined = not ctx.is_answered and any(name == b"x-passgate-id" for name, _ in start["headers"])
    return not (ctx.went_upstream or has_joined or scope["path"] == "/ready")
