"""What a reply says about its own bill, in any API: beyond its token counts, and never trusted to be well formed."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

from passgate.metering.tokens import Usage

_FREE_SERVER_TOOLS = ("web_fetch_requests", "tool_search_requests")
# OpenAI bills these by the container, by the call or by the image, at rates that no table lists for the model.
_UNLISTED_FEES = ("code_interpreter_call", "file_search_call", "image_generation_call")
# Anthropic, "Refusals and fallback pricing": a refusal before any output is free in these categories.
_FREE_REFUSALS = (None, "cyber", "cryptanalysis", "general_harms")
_TICKS_PER_USD = 1e10  # xAI


@dataclass(frozen=True, kw_only=True)
class Options:
    """The choices that change a call's rates."""

    service_tier: str | None = None
    speed: str | None = None
    inference_geo: str | None = None

    @classmethod
    def read(cls, *holders: Mapping[str, Any]) -> "Options":
        """From the first of the holders that has each."""
        named = [(key, holder) for holder in reversed(holders) for key in holder.keys() & cls.__annotations__]
        found = {key: word.lower() for key, holder in named if (word := _word(holder, key))}
        return cls(**found) if found else NO_OPTIONS


NO_OPTIONS = Options()


@dataclass(frozen=True, kw_only=True)
class Iteration:
    """One pass of a model over a prompt. A call has several if the provider compacts, consults or falls back."""

    prompt: int
    """With the tokens that were read from a cache or written to one."""
    completion: int
    cached: int = 0
    cache_write: int = 0
    cache_write_1h: int = 0
    """A part of `cache_write`."""
    reasoning: int = 0
    audio_input: int = 0
    audio_output: int = 0
    image_output: int = 0
    model: str | None = None
    kind: str = "message"

    @property
    def is_advice(self) -> bool:
        return self.kind == "advisor_message"


@dataclass(frozen=True, kw_only=True)
class Receipt:
    model: str | None = None
    """The one that answered, which tells what an alias stood for."""
    options: Options = NO_OPTIONS
    usd: float | None = None
    """The provider's own figure."""
    web_searches: int = 0
    has_unlisted_fees: bool = False
    is_refusal_free: bool = False
    """An iteration that wrote nothing was declined, and is not billed."""
    usage: Mapping[str, Any] | None = None
    """As the provider wrote it."""

    def total(self, usage: Usage) -> Usage:
        """Anthropic's own totals leave out compaction, advisors and declined attempts."""
        if not (steps := self._listed_iterations()):
            return usage
        return replace(
            usage,
            prompt_tokens=max(sum(step.prompt for step in steps), usage.prompt_tokens or 0),
            completion_tokens=max(sum(step.completion for step in steps), usage.completion_tokens or 0),
            cached_tokens=sum(step.cached for step in steps) or usage.cached_tokens,
            cache_write_tokens=sum(step.cache_write for step in steps) or usage.cache_write_tokens,
        )

    def iterations(self, usage: Usage) -> list[Iteration]:
        """Those that are billed. They add up to the `total`, less any that was free."""
        steps, told = self._listed_iterations(), self.usage
        rest = Iteration(
            prompt=(usage.prompt_tokens or 0) - sum(step.prompt for step in steps),
            completion=(usage.completion_tokens or 0) - sum(step.completion for step in steps),
        )
        if not steps:
            rest = replace(
                rest,
                cached=usage.cached_tokens or 0,
                cache_write=usage.cache_write_tokens or 0,
                cache_write_1h=_hour_long_writes(told),
                reasoning=usage.reasoning_tokens or 0,
                audio_input=_count(told, "prompt_tokens_details", "audio_tokens"),
                audio_output=_count(told, "completion_tokens_details", "audio_tokens"),
                image_output=_count(told, "completion_tokens_details", "image_tokens"),
            )
        if rest.prompt > 0 or rest.completion > 0 or not steps:
            steps.append(rest)
        return [step for step in steps if step.completion or not self.is_refusal_free]

    def _listed_iterations(self) -> list[Iteration]:
        # An iteration need not say how long its cache lasts, where the totals do.
        hour_long, steps = _hour_long_writes(self.usage), []
        for told in _objects(_at(self.usage, "iterations")):
            cached, written = _count(told, "cache_read_input_tokens"), _count(told, "cache_creation_input_tokens")
            step = Iteration(
                prompt=_count(told, "input_tokens") + cached + written,
                completion=_count(told, "output_tokens"),
                cached=cached,
                cache_write=written,
                cache_write_1h=_hour_long_writes(told) if told.get("cache_creation") else min(hour_long, written),
                model=_word(told, "model"),
                kind=_word(told, "type") or "message",
            )
            steps.append(step)
        return steps


