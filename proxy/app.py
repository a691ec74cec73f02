"""The routes."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from functools import partial

from fastapi import FastAPI, Request, Response
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect
from starlette.responses import JSONResponse

from passgate.metering.keys.service import KeyService
from passgate.proxy import (
    config_reload,
    count_tokens,
    forwarding,
    model_endpoints,
    models,
    monitoring,
    openapi,
    outcomes,
    ui,
)
from passgate.proxy.app_state import AppState
from passgate.proxy.auth import OPENAPI_PATH, Access, AuthMiddleware
from passgate.proxy.errors import INTERNAL_ERROR, ApiError, dialect_of
from passgate.proxy.other_workers import OtherWorkers
from passgate.proxy.sign_in import SignIns
from passgate.records import Refused
from passgate.services import Services
from passgate.upstream.wire.values import Untranslatable

_METHODS = ["GET", "HEAD", "POST", "PUT", "PATCH", "DELETE", "OPTIONS"]


def create_app(
    services: Services, source: config_reload.ConfigSource | None = None, access: Access | None = None
) -> FastAPI:
    state, access = AppState(services), access or Access()
    keys = KeyService(services.writer, lambda: state.config.alerts)
    sign_ins = SignIns(services.writer.engine, keys.cache, access.hosts)
    others = OtherWorkers(services.worker) if services.worker else None
    pages = ui.Pages(services.config.database, sign_ins)

    @asynccontextmanager
    async def lifespan(_app: FastAPI) -> AsyncIterator[None]:
        async with config_reload.serving(state, source), keys.running():
            yield
            await state.singleflight.close()
        await state.http_client.close()
        if others:
            await others.close()
        pages.close()
        sign_ins.close()

    # The documentation pages would load scripts from another host, and shadow an upstream's paths.
    app = FastAPI(title="passgate", lifespan=lifespan, openapi_url=None)
    app.add_middleware(AuthMiddleware, state=state, keys=keys, access=access, sign_ins=sign_ins, others=others)
    for kind in (ApiError, Refused, Untranslatable, HTTPException, ClientDisconnect, Exception):
        app.add_exception_handler(kind, as_api_error)

    for prefix in ("/v1", ""):  # a base URL that lacks /v1 must not slip past the gate
        for path in model_endpoints.ENVELOPES:
            app.add_route(f"{prefix}/{path}", partial(model_endpoints.handle, state, path=path), ["POST"])
        app.add_route(f"{prefix}/{count_tokens.PATH}", partial(count_tokens.handle, state), ["POST"])

    @app.post("/v1/outcomes")
    async def outcome(request: Request) -> Response:
        return JSONResponse(await outcomes.handle(state.services, request))

    async def list_models(request: Request) -> Response:
        return await models.handle(state, request)

    for path in ("/v1/models", "/v1/models/{name:path}"):
        app.add_route(path, list_models, ["GET"])

    @app.get(OPENAPI_PATH)
    async def describe() -> Response:
        return JSONResponse(openapi.document())

    monitoring.add_routes(app, state)
    pages.add_routes(app, _METHODS)

    if services.config.upstream:
        app.add_route("/{path:path}", partial(forwarding.handle, state), _METHODS)
    return app


async def as_api_error(request: Request, error: Exception) -> Response:
    dialect, path = dialect_of(request.scope), request.url.path
    if isinstance(error, Untranslatable):
        error = ApiError(400, str(error), "invalid_type", error.param)
    elif isinstance(error, Refused):
        fault = error.fault
        error = ApiError(fault.status or 403, fault.message, str(fault.detail["code"]), headers=fault.headers)
    elif isinstance(error, HTTPException):
        hint = "" if path.startswith("/v1/") else " The base URL should end in /v1."
        if path.startswith("/v1/v1/"):
            hint = " This client adds /v1 itself, so its base URL should not end in that."
        error = ApiError(
            error.status_code, f"{error.detail}: {request.method} {path}.{hint}", headers=error.headers or {}
        )
    elif isinstance(error, ClientDisconnect):
        error = ApiError(400, "The body was cut short.")
    return (error if isinstance(error, ApiError) else INTERNAL_ERROR).response(dialect)
