"""Turns what a policy asks for into the call that will be sent."""

from collections.abc import Sequence
from typing import Any

from yarl import URL

from passgate.engine.records import Call, Request
from passgate.metering import prices
from passgate.policy import Action, Attempt
from passgate.providers import ModelSettings
from passgate.upstream.wire.chat import without

# Without one of these, the reply would not be what the client can read.
NEVER_DROPPED = frozenset({"stream", "tools", "tool_choice", "functions", "response_format", "n"})


def plan(
    request: Request,
    attempt: Attempt,
    model: ModelSettings,
    earlier: Sequence[Call] = (),
    escalated: bool = False,
) -> Call:
    if request.query:
        model = model.model_copy(update={"base_url": str(URL(model.base_url or "").update_query(request.query))})
    params = _merged(request, model, attempt)
    ours = {*request.optional_params, *(attempt.params if earlier else ())}
    if params.get("stream"):
        options = params.get("stream_options") or {}
        if not options.get("include_usage"):
            params["stream_options"] = {**options, "include_usage": True}
            ours.add("stream_options")
    if escalated:
        ours.update(params)  # the client chose its parameters for another model
    return Call(
        number=len(earlier) + 1,
        attempt=attempt,
        model=model,
        action=_action(request, attempt, earlier),
        params=params,
        droppable=frozenset(ours) - NEVER_DROPPED,
        price=prices.price_of(model),
    )


def _merged(request: Request, model: ModelSettings, attempt: Attempt) -> dict[str, Any]:
    params = dict(request.body)
    if request.path == "chat/completions":
        del params["messages"]
    elif request.path == "embeddings":  # they take none of a model's params, and are served whole
        return without(params, ("stream", "stream_options"))
    for overrides in (model.params, attempt.params):
        if "max_tokens" in overrides or "max_completion_tokens" in overrides:  # two names of one parameter
            params.pop("max_tokens", None)
            params.pop("max_completion_tokens", None)
        for key, value in overrides.items():
            if key in ("model", "messages", "stream"):
                continue
            if value is None:
                params.pop(key, None)
            else:
                params[key] = value
    return params


def _action(request: Request, attempt: Attempt, earlier: Sequence[Call]) -> Action:
    """Told from what is sent, so that no policy can mislabel an attempt."""
    if not earlier:
        return "first"
    if attempt.model != earlier[-1].attempt.model:
        return "escalate"
    return "resample" if list(attempt.messages) == request.body["messages"] else "repair"