def read_receipt(reply: Mapping[str, Any]) -> Receipt:
    """From a whole reply in its own API's form, or as much of one as has come."""
    usage = reply["usage"] if isinstance(reply.get("usage"), dict) else {}
    tools = usage["server_tool_use"] if isinstance(usage.get("server_tool_use"), dict) else {}
    items = _objects(reply.get("output"))
    searches = (
        _count(tools, "web_search_requests")
        or _count(usage, "prompt_tokens_details", "web_search_requests")  # litellm, for Gemini
        or sum(
            item.get("type") == "web_search_call" and _at(item, "action", "type") in (None, "search") for item in items
        )
    )
    paid_tools = {name for name in tools if _count(tools, name)} - {"web_search_requests", *_FREE_SERVER_TOOLS}
    if searches or _count(tools, "web_fetch_requests"):  # Anthropic's code execution is free beside these
        paid_tools.discard("code_execution_requests")
    has_long_cache = _count(
        usage, "prompt_tokens_details", "cache_creation_token_details", "ephemeral_12h_input_tokens"
    )
    return Receipt(
        model=_word(reply, "model"),
        options=Options.read(usage, reply),
        usd=_reported_usd(usage),
        web_searches=searches,
        has_unlisted_fees=bool(paid_tools or has_long_cache)
        or any(item.get("type") in _UNLISTED_FEES for item in items),
        is_refusal_free=_is_refusal_free(reply),
        usage=usage,
    )


def _reported_usd(usage: Mapping[str, Any]) -> float | None:
    if ticks := _amount(usage.get("cost_in_usd_ticks")):
        return ticks / _TICKS_PER_USD
    # OpenRouter's, Perplexity's and DeepInfra's.
    told = (usage.get("cost"), _at(usage, "cost", "total_cost"), usage.get("estimated_cost"))
    usd = next((amount for each in told if (amount := _amount(each)) is not None), None)
    if usd is None:
        return None
    # With a key of the user's own, OpenRouter's `cost` is only its fee, and the provider bills the rest.
    is_byok, upstream = usage.get("is_byok"), _amount(_at(usage, "cost_details", "upstream_inference_cost"))
    if is_byok or (is_byok is None and upstream and upstream > usd):
        return usd + upstream if upstream else None
    return usd if usd or is_byok is False else None  # other gateways write 0 for a price that they do not know


def _is_refusal_free(reply: Mapping[str, Any]) -> bool:
    declines = [block.get("trigger") for block in _objects(reply.get("content")) if block.get("type") == "fallback"]
    if reply.get("stop_reason") == "refusal":
        declines.append(reply.get("stop_details"))
    return bool(declines) and all(
        isinstance(each, dict) and each.get("category") in _FREE_REFUSALS for each in declines
    )


def _hour_long_writes(usage: object) -> int:
    """As Anthropic names them, and as litellm does."""
    holders = _at(usage, "cache_creation"), _at(usage, "prompt_tokens_details", "cache_creation_token_details")
    return max(_count(holder, "ephemeral_1h_input_tokens") for holder in holders)


def _at(value: object, *path: str) -> object:
    for key in path:
        value = value.get(key) if isinstance(value, dict) else None
    return value


def _count(value: object, *path: str) -> int:
    found = _at(value, *path)
    return found if type(found) is int and 0 < found < 2**31 else 0


def _word(value: object, key: str) -> str | None:
    found = _at(value, key)
    return found[:200] if isinstance(found, str) and found else None


def _amount(value: object) -> float | None:
    return (
        float(value) if isinstance(value, int | float) and not isinstance(value, bool) and 0 <= value < 1e15 else None
    )


def _objects(value: object) -> list[dict[str, Any]]:
    return [each for each in value if isinstance(each, dict)] if isinstance(value, list) else []
