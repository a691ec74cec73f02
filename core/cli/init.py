from importlib.resources import files
from pathlib import Path
from typing import Annotated

import typer

from passgate.config import ConfigError
from passgate.config.loading import DEFAULT_FILE


def init(
    config: Annotated[Path, typer.Option("--config", "-c", metavar="FILE", help="Where to write it.")] = DEFAULT_FILE,
) -> None:
    """Write a commented config to start from."""
    try:
        with config.open("xb") as file:
            file.write(files("passgate.cli").joinpath("starter.yaml").read_bytes())
    except FileExistsError:
        raise ConfigError(f"{config} exists, and was left as it is. Name another file with --config.") from None
    except OSError as error:
        raise ConfigError(f"{config}: {error.strerror}") from None
    flag = "" if config == DEFAULT_FILE else f" --config {config}"
    print(f"Wrote {config}. Set base_url and model in it, then run `passgate doctor{flag}` and `passgate serve{flag}`.")
