"""The keys of the config that no plugin defines."""

from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import AfterValidator, Field, NonNegativeFloat, PositiveFloat

from passgate.config.privacy import PrivacySettings
from passgate.policy import Limits, Settings
from passgate.verify.workspace.settings import Suite, WorkspaceSettings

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
    on_failure: Literal["serve", "error"] = "serve"
    sandbox: RouteSandbox = RouteSandbox()
    workspace: WorkspaceSettings | None = None
    mode: Literal["enforce", "observe"] = "enforce"
    external: bool = True

    def suite(self, owner: str = "") -> Suite:
        assert self.workspace
        own = self.sandbox
        return Suite(settings=self.workspace, image=own.image, apt=own.apt, pip=own.pip, owner=owner)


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
