"""Turns what a policy asks for into the call that will be sent."""

from collections.abc import Sequence
from dataclasses import replace
from functools import cache
from typing import Any

from yarl import URL

from passgate.metering import prices
from passgate.metering.requested import Requested
from passgate.metering.tokens import estimate_prompt
from passgate.policy import RAISED_TEMPERATURE, Action, Attempt, Message
from passgate.providers import ModelSettings
from passgate.records import Call, CallPlan, Request
from passgate.upstream.request_builder import NEVER_DROPPED
from passgate.upstream.wire.values import without

_LOST_BY_GATHERING = ("stream", "logprobs", "top_logprobs", "audio", "functions", "web_search_options")


def plan_call(
    request: Request,
    attempt: Attempt,
    model: ModelSettings,
    earlier: Sequence[Call] = (),
    *,
    bounced: Attempt | None = None,
    is_escalated: bool = False,
    is_passthrough: bool = False,
) -> CallPlan:
    """`bounced` is the attempt of an earlier request whose failure this request answers."""
    if request.query:
        model = model.model_copy(update={"base_url": str(URL(model.base_url or "").update_query(request.query))})
    params = _merge_params(request, model, attempt)
    droppable = {*request.optional_params, *(attempt.params if earlier else ())}
    if params.get("stream"):
        options = params.get("stream_options") or {}
        if not options.get("include_usage"):
            params["stream_options"] = {**options, "include_usage": True}
            droppable.add("stream_options")
    if is_escalated:
        droppable.update(params)  # the client chose its parameters for another model
    action: Action = "first"
    if attempt.restart:
        action = "restart"
    elif earlier:
        action = _classify(attempt, earlier[-1].attempt.model, request.body["messages"])
    elif bounced:
        action = _classify(attempt, bounced.model, bounced.messages)
    return CallPlan(
        number=len(earlier) + 1,
        attempt=attempt,
        model=model,
        action=action,
        params=params,
        estimate_prompt=cache(lambda: estimate_prompt({**params, "messages": attempt.messages})),
        droppable=frozenset(droppable) - NEVER_DROPPED,
        is_passthrough=is_passthrough,
        price=prices.price_of(model),
        requested=Requested.of(model, params, request.origin),
    )


def for_batch(plan: CallPlan, place: int, *, is_racing: bool) -> CallPlan:
    """Samples that are drawn together must be able to differ. A policy cannot see the model's own parameters."""
    if not (place or is_racing):
        return plan
    params = dict(plan.params)
    if place and params.get("temperature") == 0 and "temperature" not in plan.attempt.params:
        params["temperature"] = RAISED_TEMPERATURE
    if isinstance(seed := params.get("seed"), int) and seed >= 0:
        params["seed"] = seed + place
    can_be_gathered = params.get("n") in (None, 1) and not any(map(params.get, _LOST_BY_GATHERING))
    return replace(plan, params=params, is_streamed_internally=is_racing and can_be_gathered)


def _merge_params(request: Request, model: ModelSettings, attempt: Attempt) -> dict[str, Any]:
    if request.path == "embeddings":  # they take none of a model's params, and are served whole
        return without(request.body, ("stream", "stream_options"))
    params = without(request.body, ["messages"] if request.is_conversation else [])
    for overrides in (model.params, attempt.params):
        if "max_tokens" in overrides or "max_completion_tokens" in overrides:  # two names of one parameter
            params.pop("max_tokens", None)
            params.pop("max_completion_tokens", None)
        for key, value in without(overrides, ("model", "messages", "stream")).items():
            if value is None:
                params.pop(key, None)
            else:
                params[key] = value
    return params


def _classify(attempt: Attempt, last_model: str, without_feedback: Sequence[Message]) -> Action:
    """Told from what is sent, so that no policy can mislabel an attempt."""
    if attempt.model != last_model:
        return "escalate"
    return "resample" if list(attempt.messages) == list(without_feedback) else "repair"
