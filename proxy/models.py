"""`GET /v1/models`: the names that the caller may ask for."""

import re
from collections.abc import Sequence
from typing import Any

from starlette.requests import Request
from starlette.responses import JSONResponse, Response

from passgate.proxy.auth import account_of
from passgate.proxy.completions import AppState
from passgate.proxy.errors import ApiError, api_of

_PLAIN_NAME = re.compile(r"(?:\w[\w.:@-]*+/?)*+")


async def handle(front: AppState, request: Request) -> Response:
    account, config, name = account_of(request.scope), front.gate.config, request.path_params.get("name")
    if config.upstream and (account is None or (account.terms.routes is None and account.allows_external)):
        return front.forwarded(request, b"", is_free=bool(_PLAIN_NAME.fullmatch(name or "")))
    names: Sequence[str] = account.usable_names() if account else config.names
    api = api_of(request.scope)
    if name is not None:
        if name not in names:
            raise ApiError(404, f'There is no model "{name}".', "model_not_found", "model")
        return JSONResponse(_entry(name, api))
    data = [_entry(name, api) for name in names]
    if api == "messages":
        first, last = (names[0], names[-1]) if names else (None, None)
        return JSONResponse({"data": data, "has_more": False, "first_id": first, "last_id": last})
    return JSONResponse({"object": "list", "data": data})


def _entry(name: str, api: str) -> dict[str, Any]:
    if api == "messages":
        told = {"display_name": name, "created_at": "1970-01-01T00:00:00Z", "lifecycle": "active"}
        return {"id": name, "type": "model", **told}
    return {"id": name, "object": "model", "created": 0, "owned_by": "passgate"}
