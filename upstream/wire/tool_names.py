"""OpenAI and Gemini take a tool's name of 64 characters at most. Anthropic takes longer ones, and MCP's often are."""

import hashlib
from collections.abc import Mapping
from typing import Any

from passgate.frozen_json import rewriter
from passgate.upstream.wire.origin import Origin
from passgate.upstream.wire.values import Json, objects

MAX_LENGTH = 64


def shortened(name: str) -> str:
    """The same in every request, so that prompt caches hold. The end of a name says most."""
    if len(name) <= MAX_LENGTH:
        return name
    return f"{hashlib.sha256(name.encode(errors='replace')).hexdigest()[:8]}_{name[9 - MAX_LENGTH :]}"


def full_names(origin: Origin) -> dict[str, str]:
    """A Messages client's long names, by their short ones."""
    tools = objects(origin.params.get("tools")) if origin.api == "messages" else []
    return {shortened(name): name for name in map(_name, tools) if len(name) > MAX_LENGTH}


@rewriter
def with_short_names(holder: Mapping[str, Any]) -> Mapping[str, Any]:
    """Of a message or of a request's parameters, in Chat's form."""
    given = ((key, holder[key]) for key in ("tools", "tool_choice", "tool_calls") if holder.get(key))
    return {**holder, **{key: list(map(_short, it)) if isinstance(it, list) else _short(it) for key, it in given}}


def _short(holder: Any) -> Any:
    return holder if len(name := _name(holder)) <= MAX_LENGTH else _renamed(holder, shortened(name))


def with_full_names(message: Json, names: Mapping[str, str]) -> Json:
    if not (names and (calls := message.get("tool_calls"))):
        return message
    return message | {"tool_calls": [_renamed(call, names.get(_name(call), _name(call))) for call in calls]}


def _name(holder: object) -> str:
    function = holder.get("function") if isinstance(holder, dict) else None
    return name if isinstance(function, dict) and isinstance(name := function.get("name"), str) else ""


def _renamed(holder: Any, name: str) -> Any:
    return holder if name == _name(holder) else holder | {"function": holder["function"] | {"name": name}}
