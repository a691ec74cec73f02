"""Routes as YAML: by themselves, or added to a copy of the config."""

import io
import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from ruamel.yaml import YAML

from passgate.analysis.tuning.samples import TuneError
from passgate.config.document import Document


def as_yaml(data: Mapping[str, Any]) -> str:
    yaml, text = YAML(typ="safe", pure=True), io.StringIO()
    yaml.representer.sort_base_mapping_type_on_output = False
    yaml.representer.ignore_aliases = lambda _: True
    yaml.width = 120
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
    data = document.data | {"routes": {**(document.data.get("routes") or {}), **routes}}
    models = [str(name) for name in data.get("models") or ()]
    for step in (step for route in routes.values() for step in route["steps"]):
        if step["model"] not in models:
            raise TuneError(f'{document.path} has no model "{step["model"]}", so a route to it would not load')
    with open(output, "x", encoding="utf-8", opener=lambda path, flags: os.open(path, flags, 0o600)) as file:
        file.write(as_yaml(data))
