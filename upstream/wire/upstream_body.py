"""The body of one call, in the API that its model speaks."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from passgate.policy import Message
from passgate.upstream.wire import chat, original_blocks, reasoning_codec, tool_call_ids
from passgate.upstream.wire.dialects import DIALECTS
from passgate.upstream.wire.messages import thinking
from passgate.upstream.wire.origin import Origin
from passgate.upstream.wire.values import Json, Untranslatable, at, objects, present

# Nothing tells whose a signature is, or what a server takes, but its refusal. That costs nothing, so we ask.
_REFUSALS = {
    "budget": re.compile(r"adaptive|effort"),
    "length": re.compile(r"max_tokens"),
    "reasoning": re.compile(
        r"signature|encrypted|thinking[_ `']+block|redacted_thinking|reasoning_(?:content|items|details)"
        r"|extra_content|type 'reasoning'|item with id|input\[\d+\]\.(?:id|content)'",
        re.IGNORECASE,
    ),
    "ids": re.compile(r"(?:call|tool_use)[ _.]id|tool_calls\W+\d+\W+id", re.IGNORECASE),
}


@dataclass(kw_only=True)
class UpstreamBody:
    origin: Origin | None
    api: str
    litellm_model: str | None = None
    """Its name, if litellm translates further."""
    concessions: set[str] = field(default_factory=set)

    @property
    def is_translated(self) -> bool:
        return self.api != (self.origin.path if self.origin else "chat")

    def body(self, messages: Sequence[Message], params: Mapping[str, Any], configured: Mapping[str, Any]) -> Json:
        """`configured` are the model's and the step's own parameters. Raises Untranslatable."""
        origin = self.origin
        if origin and origin.obstacles and self.is_translated:
            where, what = origin.obstacles[0]
            raise Untranslatable(where, f"{what} needs a model that speaks the {origin.path.title()} API")
        if self.api == "chat":
            return self._chat(messages, params)
        if origin is None or self.is_translated:
            return DIALECTS[self.api].write(None, messages, present(params, *params), self.concessions)
        removed = [
            *(key for key in origin.params if key not in params),
            *(k for k, v in configured.items() if v is None),
        ]
        changed = {key: value for key, value in params.items() if origin.params.get(key) != value or key in configured}
        changed.pop("stream_options", None)  # Chat's way of asking for usage
        return DIALECTS[self.api].write(origin, messages, dict.fromkeys(removed) | changed, self.concessions)

    def concede(self, refusal: str) -> bool:
        """Give up what this refusal speaks of, if that has not been done yet."""
        new = next((n for n, said in _REFUSALS.items() if n not in self.concessions and said.search(refusal)), None)
        if new:
            self.concessions.add(new)
        return new is not None

    def _chat(self, messages: Sequence[Message], params: Mapping[str, Any]) -> Json:
        if not (self.origin or self.concessions or any(original_blocks.KEY in message for message in messages)):
            return {"messages": messages, **params}
        is_claude = "claude" in (self.litellm_model or "").lower()
        foreign = (original_blocks.KEY, "reasoning_items", *(() if is_claude else ("thinking_blocks",)))
        with at("messages"):
            fit = [
                chat.without(each, foreign if self.origin or original_blocks.KEY in each else ()) for each in messages
            ]
            if "reasoning" in self.concessions:
                fit = [_without_reasoning(message) for message in fit]
            if "ids" in self.concessions:
                fit = chat.renamed(fit, tool_call_ids.FOR_ANY)
            elif is_claude:
                fit = chat.renamed(fit, tool_call_ids.FOR_MESSAGES)
            elif self.origin and not self.litellm_model:  # litellm keeps Gemini's signatures in the ids
                fit = chat.renamed(fit, tool_call_ids.FOR_CHAT)
            body = {"messages": chat.fitted(fit, keeps_tool_images=is_claude) if self.origin else fit, **params}
        if is_claude and self.origin and self.origin.path == "messages":
            with at("thinking"):
                _as_claude_was_asked(body, self.origin)
        return body


def _without_reasoning(message: Json) -> Json:
    plain = chat.without(message, reasoning_codec.REASONING)
    if calls := objects(plain.get("tool_calls")):
        plain["tool_calls"] = [chat.without(call, ("extra_content",)) for call in calls]
    return plain


def _as_claude_was_asked(body: Json, origin: Origin) -> None:
    """litellm takes Anthropic's own thinking and caching beside Chat's fields."""
    asked = origin.body
    if "thinking" not in body and body.get("reasoning_effort") == origin.params.get("reasoning_effort"):
        body.pop("reasoning_effort", None)
        body |= present(asked, "thinking")
        if effort := present(asked.get("output_config") or {}, "effort"):
            body.setdefault("output_config", effort)
    thinking.fit_budget(body)
    thinking.fit_turn(body, chat.began_without_thinking(body["messages"]))
    contents = [asked.get("system"), *(message.get("content") for message in asked["messages"])]
    if asked.get("cache_control") or any("cache_control" in block for each in contents for block in objects(each)):
        body["messages"] = chat.with_cache_marks(body["messages"])
