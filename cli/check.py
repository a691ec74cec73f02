"""`passgate check`: the gate's verdict on the working tree."""

import asyncio
import contextlib
import json
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Annotated

import typer

from passgate import redaction
from passgate.checks import Check, Unverifiable
from passgate.cli import dry_run, options, row_format
from passgate.cli.run.run_config import repository
from passgate.config import Config
from passgate.config.loader import DEFAULT_FILE, load_for_checking
from passgate.jobs import Progress, SandboxUnavailable
from passgate.verify.workspace import repository_settings
from passgate.verify.workspace.workspaces import Suite, TaskScope

EXIT_CODES = {"passed": 0, "failed": 1, "unverified": 3}
MAX_SHOWN = 10
MAX_TRACES = 3


def check(
    base: Annotated[str | None, typer.Option(metavar="COMMIT", help="What to compare with. Default: HEAD.")] = None,
    config: options.ConfigFile = None,
    as_json: options.AsJson = False,
) -> None:
    """Give the gate's verdict on the working tree. The exit status is 0 if passed, 1 if failed, 3 if unverified."""
    root = repository()
    nearby = (folder / DEFAULT_FILE for folder in (Path.cwd(), *Path.cwd().parents) if folder.is_relative_to(root))
    loaded, suite = load_for_checking(config or next(filter(Path.exists, nearby), None), root)
    with dry_run.build_log() as (log, progress):
        result = asyncio.run(_check_tree(loaded, suite, base, progress))
    if as_json:
        summary = {
            "verdict": result.verdict,
            "failure": result.failure,
            "reason_code": result.cause,
            "reason": result.reason,
        }
        lists = {"flags": list(result.flags), "set_aside": list(result.set_aside), "fixed": list(result.fixed)}
        lists["changed_tests"] = list(result.changed_tests)
        print(json.dumps(redaction.redact(summary | lists)))
    else:
        lines = [
            *_report_lines(result),
            *([f"The build's log is {log}"] * (result.verdict == "unverified" and log.exists())),
        ]
        print(row_format.sanitize("\n".join(lines)))
    raise typer.Exit(EXIT_CODES[result.verdict])


async def _check_tree(config: Config, suite: Suite, base: str | None, progress: Progress) -> Check:
    [root] = suite.settings.roots
    async with dry_run.workspaces(config) as workspaces:
        try:
            tree, baseline = await workspaces.snapshot(root), await workspaces.committed(root, base or "HEAD")
            if base is not None and not (base and baseline):
                raise typer.BadParameter(f"git knows no commit {base!r} with files in {root}", param_hint="--base")
            is_trying_settings = baseline and repository_settings.differ(baseline, tree)
            baseline = baseline and baseline.reverted([repository_settings.FILE], tree)
            for target in await workspaces.targets(baseline or tree, suite):
                with contextlib.suppress(SandboxUnavailable):  # the verdict says so
                    await workspaces.prepare(target, progress)
        except Unverifiable as error:
            return Check(verdict="unverified", reason=str(error), reason_code=error.code)
        result = await workspaces.judge(baseline, tree, suite, TaskScope(starts_at_a_commit=True))
    if is_trying_settings and result.verdict == "passed":  # they could be an agent's, and leave out what fails
        reason = f"the tests pass, but under a {repository_settings.FILE} that the base does not have: commit it first"
        flags = tuple(set(result.flags) - {"unsealed"})
        return replace(result, verdict="unverified", reason=reason, reason_code="tests_changed", flags=flags)
    return result


def _report_lines(result: Check) -> Iterator[str]:
    failed = [case for case in result.results if case.outcome == "failed"]
    for case in failed[:MAX_TRACES]:
        yield f"{case.id}:"
        yield from (f"    {line}" for line in (case.trace or "").splitlines())
    yield from _list_lines("Fixed, since they failed before", result.fixed)
    yield from _list_lines("Tests that were changed", result.changed_tests)
    yield from _list_lines("Set aside, since they failed before too", result.set_aside)
    verdict = f"{result.verdict} ({result.failure})" if result.failure else result.verdict
    yield f"{verdict}: {result.reason or 'every test that counts ran and passed'}"


def _list_lines(heading: str, ids: Sequence[str]) -> Iterator[str]:
    if ids:
        yield f"{heading}:"
    yield from (f"    {id}" for id in ids[:MAX_SHOWN])
    if len(ids) > MAX_SHOWN:
        yield f"    and {len(ids) - MAX_SHOWN} more"
