"""`passgate schema`: prints the config's JSON Schema."""

from pathlib import Path
from typing import Annotated

import typer

from passgate.config import json_schema, loader
from passgate.registry import Registry


def schema(
    config: Annotated[
        Path | None, typer.Option("--config", "-c", metavar="FILE", help="Also describe this config's plugin files.")
    ] = None,
) -> None:
    """Print the config's JSON Schema, with the installed plugins' policies and meters."""
    print(json_schema.text(loader.load_plugins(config) if config else Registry()), end="")
