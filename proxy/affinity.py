"""Which worker must answer a call to a model. What a process keeps in memory is then right with any number of them."""

import zlib
from collections.abc import Mapping
from typing import Any, NamedTuple

from passgate.config import Config
from passgate.services import FIRST_WORKER
from passgate.upstream.wire.dialect import Dialect
from passgate.upstream.wire.values import objects, text_of


class Sender(NamedTuple):
    owner: str
    session: str | None
    idempotency_key: str | None


def worker_for(config: Config, count: int, dialect: Dialect, fields: Mapping[str, Any], sender: Sender) -> int | None:
    """None if any will do."""
    name = fields.get("model", "")
    names = config.splits[name].split if name in config.splits else [name]
    routes = [route for each in names if (route := config.route(each))]
    named = [each for route in routes for each in route.models] or [config.first_model(name)]
    models = [model for each in named if (model := config.model(each))]
    is_stored = dialect.stores_replies and (fields.get("store") is not False or fields.get("previous_response_id"))
    has_root = any(route.settings.workspace and route.settings.workspace.roots for route in routes)
    # A plugin's policy may not say which models it will ask for.
    reachable = config.models.values() if any(not route.models for route in routes) else models
    if is_stored or has_root or any(each.concurrency for model in reachable for each in (model, *model.deployed)):
        return FIRST_WORKER
    # Reasoning is cached for a conversation with tools, unless that goes upstream as it came.
    is_rewritten = routes or any(dialect.name not in each.api or each.provider_name == "litellm" for each in models)
    is_followed = any(route.settings.follows_tasks for route in routes) or (is_rewritten and fields.get("tools"))
    if not (sender.session or is_followed or sender.idempotency_key):
        return None
    asked = (
        text_of(each.get("content")) for each in objects(fields.get(dialect.prompt_field)) if each.get("role") == "user"
    )
    # An idempotency key changes with each turn. A request that is sent again has the same opening anyway.
    name = sender.session or (next(asked, "") if is_followed else sender.idempotency_key)
    return zlib.crc32(f"{sender.owner}\n{name}".encode(errors="replace")) % count
