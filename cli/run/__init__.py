"""`passgate run`: a coding agent behind a proxy of its own."""

import os
import shutil
import tempfile
import uuid
from datetime import UTC, datetime
from pathlib import Path
from typing import Annotated

import typer

from passgate.cli import options
from passgate.cli.run import launch, run_config, summary
from passgate.cli.run.agent_process import AgentProcess
from passgate.cli.run.proxy_process import ProxyProcess
from passgate.cli.run.run_config import RunOptions
from passgate.ledger.database import LedgerError
from passgate.verify.turns.launcher import LaunchContext

NOT_FOUND = 127  # as in a shell


def run(
    command: Annotated[list[str], typer.Argument(metavar="AGENT", help="After --, the agent's own command line.")],
    config: options.ConfigFile = None,
    upstream: options.Upstream = None,
    model: Annotated[
        str | None, typer.Option(metavar="NAME", help="The route, or the upstream's model. Default: the only one.")
    ] = None,
    test: Annotated[str | None, typer.Option(metavar="CMD", help="The repository's test command.")] = None,
    database: options.Database = None,
    as_json: Annotated[
        bool, typer.Option("--json", help="Print JSON, and move the agent's own output to stderr.")
    ] = False,
) -> None:
    """Run a coding agent behind a proxy for this repository, and print verdicts and cost.

    An agent that no plugin knows how to launch gets the usual base-URL variables.
    """
    program, *arguments = command
    if not shutil.which(program):
        summary.print_status(f'There is no command "{program}". Install the agent, or give its path.')
        raise typer.Exit(NOT_FOUND)
    run_options = RunOptions(
        config=config, upstream=upstream, test=test, database=database, session=f"run-{uuid.uuid4().hex}"
    )
    root = run_config.repository()
    loaded = run_config.load(run_options, root)
    launcher = launch.find_launcher(loaded.registry, program)
    arguments, models = launch.take_models(launcher, arguments)
    model = run_config.choose_model(loaded, root, model, models.main, required=launcher is not launch.GENERIC_LAUNCHER)
    for name in models.others.values():
        run_config.check_name(loaded, name)

    started = datetime.now(UTC)
    with tempfile.TemporaryDirectory(prefix="passgate-run-") as temp_folder, AgentProcess() as agent:
        with ProxyProcess(run_options, Path(temp_folder)) as proxy:
            context = LaunchContext(
                url=proxy.url,
                model=model or "",
                other_models=models.others,
                forwards_key=loaded.upstream is not None,
                environment=os.environ,
                temp_folder=Path(temp_folder),
            )
            arguments, environment = launch.prepare(launcher, context, arguments)
            proxy.wait_until_ready()
            summary.print_status(run_config.describe(loaded, root, model))
            status = agent.run([program, *arguments], environment, stdout_to_stderr=as_json)
        try:
            summary.show(loaded.database, proxy.sessions(), started, proxy.warnings(), status, as_json=as_json)
        except LedgerError as error:  # the exit status stays the agent's
            summary.print_status(f"there is no summary: {error}")
    raise typer.Exit(status)
