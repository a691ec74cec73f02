"""A call to an agent's own shell tool, filled in from the schema that it declared."""

import json
import re
from collections.abc import Mapping
from typing import Any

from passgate.policy import Message
from passgate.verify.turns.tool_calls import COMMAND_KEYS, kind_of
from passgate.verify.turns.turn import Turn, as_dict

TIMEOUT_SECONDS = 600
_DESCRIPTION = "Run the project's tests"
_TIMEOUT_FIELD = re.compile(r"timeout|yield_time", re.IGNORECASE)
_MILLISECONDS = re.compile(r"(?:\b|_)ms\b|[a-z]Ms\b|[Mm]illis")
_STATED_MAX = re.compile(r"(?:max(?:imum)?:? |up to |range is \d{1,9}-)(\d{1,9})(?![\d,]| min)", re.IGNORECASE)
_UNKNOWN = object()


def tool_call_message(name: str, arguments: Mapping[str, Any], call_id: str) -> Message:
    call = {"id": call_id, "type": "function", "function": {"name": name, "arguments": json.dumps(arguments)}}
    return {"role": "assistant", "content": None, "tool_calls": [call]}


def build_call(turn: Turn, command: str, call_id: str) -> Message | None:
    for name, tool in turn.tools.items():
        if kind_of(name) == "shell" and (arguments := _fill_arguments(as_dict(tool.get("parameters")), command)):
            return tool_call_message(name, arguments, call_id)
    return None


def _fill_arguments(schema: Mapping[str, Any], command: str) -> Mapping[str, Any] | None:
    fields = {name: as_dict(field) for name, field in as_dict(schema.get("properties")).items()}
    key = next((key for key in COMMAND_KEYS if key in fields), None)
    if key is None:
        return None
    as_array = [command] if key == "commands" else ["bash", "-lc", command]
    arguments: dict[str, Any] = {key: as_array if "array" in _types(fields[key]) else command}
    for name, field in fields.items():
        if _TIMEOUT_FIELD.search(name) and (timeout := _timeout(name, field)):
            arguments[name] = timeout
    required = schema.get("required")
    for name in map(str, required if isinstance(required, list) else ()):
        if name not in arguments:
            arguments[name] = _required_value(name, fields.get(name, {}))
    return None if _UNKNOWN in arguments.values() else arguments


def _types(field: Mapping[str, Any]) -> list[Any]:
    options = field.get("anyOf")
    named = [as_dict(option).get("type") for option in options] if isinstance(options, list) else field.get("type")
    return named if isinstance(named, list) else [named]


def _timeout(name: str, field: Mapping[str, Any]) -> int | None:
    """As long as the tool allows, up to TIMEOUT_SECONDS. With no unit stated, its default is safer than a guess."""
    description = f"{name} {field.get('description')}"
    if not any(kind in _types(field) for kind in ("number", "integer")):
        return None
    if _MILLISECONDS.search(description):
        timeout = TIMEOUT_SECONDS * 1000
    elif "sec" in description.lower():
        timeout = TIMEOUT_SECONDS
    else:
        return None
    limits = [field.get("maximum"), *map(int, _STATED_MAX.findall(description))]
    return int(min([timeout, *(limit for limit in limits if isinstance(limit, int | float) and limit >= 1)]))


def _required_value(name: str, field: Mapping[str, Any]) -> object:
    types = _types(field)
    if "default" in field:
        return field["default"]
    if "null" in types:
        return None
    if isinstance(choices := field.get("enum"), list):
        return next((choice for choice in choices if choice in ("UNKNOWN", "use_default", "LOW", "false")), _UNKNOWN)
    if "boolean" in types:
        return name.lower().startswith(("wait", "block"))
    if name in ("cwd", "cd", "workdir", "directory"):
        return "."
    return _DESCRIPTION if name in ("description", "explanation", "summary", "reason", "thought") else _UNKNOWN
