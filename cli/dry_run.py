"""What `init`, `check` and `doctor` need to run a workspace's tests with no proxy."""

import sys
from collections.abc import AsyncIterator, Iterator
from contextlib import asynccontextmanager, contextmanager
from datetime import datetime
from pathlib import Path

from passgate.cli import row_format
from passgate.config import Config
from passgate.jobs import Progress
from passgate.ledger.database import own_files, state_folder
from passgate.verify.workspace.workspaces import Workspaces

OLD_FAILURES = "A task has to fix those that it names or whose code it changes. The others are set aside."
MAX_LOGS = 20


@asynccontextmanager
async def workspaces(config: Config) -> AsyncIterator[Workspaces]:
    sandbox = config.registry.sandboxes[config.sandbox.kind](config.sandbox)
    hidden = (*own_files(config.database), *config.secret_files)
    opened = Workspaces(sandbox, config.sandbox, config.registry.toolchains, hidden)
    try:
        yield opened
    finally:
        await opened.close()
        await sandbox.close()


@contextmanager
def build_log() -> Iterator[tuple[Path, Progress]]:
    """Each stage of a build gets a line on stderr. All that its installers print goes to a file, made when needed."""
    folder = state_folder() / "logs"
    path = folder / f"build-{datetime.now():%Y%m%d-%H%M%S-%f}.log"

    def note(line: str) -> None:
        folder.mkdir(parents=True, exist_ok=True)
        path.touch(mode=0o600)
        with path.open("a", encoding="utf-8") as file:
            print(row_format.sanitize(line), file=file)
        if not line.startswith(" "):
            print(row_format.sanitize(line), file=sys.stderr, flush=True)

    yield path, note
    for old in sorted(folder.glob("build-*.log"))[:-MAX_LOGS]:
        old.unlink(missing_ok=True)
