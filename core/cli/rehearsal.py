"""What `init` and `doctor` need to try a workspace's tests with no proxy."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from passgate.config import Config
from passgate.config.schema import RouteSettings
from passgate.workspace.testing import Suite, Workspaces

FAILURES_BLOCK = "Every task will have to mend these, unless the workspace sets allow_preexisting."


@asynccontextmanager
async def workspaces(config: Config) -> AsyncIterator[Workspaces]:
    sandbox = config.registry.sandboxes[config.sandbox.kind](config.sandbox)
    opened = Workspaces(sandbox, config.sandbox)
    try:
        yield opened
    finally:
        await opened.close()
        await sandbox.close()


def suite_of(route: RouteSettings) -> Suite | None:
    extras = route.sandbox
    return route.workspace and Suite(settings=route.workspace, image=extras.image, apt=extras.apt, pip=extras.pip)
