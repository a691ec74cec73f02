"""Remembers, outside the database, that a config was used with keys, so that a new database does not open it."""

import logging
import os
from pathlib import Path

from passgate.digests import json_digest
from passgate.ledger.database import state_folder

log = logging.getLogger("passgate")


class KeyedMarker:
    def __init__(self, config_file: Path) -> None:
        # Not resolved: a ConfigMap's link has a new target at each change.
        self.path = state_folder() / "keyed" / json_digest(str(config_file.absolute()))[:32]

    def is_set(self) -> bool:
        return os.path.exists(self.path)  # noqa: PTH110 (pathlib raises if the home folder is closed)

    def set(self) -> None:
        try:
            self.path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
            self.path.touch()
        except OSError as error:
            log.warning("cannot remember that this proxy has keys, so a new database would open it: %s", error)
