"""Tries a few files of tests at a time. What fails is run again, and then on the files from before the task."""

import re
import signal
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

from passgate.toolchains import reports
from passgate.verify.workspace.box.steps import Steps, selecting


def search(plan: Mapping[str, Any], steps: Steps, undo: Callable[[], object]) -> list[dict[str, Any]]:
    """The findings of those three runs of one step, or none. The proxy judges them."""

    def run(index: int, variables: Mapping[str, str]) -> dict[str, Any]:
        steps.forget_reports(found := steps.run(index, variables))
        return found

    signal.alarm(plan["seconds"])
    indexes = [index for index, step in steps.all.items() if step["kind"] == "test"]
    bail = {"PASSGATE_BAIL": "1"} if not plan["ignored"] else {}
    for batch in plan["batches"]:
        for index in list(indexes):
            first = run(index, selecting(batch) | bail)
            if not first["reports"]:  # such as a build or a linter, which once is enough of
                indexes.remove(index)
            failed = list(_failures(first["reports"], plan["failed_names"]))
            failed = [each for each in failed if each[0]] or failed
            if failed := [(name, file) for name, file in failed if name not in plan["ignored"]]:
                signal.alarm(2 * plan["seconds"])  # for two more runs
                names = sorted({name for name, _ in failed})
                files = [path for path in batch if any(file in (path, "") for _, file in failed)] or batch
                known = [name for name in names if name in plan["known"]]
                again = run(index, selecting(files, names, traced=known))
                undo()
                return [first, again, run(index, selecting(files, names))]
    return []


def _failures(written: Mapping[str, str], patterns: Sequence[str]) -> Iterator[tuple[str, str]]:
    """The name and the file of each, as far as they are told. What did not load has no name."""
    for name, text in written.items():
        if name.endswith((".xml", ".jsonl")):
            report = reports.read_junit(text) if name.endswith(".xml") else reports.read_events(text)
            failed = (test for test in report.tests if test.outcome in ("failed", "broken"))
            yield from ((test.name.partition("[")[0], test.file) for test in failed)
        else:
            yield from ((found, "") for pattern in patterns for found in re.findall(pattern, text))
