"""What one call sends, and what it sends instead when the model refuses that."""

import re
from collections.abc import Mapping
from typing import Any

from yarl import URL

from passgate.engine.planner import NEVER_DROPPED
from passgate.engine.records import Call, Request
from passgate.metering.tokens import LENGTH_KEYS
from passgate.providers import ModelSettings
from passgate.upstream.faults import Fault
from passgate.upstream.replies import Reply
from passgate.upstream.wire.dialects import DIALECTS
from passgate.upstream.wire.reasoning_cache import ReasoningCache
from passgate.upstream.wire.upstream_body import UpstreamBody
from passgate.upstream.wire.values import Json, present

SMALLEST_GUESSED_LENGTH = 1024
_STREAM = {"stream": True, "stream_options": {"include_usage": True}}
_COUNTS_THE_REPLY = re.compile(r"in the completion|max_tokens|max_completion_tokens|output tokens")


class RequestBuilder:
    def __init__(self, request: Request, call: Call, thoughts: ReasoningCache) -> None:
        self._request = request
        self._call = call
        self._model = model = call.model
        if call.attempt.params:
            self._model = model.model_copy(update={"params": {**model.params, **call.attempt.params}})
        origin = request.origin
        own = origin.path if origin else "chat"
        speaks = own in model.api or (origin and origin.presumed) or request.path != "chat/completions"
        self._speak(own if speaks else model.api[0])
        is_signed = request.path == "chat/completions" and (self.api != "chat" or self._sending.litellm_model)
        self._thoughts = thoughts if is_signed and origin is None else None

    def _speak(self, api: str) -> None:
        origin, model = self._request.origin, self._model
        self.api = api
        self.path = self._request.path if api == "chat" else api
        through_litellm = model.model if model.provider_name == "litellm" else None
        self._sending = UpstreamBody(origin=origin, api=api, litellm_model=through_litellm)
        if origin and self._sending.is_translated:  # the client chose its parameters for another API
            origin.was_translated = True
            self._call.droppable |= origin.params.keys() - model.params.keys() - NEVER_DROPPED - {"stop"}

    @property
    def model(self) -> ModelSettings:
        model, origin = self._model, self._request.origin
        if origin and origin.is_beta and self.api == origin.path:
            return model.model_copy(update={"base_url": str(URL(model.base_url or "").update_query(beta="true"))})
        return model

    @property
    def headers(self) -> Mapping[str, str]:
        return {**self._clients_headers(), **self._call.trace_headers}

    def _clients_headers(self) -> Mapping[str, str]:
        request = self._request
        if request.origin is None:
            return request.headers
        own = DIALECTS[request.origin.path].headers
        if not self._sending.is_translated:
            return {**request.headers, **present(request.client_headers, *own)}
        bearer = {"authorization": f"Bearer {key}"} if (key := request.headers.get("x-api-key")) else {}
        return bearer | {name: value for name, value in request.headers.items() if name not in own}

    def body(self) -> Json:
        """Raises Untranslatable."""
        call = self._call
        named: dict[str, Any] = {"model": call.model.model} if call.model.model else {}
        if self._request.path != "chat/completions":
            return named | call.params
        messages = call.attempt.messages
        if self._thoughts:
            messages = self._thoughts.restored(f"{self._request.owner}\n{call.attempt.model}", messages)
        configured = self._model.params
        if call.most_tokens and self.api == "responses":  # a client's stray `max_tokens` would bound nothing there
            configured = present(call.params, *LENGTH_KEYS) | configured
        params = call.params | _STREAM if call.is_gathered else call.params
        return named | self._sending.body(messages, params, configured)

    def note(self, reply: Reply) -> None:
        if self._thoughts:
            attempt = self._call.attempt
            self._thoughts.note(f"{self._request.owner}\n{attempt.model}", attempt.messages, reply.message)

    def fall_back(self, fault: Fault) -> bool:
        """To Chat, from an API that the server was only presumed to speak."""
        origin = self._request.origin
        if not (origin and origin.presumed and self.api != "chat" and fault.is_no_such_route):
            return False
        self._speak("chat")
        return True

    def concede(self, fault: Fault, sent: Json) -> bool:
        """Whether there is a body to send that lacks what another provider left in the conversation."""
        untouched = self._call.passes_through and not self._sending.is_translated
        is_about_the_body = fault.kind == "bad_request" or fault.status == 404  # as OpenAI refuses an item's id
        if not is_about_the_body or untouched or self._request.path != "chat/completions":
            return False
        while self._sending.concede(fault.body[:4000].decode(errors="replace")):
            if self.body() != sent:
                return True
        return False

    def adjust(self, fault: Fault) -> bool:
        """Whether a parameter that the model rejects could be changed or left out."""
        call, params = self._call, self._call.params
        length = next((key for key in LENGTH_KEYS if key in params), None)
        names = DIALECTS[self.api].names if self.api in DIALECTS else {}
        droppable = {name: key for key in call.droppable & params.keys() for name in (names.get(key, key), key)}
        blamed = droppable.get(fault.blames(droppable) or "")
        if blamed == "max_tokens" and b"max_completion_tokens" in fault.body and b"nsupported" in fault.body:
            params["max_completion_tokens"] = params.pop("max_tokens")
        elif length and call.most_tokens and (blamed == length or fault.kind == "overflow"):
            # A limit needs some length to be sent, but what it could pay for may be more than the model allows.
            if length not in call.droppable or params[length] <= SMALLEST_GUESSED_LENGTH:
                return False
            params[length] = max(params[length] // 4, SMALLEST_GUESSED_LENGTH)
        elif blamed:
            del params[blamed]
        elif length and length in call.droppable and self._is_crowded_by_length(fault):
            del params[length]
        elif call.is_gathered and fault.kind == "bad_request" and b"stream" in fault.body.lower():
            call.is_gathered = False
        else:
            return False
        return True

    def _is_crowded_by_length(self, fault: Fault) -> bool:
        """A Messages client has to name a length, and Claude Code's would fill a local model's whole context."""
        return (
            self._sending.is_translated and fault.kind == "overflow" and bool(_COUNTS_THE_REPLY.search(fault.message))
        )
