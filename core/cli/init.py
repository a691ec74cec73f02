import asyncio
import json
import logging
import os
import re
from functools import partial
from importlib.resources import files
from pathlib import Path
from typing import Annotated

import typer

from passgate.checks import Unverifiable
from passgate.cli import rehearsal, text
from passgate.config import ConfigError, editors, litellm, load
from passgate.config.loading import DEFAULT_FILE
from passgate.engine.done.opening import suite_of
from passgate.registry import Registry
from passgate.workspace import projects
from passgate.workspace.scanning import Scanner
from passgate.workspace.settings import WorkspaceSettings

log = logging.getLogger("passgate")

_SIGNS = (".git", projects.OWN_FILE, "pyproject.toml", "setup.py", "requirements.txt", "package.json", "pom.xml")
_OWN_FILE = """\
# How passgate tests this repository. Commit this file. An agent's changes to it count from its next task.
test: {command}
# dependencies: [requirements/ci.txt]  # the files that list them, if they are not found by themselves
"""


def init(
    config: Annotated[Path, typer.Option("--config", "-c", metavar="FILE", help="Where to write it.")] = DEFAULT_FILE,
    from_litellm: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Convert this config of a LiteLLM proxy instead.")
    ] = None,
) -> None:
    """Write a commented config to start from. In a repository, also find its tests and build their image."""
    flag = "" if config == DEFAULT_FILE else f" --config {config}"
    then = f"run `passgate doctor{flag}` and `passgate serve{flag}`."
    if from_litellm:
        _convert(from_litellm, config, then)
        return
    root = Path.cwd()
    command = _test_command(root)
    starter = files("passgate.cli").joinpath("starter.yaml").read_text("utf-8")
    written = [config] if _write_config(config, _with_workspace(starter, root, config) if command else starter) else []
    if command and _write(own := Path(projects.OWN_FILE), _OWN_FILE.format(command=json.dumps(command))):
        written.append(own)
    if not written:
        raise _exists(config)

    if config in written:
        print(f"Wrote {config}. Set base_url and model in it, then {then}")
    else:
        print(f"{config} was left as it is. Give one of its routes a `workspace`, then {then}")
    if command:
        print(text.plain(f"{projects.OWN_FILE} has the test command, `{command}`. Trying it."), flush=True)
        print(text.plain(asyncio.run(_rehearse(config, root))))


def _convert(source: Path, config: Path, then: str) -> None:
    made = litellm.convert(source)
    if not _write_config(config, made.text, mode=0o600 if made.holds_keys else 0o666):
        raise _exists(config)
    lines = [f"Wrote {config}, with the models {', '.join(made.models)}."]
    if made.routes:
        lines.append(f"Fallbacks became ladders, which also climb when code fails its tests: {', '.join(made.routes)}.")
    if made.notes:
        lines += ["What differs from LiteLLM:", *(f"  {note}" for note in made.notes)]
    if made.holds_keys:
        lines.append("Keys are written in it, so only you may read it. Before you commit it, make each a ${VARIABLE}.")
    lines.append(f"Set {', '.join(made.variables)}, then {then}" if made.variables else f"Now {then}")
    print(text.plain("\n".join(lines)))


def _exists(config: Path) -> ConfigError:
    return ConfigError(f"{config} exists, and was left as it is. Name another file with --config.")


def _write_config(path: Path, content: str, mode: int = 0o666) -> bool:
    """The schema goes beside it, so that an editor fetches nothing."""
    if is_written := _write(path, f"# yaml-language-server: $schema=./{editors.FILE_NAME}\n{content}", mode):
        _write(path.with_name(editors.FILE_NAME), editors.text(Registry()))
    return is_written


def _test_command(root: Path) -> str | None:
    if not any((root / name).exists() for name in _SIGNS):
        return None
    try:
        snapshot = Scanner(root, ()).snapshot()
        if command := projects.own_file(snapshot).test or projects.detect(snapshot):
            return command
        log.info("No tests were found here. To gate an agent on them, put their command in %s.", projects.OWN_FILE)
    except Unverifiable as error:
        log.warning("This folder cannot be a workspace: %s", error)
    return None


def _with_workspace(starter: str, root: Path, config: Path) -> str:
    """The starter's `repo` route, no longer a comment."""
    place = json.dumps(os.path.relpath(root, config.parent.resolve()))
    starter = re.sub(r"  # repo:.*\n(?:  #   .*\n)+", lambda found: re.sub(r"(?m)^  # ", "  ", found[0]), starter)
    return starter.replace("{root: .}", f"{{root: {place}}}")


def _write(path: Path, content: str, mode: int = 0o666) -> bool:
    try:
        with open(path, "x", encoding="utf-8", opener=partial(os.open, mode=mode)) as file:
            file.write(content)
    except FileExistsError:
        return False
    except OSError as error:
        raise ConfigError(f"{path}: {error.strerror}") from None
    return True


async def _rehearse(file: Path, root: Path) -> str:
    config = load(file)
    suites = map(suite_of, config.workspace_routes)
    ours = (suite for suite in suites if root in map(Path.resolve, suite.settings.roots))
    suite = next(ours, projects.Suite(settings=WorkspaceSettings(root=root)))
    async with rehearsal.workspaces(config) as workspaces:
        try:
            account, run = await workspaces.rehearse(await workspaces.snapshot(root), suite, log.info)
        except Unverifiable as error:
            return f"Until this is mended, verdicts will be unverified: {error}"
    return f"{account}. {rehearsal.FAILURES_BLOCK if run.failures else ''}".strip()
