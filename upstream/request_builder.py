"""What one call sends, and what it sends instead when the model refuses that."""

import re
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from yarl import URL

from passgate.metering.tokens import LENGTH_KEYS
from passgate.providers import ModelSettings
from passgate.records import CallPlan, Request
from passgate.upstream.faults import Fault
from passgate.upstream.replies import Reply
from passgate.upstream.wire.concessions import next_concession
from passgate.upstream.wire.dialect import Dialect, Outbound
from passgate.upstream.wire.dialects import DIALECTS, write_request
from passgate.upstream.wire.reasoning_cache import ReasoningCache
from passgate.upstream.wire.values import Json, pick

# Without one of these, the reply would not be what the client can read.
NEVER_DROPPED = frozenset({"stream", "tools", "tool_choice", "functions", "response_format", "n"})
MIN_GUESSED_LENGTH = 1024
_STREAM = {"stream": True, "stream_options": {"include_usage": True}}
_COUNTS_THE_REPLY = re.compile(r"in the completion|max_tokens|max_completion_tokens|output tokens")


class RequestBuilder:
    def __init__(self, request: Request, plan: CallPlan, reasoning: ReasoningCache) -> None:
        self._request, self._origin = request, request.origin
        self.plan = plan
        """As it now stands, after any adjustment."""
        self._model = model = plan.model
        if plan.attempt.params:
            self._model = model.model_copy(update={"params": {**model.params, **plan.attempt.params}})
        self._litellm_model = model.model if model.provider_name == "litellm" else None
        speaks_clients_api = self._origin.api in model.api or self._origin.is_presumed or not request.is_conversation
        self._use(request.dialect if speaks_clients_api else DIALECTS[model.api[0]])
        may_be_signed = request.is_conversation and (self.is_translated or self._litellm_model)
        self._reasoning = reasoning if may_be_signed and not self._origin.is_converted else None
        self._reasoning_scope = f"{request.owner}\n{plan.attempt.model}"

    def _use(self, dialect: Dialect) -> None:
        self.dialect, self.is_translated = dialect, dialect is not self._request.dialect
        self.path = dialect.path if self.is_translated else self._request.path
        self._concessions: set[str] = set()
        if self.is_translated and self._origin.is_converted:  # the client chose its parameters for another API
            foreign = self._origin.params.keys() - self._model.params.keys() - NEVER_DROPPED - {"stop"}
            self.plan = replace(self.plan, droppable=self.plan.droppable | foreign)

    @property
    def model(self) -> ModelSettings:
        model = self._model
        if self._origin.is_beta and not self.is_translated:
            return model.model_copy(update={"base_url": str(URL(model.base_url or "").update_query(beta="true"))})
        return model

    @property
    def headers(self) -> Mapping[str, str]:
        request, features = self._request, self._request.dialect.feature_headers
        if not self.is_translated:
            return {**request.headers, **pick(request.client_headers, *features)}
        bearer = {"authorization": f"Bearer {key}"} if (key := request.headers.get("x-api-key")) else {}
        return bearer | {name: value for name, value in request.headers.items() if name not in features}

    def body(self) -> Json:
        """Raises Untranslatable."""
        plan = self.plan
        named: dict[str, Any] = {"model": plan.model.model} if plan.model.model else {}
        if not self._request.is_conversation:
            return {**named, **plan.params}
        messages = plan.attempt.messages
        if self._reasoning:
            messages = self._reasoning.restore(self._reasoning_scope, messages)
        configured = self._model.params
        if plan.max_tokens and "max_tokens" in self.dialect.param_names:  # a client's stray one would bound nothing
            configured = pick(plan.params, *LENGTH_KEYS) | configured
        outbound = Outbound(
            origin=self._origin,
            messages=messages,
            params={**plan.params, **_STREAM} if plan.is_streamed_internally else plan.params,
            configured=configured,
            concessions=self._concessions,
            litellm_model=self._litellm_model,
        )
        return named | write_request(self.dialect, outbound)

    def remember_reasoning(self, reply: Reply) -> None:
        if self._reasoning:
            self._reasoning.remember(self._reasoning_scope, self.plan.attempt.messages, reply.message)

    def fall_back(self, fault: Fault) -> bool:
        """To the model's own API, from one that its server was only presumed to speak."""
        if not (self._origin.is_presumed and self.dialect.name not in self._model.api and fault.is_no_such_route):
            return False
        self._use(DIALECTS[self._model.api[0]])
        return True

    def concede(self, fault: Fault, sent: Json) -> bool:
        """Whether there is a body to send that lacks what another provider left in the conversation."""
        is_untouched = self.plan.is_passthrough and not self.is_translated
        is_about_the_body = fault.kind == "bad_request" or fault.status == 404  # as OpenAI refuses an item's id
        if not is_about_the_body or is_untouched or not self._request.is_conversation:
            return False
        while concession := next_concession(fault.body[:4000].decode(errors="replace"), self._concessions):
            self._concessions.add(concession)
            if self.body() != sent:
                return True
        return False

    def adjust(self, fault: Fault) -> bool:
        """Whether a parameter that the model rejects could be changed or left out."""
        plan, params, names = self.plan, dict(self.plan.params), self.dialect.param_names
        length = next((key for key in LENGTH_KEYS if key in params), None)
        droppable = {name: key for key in plan.droppable & params.keys() for name in (names.get(key, key), key)}
        blamed = droppable.get(fault.blamed_param(droppable) or "")
        if blamed == "max_tokens" and b"max_completion_tokens" in fault.body and b"nsupported" in fault.body:
            params["max_completion_tokens"] = params.pop("max_tokens")
        elif length and plan.max_tokens and (blamed == length or fault.kind == "overflow"):
            # A limit needs some length to be sent, but what it could pay for may be more than the model allows.
            if length not in plan.droppable or params[length] <= MIN_GUESSED_LENGTH:
                return False
            params[length] = max(params[length] // 4, MIN_GUESSED_LENGTH)
        elif blamed:
            del params[blamed]
        elif length and length in plan.droppable and self._is_crowded_by_length(fault):
            del params[length]
        elif plan.is_streamed_internally and fault.kind == "bad_request" and b"stream" in fault.body.lower():
            plan = replace(plan, is_streamed_internally=False)
        else:
            return False
        self.plan = replace(plan, params=params)
        return True

    def _is_crowded_by_length(self, fault: Fault) -> bool:
        """A Messages client has to name a length, and Claude Code's would fill a local model's whole context."""
        return self.is_translated and fault.kind == "overflow" and bool(_COUNTS_THE_REPLY.search(fault.message))
