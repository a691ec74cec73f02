"""The keys of the config that no plugin defines."""

from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import AfterValidator, Field, NonNegativeFloat, PositiveFloat

from passgate.config.alerts import AlertSettings
from passgate.config.privacy import PrivacySettings
from passgate.policy import Limits, Settings, TaskLimits, TaskOptions
from passgate.verify.workspace.settings import NO_WORKSPACE, Suite, WorkspaceSettings

DEFAULT_DATABASE = "sqlite:///passgate.db"


def _stays_inside(name: str) -> str:
    if not name or name.startswith("/") or ".." in name.split("/"):
        raise ValueError("should be a relative path, such as src/solution.go")
    return name


FileName = Annotated[str, AfterValidator(_stays_inside)]


class RouteSandbox(Settings):
    """What a route's jobs need beyond their language's own."""

    image: str | None = None
    apt: tuple[str, ...] = ()
    pip: tuple[str, ...] = ()
    test: str | None = None
    code_file: FileName = "solution.py"
    tests_file: FileName = "test_solution.py"


class RouteSettings(Settings):
    """Every route has these keys, and then its policy's own."""

    policy: str
    limits: Limits = Limits()
    task_limits: TaskLimits | None = None
    on_failure: Literal["serve", "error"] = "serve"
    sandbox: RouteSandbox = RouteSandbox()
    workspace: WorkspaceSettings | None = None
    mode: Literal["enforce", "observe"] = "enforce"
    external: bool = True

    @property
    def follows_tasks(self) -> bool:
        """Whether the requests of an agent are tied together into tasks."""
        return bool(self.workspace or self.task_limits) or any(each.follows_tasks for each in self._task_options)

    @property
    def may_restart(self) -> bool:
        """Whether it may write to its workspace."""
        is_asked = (self.workspace and self.workspace.restart) or any(each.restarts for each in self._task_options)
        return bool(is_asked) and self.mode == "enforce"

    @property
    def _task_options(self) -> list[TaskOptions]:
        values = (
            each for value in vars(self).values() for each in (value if isinstance(value, list | tuple) else [value])
        )
        return [value for value in values if isinstance(value, TaskOptions)]

    def suite(self, owner: str = "") -> Suite:
        own = self.sandbox
        settings, is_awaited = self.workspace or NO_WORKSPACE, self.mode == "enforce"
        return Suite(settings=settings, image=own.image, apt=own.apt, pip=own.pip, owner=owner, is_awaited=is_awaited)


class Split(Settings):
    """A route that assigns its traffic to other routes, at random."""

    split: dict[str, PositiveFloat] = Field(min_length=2)
    sticky: Literal["session", "task"] = "session"
    experiment: str | None = None


class MeterSettings(Settings):
    """Every meter has these keys, and then its kind's own."""

    kind: str
    idle_watts: NonNegativeFloat | None = None
    usd_per_hour: NonNegativeFloat | None = None


class AnalystKeys(Settings):
    """What the commands that read the ledger need."""

    database: str = DEFAULT_DATABASE
    grid_intensity: NonNegativeFloat | None = None


class File(AnalystKeys):
    models: dict[str, dict[str, Any]] = Field(min_length=1)
    routes: dict[str, dict[str, Any]] = Field(default_factory=dict)
    meters: dict[str, dict[str, Any]] = Field(default_factory=dict)
    sandbox: dict[str, Any] = Field(default_factory=dict)
    plugins: list[Path] = Field(default_factory=list)
    electricity: NonNegativeFloat | None = None
    privacy: PrivacySettings = PrivacySettings()
    alerts: AlertSettings = AlertSettings()
