"""Entries of one name become a model's deployments, and fallbacks become ladders."""

import io
import json
import re
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from ruamel.yaml import YAML

from passgate import redaction
from passgate.config.document import MAX_BYTES, ConfigError, named
from passgate.config.litellm import entries
from passgate.config.litellm.entries import Entry
from passgate.config.litellm.includes import listed, mapping, read
from passgate.providers import MAX_DEPLOYMENTS, SETTLED_BEFORE_PLACING

MAX_STEPS = 10
_SECTIONS = ("router_settings", "litellm_settings", "general_settings", "environment_variables")

Sections = Mapping[str, dict[str, Any]]


@dataclass(frozen=True, kw_only=True)
class Conversion:
    text: str
    models: Sequence[str]
    routes: Sequence[str]
    notes: Sequence[str]
    """All that was left out or now works otherwise. They name keys, and quote no value."""
    variables: Sequence[str]
    holds_keys: bool


def convert(path: Path) -> Conversion:
    data = read(path)
    redaction.note(key for key in redaction.in_settings(data) if not key.startswith("${"))
    notes: list[str] = []
    try:
        sections = {name: mapping(data.pop(name, None), name) for name in _SECTIONS}
        groups = _groups(data, sections, notes)
        models = {name: _model(name, group, notes) for name, group in groups.items()}
        routes = _ladders([name for name, group in groups.items() if group[0].is_chat], sections, notes)
        _add_aliases(sections["router_settings"].pop("model_group_alias", None), models, routes, notes)
    except ValueError as error:
        raise ConfigError(f"{path}: {error}") from None
    for name, rest in {**sections, "the file": data}.items():
        if rest:
            notes.append(f"{name}: not carried over: {', '.join(map(named, rest))}")
    text = _dump({"models": models, **({"routes": routes} if routes else {})})
    if len(text.encode()) > MAX_BYTES:
        raise ConfigError(f"{path}: it would make a config of more than {MAX_BYTES:,} bytes")
    return Conversion(
        text=text,
        models=list(models),
        routes=list(routes),
        notes=list(dict.fromkeys(notes)),
        variables=sorted(set(re.findall(r"\$\{(\w+)\}", text))),
        holds_keys=any(key and not key.startswith("${") for key in redaction.in_settings(models)),
    )


def _groups(data: dict[str, Any], sections: Sections, notes: list[str]) -> dict[str, list[Entry]]:
    router, library = sections["router_settings"], sections["litellm_settings"]
    defaults = {
        "timeout": router.pop("timeout", library.pop("request_timeout", None)),
        "max_parallel_requests": router.pop("default_max_parallel_requests", None),
        "drop_params": library.pop("drop_params", None),
        **mapping(router.pop("default_litellm_params", None), "default_litellm_params"),
    }
    credentials = {}
    for item in listed(data.pop("credential_list", None), "credential_list"):
        item = mapping(item, "credential_list")
        credentials[str(item.get("credential_name"))] = mapping(item.get("credential_values"), "credential_values")
    groups = defaultdict(list)
    for index, item in enumerate(listed(data.pop("model_list", None), "model_list")):
        entry = entries.convert(item, f"model_list[{index}]", credentials, mapping(defaults, "router_settings"))
        notes += [f"{entry.name}: {note}" for note in entry.notes]
        if entry.keys:
            groups[entry.name].append(entry)
    if not groups:
        raise ValueError("\n  ".join(["it has no model_list with a model that passgate can serve", *notes]))
    return groups


def _model(name: str, group: Sequence[Entry], notes: list[str]) -> dict[str, Any]:
    if len(group) == 1:
        return group[0].keys
    if len(group) > MAX_DEPLOYMENTS:
        raise ValueError(f"{name} has more than {MAX_DEPLOYMENTS} entries")
    params = [entry.keys.pop("params", {}) for entry in group]
    model, shared = _take_shared([entry.keys for entry in group]), _take_shared(params)
    for entry, own, weight in zip(group, params, _weights(name, group, notes), strict=True):
        for key in sorted(own.keys() & SETTLED_BEFORE_PLACING):
            notes.append(f"{name}: not carried over: {key}, which cannot differ between deployments")
            del own[key]
        entry.keys |= ({"params": own} if own else {}) | ({"weight": weight} if weight != 1 else {})
    return model | ({"params": shared} if shared else {}) | {"deployments": [entry.keys for entry in group]}


