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

STATUSES = {"passed": 0, "failed": 1, "unverified": 3}
MOST_SHOWN = 10
MOST_TRACES = 3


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
        found = asyncio.run(_judge(loaded, suite, base, progress))
    if as_json:
        told = {"verdict": found.verdict, "failure": found.failure, "reason_code": found.cause, "reason": found.reason}
        lists = {"flags": list(found.flags), "set_aside": list(found.set_aside), "fixed": list(found.fixed)}
        print(json.dumps(redaction.redact(told | lists)))
    else:
        lines = [*_account(found), *([f"The build's log is {log}"] * (found.verdict == "unverified" and log.exists()))]
        print(row_format.plain("\n".join(lines)))
    raise typer.Exit(STATUSES[found.verdict])


async def _judge(config: Config, suite: Suite, base: str | None, progress: Progress) -> Check:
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
        found = await workspaces.judge(baseline, tree, suite, TaskScope(starts_at_a_commit=True), tries_new_tests=True)
    if is_trying_settings and found.verdict == "passed":  # they could be an agent's, and leave out what fails
        reason = f"the tests pass, but under a {repository_settings.FILE} that the base does not have: commit it first"
        flags = tuple(set(found.flags) - {"unsealed"})
        return replace(found, verdict="unverified", reason=reason, reason_code="tests_changed", flags=flags)
    return found


def _account(found: Check) -> Iterator[str]:
    failed = [result for result in found.results if result.outcome == "failed"]
    for result in failed[:MOST_TRACES]:
        yield f"{result.id}:"
        yield from (f"    {line}" for line in (result.trace or "").splitlines())
    yield from _listed("Fixed, since they failed before", found.fixed)
    yield from _listed("Set aside, since they failed before too", found.set_aside)
    verdict = f"{found.verdict} ({found.failure})" if found.failure else found.verdict
    yield f"{verdict}: {found.reason or 'every test that counts ran and passed'}"


def _listed(heading: str, ids: Sequence[str]) -> Iterator[str]:
    if ids:
        yield f"{heading}:"
    yield from (f"    {id}" for id in ids[:MOST_SHOWN])
    if len(ids) > MOST_SHOWN:
        yield f"    and {len(ids) - MOST_SHOWN} more"
