"""Opens the ledger and the config for a search, and writes what it found."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

from passgate.analysis.tuning import reading
from passgate.analysis.tuning.building import build
from passgate.analysis.tuning.choosing import Goal
from passgate.analysis.tuning.configured import replay_routes
from passgate.analysis.tuning.gaps import eval_command
from passgate.analysis.tuning.samples import Log, TuneError
from passgate.analysis.tuning.writing import as_yaml, check_output, write_config
from passgate.config import load, load_for_analysis
from passgate.config.document import Document
from passgate.config.loading import DEFAULT_FILE
from passgate.ledger.queries import open_ledger

_CARRIED_OVER = ("sandbox", "external", "on_failure")


@dataclass
class Source:
    experiment: str | None
    database: str | None
    config: Path | None
    live: bool
    route: str | None
    seed: int

    @cached_property
    def document(self) -> Document | None:
        """Only read, not loaded, so that an analyst needs none of the providers' secrets."""
        return Document(self.config or DEFAULT_FILE) if self.config or DEFAULT_FILE.exists() else None

    def section(self, name: str) -> dict[str, Any]:
        found = self.document.data.get(name) if self.document else None
        entries = found.items() if isinstance(found, dict) else ()
        return {str(key): keys for key, keys in entries if isinstance(keys, dict)}

    def read(self, with_text: bool = False) -> Log:
        if self.live and self.experiment is not None:
            raise TuneError("give an experiment or `live`, not both")
        if self.seed < 0:
            raise TuneError("the seed should be 0 or more")
        engine = open_ledger(load_for_analysis(self.config, self.database).database)
        try:
            with engine.connect() as connection:
                return reading.read(
                    connection,
                    experiment=self.experiment,
                    live=self.live,
                    route=self.route,
                    configured=self.section("routes"),
                    seed=self.seed,
                    with_text=with_text,
                )
        finally:
            engine.dispose()


def search(
    source: Source, goal: Goal, cost: str, replay: Sequence[str], tasks: Path | None, output: Path | None
) -> dict[str, Any]:
    if output:
        check_output(source.document, output)
    log, taken = source.read(bool(replay)), [*source.section("routes"), *source.section("models")]
    result = build(log, goal, cost, source.seed, taken)
    result["replayed"] = replay_routes(load(source.config or DEFAULT_FILE), replay, log, cost) if replay else []
    first, *rest = log.routes.values()
    shared = {key: first[key] for key in _CARRIED_OVER if key in first and all(r.get(key) == first[key] for r in rest)}
    for each in filter(None, [result["baseline"], result["chosen"], *result["frontier"], *result["gaps"]]):
        each["route"] |= shared
    names = ("tuned" if number == 1 else f"tuned-{number}" for number in range(1, len(taken) + 2))
    name = next(name for name in names if name not in taken)
    chosen = {name: result["chosen"]["route"]} if result["chosen"] else {}
    untried = {gap["name"]: gap["route"] for gap in result["gaps"]}
    unplayed = [each["name"] for each in result["replayed"] if each["tasks_missing"]]
    controls = [arm for arm in log.routes if log.is_live and arm in taken]
    command = None
    written = output if chosen or untried else None
    if untried or unplayed:
        where = ["--config", str(file)] if (file := written or source.config) else []
        where += ["--database", source.database] if source.database else []
        command = eval_command(log, list(dict.fromkeys([*untried, *unplayed, *controls])), tasks, where)
    if written and source.document:
        write_config(source.document, chosen | untried, written)
    return result | {
        "yaml": as_yaml({"routes": chosen}) if chosen else None,
        "gaps_yaml": as_yaml({"routes": untried}) if untried else None,
        "gaps_command": command,
        "output": str(written) if written else None,
    }