def _take_shared(each: Sequence[dict[str, Any]]) -> dict[str, Any]:
    shared = {key: value for key, value in each[0].items() if all(keys.get(key) == value for keys in each)}
    for keys in each:
        for key in shared:
            keys.pop(key, None)
    return shared


def _weights(name: str, group: Sequence[Entry], notes: list[str]) -> list[Any]:
    key = next((key for key in ("weight", "rpm", "tpm") if any(key in entry.shares for entry in group)), "")
    weights = [entry.shares.get(key) for entry in group]
    if all(isinstance(weight, int | float) and 1e-6 <= weight <= 1e9 for weight in weights):
        return weights
    if key:
        notes.append(f"{name}: its deployments get equal shares, since not each has a positive number for {key}")
    return [1] * len(group)


def _ladders(names: Sequence[str], sections: Sections, notes: list[str]) -> dict[str, Any]:
    def take(key: str) -> list[Any]:
        return listed(sections["router_settings"].pop(key, sections["litellm_settings"].pop(key, None)), key)

    general = _fallbacks([*take("fallbacks"), {"*": take("default_fallbacks")}], names, notes)
    for_overflow = _fallbacks(take("context_window_fallbacks"), names, notes)
    routes = {}
    for name in names:
        steps = [name]
        _add_fallback_steps(name, general, steps)
        if larger := [step for step in for_overflow.get(name, for_overflow.get("*", ())) if step not in steps]:
            notes.append(f"{name}: its context_window_fallbacks are the ladder's last steps, after any kind of failure")
        if len(steps := steps + larger) >= MAX_STEPS:
            notes.append(f"{name}: its ladder ends after {MAX_STEPS} steps")
        if len(steps) > 1:
            routes[name] = {"policy": "ladder", "steps": [{"model": step} for step in steps[:MAX_STEPS]]}
    return routes


def _fallbacks(items: Sequence[Any], names: Sequence[str], notes: list[str]) -> dict[str, list[str]]:
    found: dict[str, list[str]] = {}
    known = set(names)
    for name, targets in _pairs(items):
        if strangers := [each for each in (name, *targets) if each not in known and each != "*"]:
            notes.append(f"fallbacks of {name}: not carried over: {', '.join(strangers)}, not a chat model here")
        if targets:
            found.setdefault(name, [target for target in targets if target in known])
    return found


def _pairs(items: Sequence[Any]) -> Iterator[tuple[str, list[str]]]:
    if bare := [item for item in items if isinstance(item, str)]:
        yield "*", bare
    for item in (item for item in items if not isinstance(item, str)):
        for name, targets in mapping(item, "fallbacks").items():
            targets = listed(targets, f"fallbacks of {name}")
            yield name, [str(each.get("model") if isinstance(each, dict) else each) for each in targets]


def _add_fallback_steps(name: str, fallbacks: Mapping[str, Sequence[str]], steps: list[str]) -> None:
    """A fallback's own fallbacks come before the next one, as in LiteLLM."""
    for target in fallbacks.get(name, fallbacks.get("*", ())):
        if len(steps) >= MAX_STEPS:
            return
        if target not in steps:
            steps.append(target)
            _add_fallback_steps(target, fallbacks, steps)


def _add_aliases(aliases: object, models: dict[str, Any], routes: dict[str, Any], notes: list[str]) -> None:
    for alias, target in mapping(aliases, "model_group_alias").items():
        target = str(target.get("model") if isinstance(target, dict) else target)
        if target not in models or alias in models:
            notes.append(f"model_group_alias: not carried over: {alias}")
            continue
        models[alias] = models[target]
        if target in routes:
            routes[alias] = routes[target]


def _dump(config: Mapping[str, Any]) -> str:
    yaml, out = YAML(), io.StringIO()
    yaml.indent(mapping=2, sequence=4, offset=2)
    yaml.width = MAX_BYTES
    yaml.dump(json.loads(json.dumps(config)), out)  # a copy, or what is shared would be written with anchors
    return out.getvalue()
