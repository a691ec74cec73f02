"""What a request asks for that makes its call dearer."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

from passgate.frozen_json import memoized
from passgate.metering.receipts import Options
from passgate.providers import ModelSettings
from passgate.upstream.wire.origin import Origin
from passgate.upstream.wire.values import objects

MAX_FALLBACKS = 8
_HOLDS_PARTS = {"system", "tools", "messages", "content", "tool_calls"}


@dataclass(frozen=True)
class Requested:
    """Each fact is worked out once, and only if someone asks."""

    bodies: tuple[Mapping[str, Any], ...] = field(default=(), repr=False)
    """Whatever may reach the provider. An earlier one overrides a later."""

    @classmethod
    def of(cls, model: ModelSettings, params: Mapping[str, Any], origin: Origin) -> "Requested":
        """The client's own body has fields that Chat's form lacks, and is sent only to a model of its API."""
        is_native = any(origin.api in each.api or origin.is_presumed for each in model.deployed)
        client = origin.body if is_native else {"messages": origin.messages}
        return cls((params, *(each.own_params for each in model.deployed), client))

    @cached_property
    def options(self) -> Options:
        return Options.read(*self.bodies)

    @cached_property
    def _features(self) -> frozenset[str]:
        return frozenset().union(*map(_features_of, self.bodies))

    @property
    def caches_for_an_hour(self) -> bool:
        return "1h" in self._features

    @property
    def has_audio(self) -> bool:
        return "audio" in self._features

    @cached_property
    def modalities(self) -> tuple[str, ...]:
        """Those of the reply, other than text."""
        lists = [each for body in self.bodies if isinstance(each := body.get("modalities"), list)]
        return tuple(name for name in ("audio", "image") if any(name in each for each in lists))

    @cached_property
    def web_searches(self) -> int:
        """The most that it allows, where it says."""
        tools = (tool for body in self.bodies for tool in objects(body.get("tools")))
        most = (tool.get("max_uses") for tool in tools if str(tool.get("type")).startswith("web_search"))
        return max((min(uses, 10**6) for uses in most if type(uses) is int and uses > 0), default=0)

    @cached_property
    def may_compact(self) -> bool:
        holders = (body.get("context_management") for body in self.bodies)
        edits = (edit for each in holders for edit in objects(each.get("edits") if isinstance(each, dict) else each))
        return any(str(edit.get("type")).startswith("compact") for edit in edits)

    @cached_property
    def fallbacks(self) -> tuple[str | None, ...]:
        """The models that the provider may try next, within the one call. None is one of its own choosing."""
        told = next((body["fallbacks"] for body in self.bodies if body.get("fallbacks")), ())
        if isinstance(told, str):
            return (None,)
        return tuple(str(each.get("model"))[:200] for each in objects(told)[:MAX_FALLBACKS])


@memoized
def _features_of(holder: Mapping[str, Any]) -> frozenset[str]:
    """Of a body, and of its messages, tools and blocks at any depth."""
    mark = holder.get("cache_control")
    own = {"1h": isinstance(mark, dict) and mark.get("ttl") == "1h", "audio": holder.get("type") == "input_audio"}
    parts = (part for key in holder.keys() & _HOLDS_PARTS for part in objects(holder[key]))
    return frozenset(filter(own.get, own)).union(*map(_features_of, parts))
