"""LiteLLM's file and those that it includes, as one piece of plain data."""

import re
from collections import deque
from datetime import date
from pathlib import Path
from typing import Any

from ruamel.yaml.nodes import ScalarNode
from ruamel.yaml.resolver import VersionedResolver

from passgate.config.document import ConfigError, Document

MAX_FILES = 200
_VARIABLE = re.compile(r"os\.environ/(\w+)")


class _Resolver(VersionedResolver):
    """As LiteLLM's PyYAML reads it, a bare `no` is false. In YAML 1.1 itself, the key `n` would be too."""

    def resolve(self, kind: Any, value: Any, implicit: Any) -> Any:
        is_switch = kind is ScalarNode and implicit[0] and value.lower() in ("yes", "no", "on", "off")
        return super().resolve(kind, "true" if is_switch else value, implicit)


class _LitellmDocument(Document):
    resolver = _Resolver

    def filled(self, value: Any) -> Any:
        if isinstance(value, date):  # api_version: 2024-02-01
            return value.isoformat()
        if isinstance(value, str) and "${" in value:
            raise ValueError("LiteLLM takes ${NAME} as it stands, and passgate would fill it in: write os.environ/NAME")
        if isinstance(value, str) and value.startswith("os.environ/"):
            if not (variable := _VARIABLE.fullmatch(value.strip())):
                raise ValueError("a variable's name should have only letters, digits and _")
            return f"${{{variable[1]}}}"
        return value


def read(path: Path) -> dict[str, Any]:
    """As LiteLLM merges them: an included list is appended, and any other value takes the place of the earlier one."""
    merged: dict[str, Any] = {}
    waiting, seen = deque([path]), {path.resolve()}
    while waiting:
        document = _open(file := waiting.popleft())
        data = document.resolve(document.data)
        names = data.pop("include", None) or []
        if not (isinstance(names, list) and all(isinstance(name, str) and "\0" not in name for name in names)):
            raise document.error(["include"], "should be a list of files")
        for name in names:
            places = (file.parent / name, path.parent / name)
            included = next((place for place in places if place.exists()), places[0])
            if included.resolve() not in seen:
                seen.add(included.resolve())
                waiting.append(included)
        if len(seen) > MAX_FILES:
            raise document.error(["include"], f"more than {MAX_FILES} files")
        for key, value in data.items():
            is_appended = isinstance(value, list) and isinstance(merged.get(key), list)
            merged[key] = merged[key] + value if is_appended else value
    return merged


def _open(file: Path) -> Document:
    if not file.exists():
        raise ConfigError(f"{file}: no such file")
    return _LitellmDocument(file, expected="`model_list:`")


def mapping(value: object, where: str) -> dict[str, Any]:
    """A copy, from which each key is taken as it is carried over."""
    if not isinstance(value, dict | None):
        raise ValueError(f"{where}: should hold keys and values")
    return {key: item for key, item in (value or {}).items() if item is not None or ":" in key}


def listed(value: object, where: str) -> list[Any]:
    if not isinstance(value, list | None):
        raise ValueError(f"{where}: should be a list")
    return value or []
