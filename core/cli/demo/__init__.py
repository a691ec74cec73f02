import asyncio

import typer


def demo() -> None:
    """Show a failure, a retry and an escalation. It needs no key, model or GPU."""
    from passgate.cli.demo.show import show  # the other commands start faster without the web stack

    raise typer.Exit(asyncio.run(show()))
