"""From a snapshot, how to test it: the command, and the box that it needs."""

import re
from dataclasses import dataclass
from functools import cache
from importlib.resources import files

from pydantic import Field, ValidationError
from ruamel.yaml import YAML
from ruamel.yaml.error import YAMLError

from passgate.checks import Unverifiable
from passgate.jobs import Dependencies, Environment
from passgate.tasks import Settings
from passgate.workspace.settings import WorkspaceSettings
from passgate.workspace.snapshots import Snapshot
from passgate.workspace.toolchains import Needs, maven, node, python

OWN_FILE = ".passgate.yaml"
MAX_OWN_FILE = 16 * 1024
TOOLCHAINS = (maven, python, node)

_BOX = "passgate.workspace.box"


@dataclass(frozen=True, kw_only=True)
class Suite:
    """A route's `workspace` section, and the extras of its `sandbox` section."""

    settings: WorkspaceSettings
    image: str | None = None
    apt: tuple[str, ...] = ()
    pip: tuple[str, ...] = ()
    owner: str = ""


class OwnFile(Settings):
    test: str | None = Field(default=None, min_length=1)
    dependencies: tuple[str, ...] | None = None
    """The files that list them, in place of those that would be found."""


@dataclass(frozen=True, kw_only=True)
class Project:
    command: str
    environment: Environment
    distribution: tuple[str, ...]
    """The name and version under which a Python project would be installed."""
    owner: str


def own_file(snapshot: Snapshot) -> OwnFile:
    text = snapshot.text(OWN_FILE)
    if len(text) > MAX_OWN_FILE:
        raise Unverifiable(f"{OWN_FILE} is over {MAX_OWN_FILE // 1024} KiB")
    try:
        return OwnFile.model_validate(YAML(typ="safe", pure=True).load(text) or {})
    except ValidationError as error:
        problem = error.errors()[0]
        raise Unverifiable(f"{OWN_FILE}: {'.'.join(map(str, problem['loc'])) or 'its top'}: {problem['msg']}") from None
    except (YAMLError, RecursionError, ValueError) as error:
        raise Unverifiable(f"{OWN_FILE} is not YAML: {' '.join(str(error).split())[:200]}") from None


def detect(snapshot: Snapshot) -> str | None:
    return next(filter(None, (toolchain.command(snapshot) for toolchain in TOOLCHAINS)), None)


def describe(snapshot: Snapshot, suite: Suite) -> Project:
    """This blocks. Raises Unverifiable."""
    command = suite.settings.test or own_file(snapshot).test or detect(snapshot)
    if not command:
        raise Unverifiable(f"no test command was found: give the route's workspace a `test`, or put one in {OWN_FILE}")
    needs = needs_of(snapshot, command)
    # A route's own image brings the language's tools.
    tools = [] if suite.image and not any(need.scripts for need in needs) else needs
    environment = Environment(
        name="workspace",
        apt=(*(name for need in tools if not suite.image for name in need.apt), *suite.apt),
        pip=(*(name for need in tools for name in need.pip), *suite.pip),
        image=suite.image,
        modules=_runner(),
        entry=f"{_BOX}.runner",
        workspace=Dependencies(
            files=tuple(file for need in needs for file in need.files.items()),
            scripts=tuple(script for need in needs for script in need.scripts),
            at_hand=tuple(folder for need in needs for folder in need.at_hand),
        ),
    )
    return Project(command=command, environment=environment, distribution=python.name(snapshot), owner=suite.owner)


def needs_of(snapshot: Snapshot, command: str) -> list[Needs]:
    """Of the toolchains that the command names. If it names none, as `make test` does, of all that have tests."""
    chosen = own_file(snapshot).dependencies
    if absent := [path for path in chosen or () if snapshot.read(path) is None]:
        raise Unverifiable(f"{OWN_FILE}: dependencies: the workspace has no {absent[0]}")
    words = set(re.findall(r"[\w-]+", command))
    used = [toolchain for toolchain in TOOLCHAINS if words & toolchain.PROGRAMS]
    used = used or [toolchain for toolchain in TOOLCHAINS if toolchain.command(snapshot)]
    return [toolchain.needs(snapshot, command, chosen) for toolchain in used]


@cache
def _runner() -> tuple[tuple[str, str], ...]:
    names = ("bytecode", "reports", "runner", "tools", "witness")
    return tuple((f"{_BOX}.{name}", (files(_BOX) / f"{name}.py").read_text("utf-8")) for name in names)
