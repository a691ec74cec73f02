"""Which repository, config, ledger and route a run is about."""

from dataclasses import replace
from functools import partial
from pathlib import Path

import typer
from pydantic import BaseModel

from passgate.cli import options
from passgate.config import Config, ConfigError, Route
from passgate.config.document import Document
from passgate.config.loader import DEFAULT_FILE
from passgate.config.schema import DEFAULT_DATABASE, RouteSettings
from passgate.config.validation import suggestion
from passgate.ledger.database import file_of, state_folder
from passgate.registry import Registry
from passgate.verify.workspace.settings import WorkspaceSettings

HOOK_ROUTE = "hook"
"""The route of `--hook` where the config has none."""


class RunOptions(BaseModel):
    """What the proxy's own process needs to arrive at the same config."""

    config: Path | None
    upstream: str | None
    test: str | None
    database: str | None
    session: str
    hooked_program: str | None = None
    """The agent's command, if it is gated through its hooks."""
    route: str | None = None


class _DefaultWorkspace(WorkspaceSettings):
    """The workspace that a run gives to a route which names none."""


def repository() -> Path:
    here = Path.cwd()
    return next((folder for folder in (here, *here.parents) if (folder / ".git").exists()), here)


def load(run_options: RunOptions, root: Path) -> Config:
    if run_options.test is not None and not run_options.test.strip():
        raise typer.BadParameter("should be a command, such as 'python3 -m pytest'", param_hint="--test")
    file = run_options.config
    if file is None and run_options.upstream is None:
        nearby = (folder / DEFAULT_FILE for folder in (Path.cwd(), *Path.cwd().parents) if folder.is_relative_to(root))
        file = next(filter(Path.exists, nearby), None)
    if run_options.hooked_program:
        loaded = _load_for_hooks(file, run_options, root)
    else:
        loaded = options.load_config(file, run_options.upstream, run_options.database)
    default = _DefaultWorkspace(root=root, test=run_options.test)
    loaded = replace(loaded, routes={name: _with_workspace(route, default) for name, route in loaded.routes.items()})
    if loaded.upstream:
        loaded = replace(loaded, workspace=default)
    ledger = file_of(loaded.database)
    is_database_named = run_options.database or (file and Document(file).data.get("database"))
    if ledger and not is_database_named and (file is None or (ledger.is_relative_to(root) and not ledger.exists())):
        loaded = replace(loaded, database=f"sqlite:///{state_folder() / ledger.name}")
    return loaded


def _load_for_hooks(file: Path | None, run_options: RunOptions, root: Path) -> Config:
    """No model is called, so no config is needed. The files are at hand, so the agent's shell is not."""
    if run_options.upstream is not None:
        raise typer.BadParameter("with --hook the agent calls its own model", param_hint="--upstream")
    if file:
        loaded = options.load_config(file, None, run_options.database)
    else:
        loaded = Config(registry=Registry(), database=run_options.database or DEFAULT_DATABASE)
    repair = partial(loaded.registry.policies["repair"], model=HOOK_ROUTE)
    default = Route(settings=RouteSettings(policy="repair"), start=repair, models=[], version=HOOK_ROUTE)
    routes = {name: _without_agent_shell(route, root) for name, route in loaded.routes.items()}
    return replace(loaded, routes=routes or {HOOK_ROUTE: default}, splits={}, models={})


def _without_agent_shell(route: Route, root: Path) -> Route:
    if not (workspace := route.settings.workspace):
        return route
    workspace = workspace.model_copy(update={"agent_shell": False, "root": workspace.root or root})
    return replace(route, settings=route.settings.model_copy(update={"workspace": workspace}))


def _with_workspace(route: Route, default: WorkspaceSettings) -> Route:
    workspace = route.settings.workspace or default
    if default.test:
        workspace = workspace.model_copy(update={"test": default.test})
    return replace(route, settings=route.settings.model_copy(update={"workspace": workspace}))


def choose_model(
    config: Config, root: Path, from_option: str | None, from_agent: str | None, *, required: bool
) -> str | None:
    """The name that the agent will ask for: from our `--model`, from the agent's own, or the only one that fits."""
    if from_option and from_agent and from_option != from_agent:
        raise ConfigError(f'--model says "{from_option}", but the agent\'s own arguments say "{from_agent}". Give one.')
    if name := from_option or from_agent:
        check_name(config, name)
        if not _covers_repository(config, name, root):
            raise ConfigError(f'The workspace of route "{name}" is another folder, so {root} would not be tested.')
        return name
    routes = [*config.splits, *config.routes]
    candidates = [name for name in routes if _covers_repository(config, name, root)] if routes else list(config.models)
    candidates = [name for name in candidates if _names_a_workspace(config, name)] or candidates
    if len(candidates) == 1:
        return candidates[0]
    if not required:
        return None
    if config.upstream:
        raise ConfigError("Give --model NAME: the model that the agent should ask that server for.")
    if not candidates:
        raise ConfigError(f"Every route's workspace is another folder, so {root} would not be tested.")
    raise ConfigError(f"Several {'routes' if routes else 'models'} fit. Choose with --model: {', '.join(candidates)}.")


def check_name(config: Config, name: str) -> None:
    if not config.upstream and name not in config.names:
        raise ConfigError(f'The config has no route or model "{name}"; {suggestion(name, config.names)}')


def _names_a_workspace(config: Config, name: str) -> bool:
    if name in config.splits:
        return all(_names_a_workspace(config, arm) for arm in config.splits[name].split)
    return name in config.routes and not isinstance(config.routes[name].settings.workspace, _DefaultWorkspace)


def _covers_repository(config: Config, name: str, root: Path) -> bool:
    if name in config.splits:
        return all(_covers_repository(config, arm, root) for arm in config.splits[name].split)
    route = config.route(name)
    workspace = route.settings.workspace if route else None
    if workspace is None or workspace.agent_shell:
        return True
    folders = [folder.expanduser().resolve() for folder in workspace.roots]
    return any(root.is_relative_to(folder) or folder.is_relative_to(root) for folder in folders)


def describe(config: Config, root: Path, name: str | None) -> str:
    if name is None:
        return f"in {root}; the agent may ask for: {', '.join(config.names) or 'any model of the upstream'}"
    if name not in config.splits and config.route(name) is None:
        return f'"{name}" is a model and not a route, so it is metered and nothing is tested'
    return f'"{name}" in {root}'
