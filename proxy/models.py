"""`GET /v1/models`: the names that the caller may ask for."""

import re
from collections.abc import Sequence

from starlette.requests import Request
from starlette.responses import JSONResponse, Response

from passgate.proxy.app_state import AppState
from passgate.proxy.auth import account_of
from passgate.proxy.errors import ApiError, dialect_of
from passgate.proxy.forwarding import forwarded

_PLAIN_NAME = re.compile(r"(?:\w[\w.:@-]*+/?)*+")


async def handle(state: AppState, request: Request) -> Response:
    account, config, name = account_of(request.scope), state.config, request.path_params.get("name")
    if config.upstream and (account is None or (account.terms.routes is None and account.allows_external)):
        return forwarded(state, request, b"", is_free=bool(_PLAIN_NAME.fullmatch(name or "")))
    names: Sequence[str] = account.usable_names() if account else config.names
    dialect = dialect_of(request.scope)
    if name is not None and name not in names:
        raise ApiError(404, f'There is no model "{name}".', "model_not_found", "model")
    return JSONResponse(dialect.model_list(names) if name is None else dialect.model_entry(name))
