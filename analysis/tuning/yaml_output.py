"""Routes as YAML: by themselves, or added to a copy of the config."""

import io
import os
import sys
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from ruamel.yaml import YAML
from ruamel.yaml.comments import CommentedMap

from passgate.analysis.tuning.samples import TuneError
from passgate.config.document import Document


def routes_yaml(routes: Mapping[str, Any], is_compact: bool = False) -> str:
    """Each step is one line or, if brief, each route."""
    return _as_yaml(
        {"routes": {name: _inline(keys) if is_compact else _stepwise(keys) for name, keys in routes.items()}}
    )


def _stepwise(route: Mapping[str, Any]) -> dict[str, Any]:
    return {**route, "steps": [_inline(step) for step in route["steps"]]}


def _inline(keys: Mapping[str, Any]) -> CommentedMap:
    line = CommentedMap(keys)
    line.fa.set_flow_style()
    return line


def _as_yaml(data: Mapping[str, Any]) -> str:
    yaml, text = YAML(), io.StringIO()
    yaml.representer.ignore_aliases = lambda _: True
    yaml.indent(mapping=2, sequence=4, offset=2)
    yaml.width = sys.maxsize
    yaml.dump(dict(data), text)
    return text.getvalue()


def check_output(document: Document | None, output: Path) -> None:
    if os.path.lexists(output):
        raise TuneError(f"{output} exists, and is left as it is: name a new file")
    if document is None:
        raise TuneError("the output is a copy of the config with the new routes, so it needs a config")
    if output.parent.resolve() != document.path.parent.resolve():
        raise TuneError(f"put the output beside {document.path}, as the paths in a config start at its folder")


def write_config(document: Document, routes: Mapping[str, Any], output: Path) -> None:
    """${VARIABLES} stay as they are written. The copy is for its owner alone, as the config may hold a key."""
    added = {name: _stepwise(keys) for name, keys in routes.items()}
    data = document.data | {"routes": {**(document.data.get("routes") or {}), **added}}
    models = [str(name) for name in data.get("models") or ()]
    for step in (step for route in routes.values() for step in route["steps"]):
        if step["model"] not in models:
            raise TuneError(f'{document.path} has no model "{step["model"]}", so a route to it would not load')
    text = _as_yaml(data)
    with open(output, "x", encoding="utf-8", opener=lambda path, flags: os.open(path, flags, 0o600)) as file:
        file.write(text)
