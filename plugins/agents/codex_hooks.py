"""Gives Codex passgate's hooks on its command line, for one run."""

import hashlib
import json
import re
import tomllib
from collections.abc import Mapping
from typing import Any

from passgate.plugins.agents import command_hooks
from passgate.plugins.agents.command_line import append_flags, repeat_flag, take_flags
from passgate.plugins.agents.json_settings import deep_merge
from passgate.verify.turns.launcher import Launch, LaunchError
from passgate.verify.turns.stop_hook import HookContext, StopHook

_COMMAND_LINE_SOURCE = "/<session-flags>/config.toml"
_SETS_HOOKS = re.compile(r"\s*hooks\s*[.=]")


def _prepare(context: HookContext, arguments: list[str]) -> Launch:
    """Codex adds these to the hooks of its files. It runs only trusted ones, so these, and no others, are marked so."""
    arguments, overrides = take_flags(arguments, ["-c", "--config"])
    hooks: dict[str, Any] = {}
    try:
        for override in filter(_SETS_HOOKS.match, overrides):  # a later override would replace the user's
            hooks = deep_merge(hooks, tomllib.loads(override))
        hooks = dict(hooks.get("hooks", {}))
        for event, group in command_hooks.matcher_groups(context.command).items():
            label, theirs = re.sub(r"\B(?=[A-Z])", "_", event).lower(), hooks.get(event, [])
            trust = {f"{_COMMAND_LINE_SOURCE}:{label}:{len(theirs)}:0": {"trusted_hash": trust_hash(label, group)}}
            hooks |= {event: [*theirs, group], "state": {**hooks.get("state", {}), **trust}}
        overrides.append(f"hooks={_toml(hooks)}")
    except (ValueError, TypeError) as error:
        raise LaunchError(f"-c hooks should be a TOML table, so that passgate can add to it: {error}") from None
    return append_flags(arguments, repeat_flag("-c", overrides)), {}


def trust_hash(label: str, group: Mapping[str, Any]) -> str:
    """What Codex itself stores when the user approves a hook."""
    identity = {**group, "event_name": label, "hooks": [{**hook, "async": False} for hook in group["hooks"]]}
    canonical = json.dumps(identity, sort_keys=True, separators=(",", ":"), ensure_ascii=False)
    return f"sha256:{hashlib.sha256(canonical.encode()).hexdigest()}"


def _toml(value: object) -> str:
    if isinstance(value, dict):
        return "{" + ", ".join(f"{_toml(key)} = {_toml(item)}" for key, item in value.items()) + "}"
    if isinstance(value, list):
        return f"[{', '.join(map(_toml, value))}]"
    return json.dumps(value, ensure_ascii=False)


STOP_HOOK = StopHook(
    prepare=_prepare,
    read=command_hooks.read_event,
    write=command_hooks.write_answer,
    refused_flags=["--remote", "--cloud"],
)
