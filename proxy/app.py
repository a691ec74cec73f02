"""The routes."""

from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager
from typing import Any

from fastapi import FastAPI, Request, Response
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect

from passgate.engine.gate import Gate
from passgate.proxy import body, completions, counting, outcomes, reloading, watching
from passgate.proxy.completions import Front
from passgate.proxy.errors import BROKE, ApiError, api_of
from passgate.wire.values import Untranslatable

_METHODS = ["GET", "HEAD", "POST", "PUT", "PATCH", "DELETE", "OPTIONS"]


def create_app(gate: Gate, source: reloading.Source | None = None) -> FastAPI:
    front = Front(gate)

    @asynccontextmanager
    async def lifespan(_app: FastAPI) -> AsyncIterator[None]:
        async with reloading.serving(front, source):
            yield
            await front.underway.close()
        await front.forwarder.close()

    # The documentation pages would load scripts from another host, and shadow an upstream's paths.
    app = FastAPI(title="passgate", lifespan=lifespan, openapi_url=None)
    for kind in (ApiError, Untranslatable, HTTPException, ClientDisconnect, Exception):
        app.add_exception_handler(kind, _as_api_error)

    for path in (*completions.ENVELOPES, counting.PATH):
        for prefix in ("/v1", ""):  # a base URL that lacks /v1 must not slip past the gate
            app.add_route(f"{prefix}/{path}", _endpoint(front, path), ["POST"])

    @app.post("/v1/outcomes")
    async def outcome(request: Request) -> dict[str, int]:
        return await outcomes.handle(front.gate, request)

    watching.add_routes(app, front)

    if gate.config.upstream:

        async def forward(request: Request) -> Response:
            return front.forwarded(request, await body.read_bytes(request))

        app.add_route("/{path:path}", forward, _METHODS)
    else:
        _add_model_routes(app, front)
    return app


def _endpoint(front: Front, path: str) -> Callable[[Request], Awaitable[Response]]:
    async def endpoint(request: Request) -> Response:
        if path == counting.PATH:
            return await counting.handle(front, request)
        return await completions.handle(front, request, path)

    return endpoint


def _add_model_routes(app: FastAPI, front: Front) -> None:
    def entry(name: str, request: Request) -> dict[str, Any]:
        if api_of(request.scope) == "messages":
            told = {"display_name": name, "created_at": "1970-01-01T00:00:00Z", "lifecycle": "active"}
            return {"id": name, "type": "model", **told}
        return {"id": name, "object": "model", "created": 0, "owned_by": "passgate"}

    @app.get("/v1/models")
    async def models(request: Request) -> dict[str, Any]:
        names = front.gate.config.names
        data = [entry(name, request) for name in names]
        if api_of(request.scope) == "messages":
            return {"data": data, "has_more": False, "first_id": names[0], "last_id": names[-1]}
        return {"object": "list", "data": data}

    @app.get("/v1/models/{name:path}")
    async def model(name: str, request: Request) -> dict[str, Any]:
        if name not in front.gate.config.names:
            raise ApiError(404, f'There is no model "{name}".', "model_not_found", "model")
        return entry(name, request)


async def _as_api_error(request: Request, error: Exception) -> Response:
    api, path = api_of(request.scope), request.url.path
    if isinstance(error, Untranslatable):
        error = ApiError(400, str(error), "invalid_type", error.param)
    elif isinstance(error, HTTPException):
        hint = "" if path.startswith("/v1/") else " The base URL should end in /v1."
        if path.startswith("/v1/v1/"):
            hint = " This client adds /v1 itself, so its base URL should not end in that."
        error = ApiError(
            error.status_code, f"{error.detail}: {request.method} {path}.{hint}", headers=error.headers or {}
        )
    elif isinstance(error, ClientDisconnect):
        error = ApiError(400, "The body was cut short.")
    return (error if isinstance(error, ApiError) else BROKE).response(api)
