"""The routes."""

from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager
from typing import Any

from fastapi import FastAPI, Request, Response
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect

from passgate.engine.gate import Gate
from passgate.plugins.providers.direct import DirectProvider
from passgate.proxy import body, completions, outcomes
from passgate.proxy.errors import ApiError
from passgate.proxy.forwarding import Forwarded
from passgate.proxy.joining import Underway

_METHODS = ["GET", "HEAD", "POST", "PUT", "PATCH", "DELETE", "OPTIONS"]


def create_app(gate: Gate) -> FastAPI:
    forwarder, underway = DirectProvider(), Underway()

    @asynccontextmanager
    async def lifespan(_app: FastAPI) -> AsyncIterator[None]:
        async with gate.running():
            yield
            await underway.close()
        await forwarder.close()

    # The documentation pages would load scripts from another host, and shadow an upstream's paths.
    app = FastAPI(title="passgate", lifespan=lifespan, openapi_url=None)
    for kind in (ApiError, HTTPException, ClientDisconnect, Exception):
        app.add_exception_handler(kind, _as_openai_error)

    for path in ("chat/completions", "completions", "embeddings"):
        for prefix in ("/v1", ""):  # a base URL that lacks /v1 must not slip past the gate
            app.add_route(f"{prefix}/{path}", _endpoint(gate, underway, path), ["POST"])

    @app.post("/v1/outcomes")
    async def outcome(request: Request) -> dict[str, int]:
        return await outcomes.handle(gate, request)

    @app.get("/health")
    async def health() -> dict[str, str]:
        return {"status": "ok"}

    if upstream := gate.config.upstream:

        async def forward(request: Request) -> Response:
            return Forwarded(forwarder, upstream, request, await body.read_bytes(request))

        app.add_route("/{path:path}", forward, _METHODS)
    else:
        _add_model_routes(app, gate)
    return app


def _endpoint(gate: Gate, underway: Underway, path: str) -> Callable[[Request], Awaitable[Response]]:
    async def endpoint(request: Request) -> Response:
        return await completions.handle(gate, underway, request, path)

    return endpoint


def _add_model_routes(app: FastAPI, gate: Gate) -> None:
    def listing() -> dict[str, dict[str, Any]]:
        names = gate.config.names
        return {name: {"id": name, "object": "model", "created": 0, "owned_by": "passgate"} for name in names}

    @app.get("/v1/models")
    async def models() -> dict[str, Any]:
        return {"object": "list", "data": list(listing().values())}

    @app.get("/v1/models/{name:path}")
    async def model(name: str) -> dict[str, Any]:
        if name not in listing():
            raise ApiError(404, f'There is no model "{name}".', "model_not_found", "model")
        return listing()[name]


async def _as_openai_error(request: Request, error: Exception) -> Response:
    if isinstance(error, ApiError):
        return error.response()
    if isinstance(error, HTTPException):
        hint = "" if request.url.path.startswith("/v1/") else " The base URL should end in /v1."
        message = f"{error.detail}: {request.method} {request.url.path}.{hint}"
        return ApiError(error.status_code, message, headers=error.headers or {}).response()
    if isinstance(error, ClientDisconnect):
        return ApiError(400, "The body was cut short.").response()
    return ApiError(500, "passgate broke on this request; its log has the cause.").response()
