"""What `init` and `doctor` need to try a workspace's tests with no proxy."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from passgate.config import Config
from passgate.workspace.testing import Workspaces

FAILURES_BLOCK = "Every task will have to mend these, unless the workspace sets allow_preexisting."


@asynccontextmanager
async def workspaces(config: Config) -> AsyncIterator[Workspaces]:
    sandbox = config.registry.sandboxes[config.sandbox.kind](config.sandbox)
    opened = Workspaces(sandbox, config.sandbox, config.secret_files)
    try:
        yield opened
    finally:
        await opened.close()
        await sandbox.close()
