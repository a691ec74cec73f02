import logging
import os
import signal
import sys
from functools import partial
from typing import Annotated

import typer

from passgate.cli import options, text
from passgate.cli.output import Unblocking
from passgate.config.loading import DEFAULT_FILE

log = logging.getLogger("passgate")

DEFAULT_PORT = 4100


def serve(
    config: options.ConfigFile = None,
    upstream: options.Upstream = None,
    host: Annotated[str, typer.Option(help="The address to listen on.")] = "127.0.0.1",
    port: Annotated[int, typer.Option(min=0, max=65535, help="0 picks a free one.")] = DEFAULT_PORT,
    database: options.Database = None,
) -> None:
    """Run the proxy, and print a line for each request."""
    from passgate.engine.gate import Gate  # the other commands start faster without the web stack
    from passgate.proxy import reloading, server

    file, load = config or DEFAULT_FILE, partial(options.load_config, config, upstream, database)
    source = None if upstream else reloading.Source(file, load, reloading.stamp(file))
    loaded = load()
    try:
        listener = server.listen(host, port)
    except OSError as error:
        cause = os.strerror(error.errno) if error.errno and error.errno > 0 else "no such address"
        log.error("Cannot listen on %s port %s: %s. Choose another with --host or --port.", host, port, cause)
        raise typer.Exit(2) from None
    out, errors = Unblocking(1), Unblocking(2)

    def say(line: str) -> None:
        out.write(text.plain(line) + "\n")

    gate = Gate(loaded, on_request=lambda row: say(text.request_line(row)))
    say(f"passgate is listening: set your agent's base URL to {server.base_url(listener)}")
    if loaded.upstream:
        say(f"gating every model of {loaded.upstream}")
    else:
        routes = ", ".join([*loaded.splits, *loaded.routes]) or "none"
        say(f"routes: {routes}; passed through: {', '.join(loaded.models)}")
    uvicorn = server.server_for(gate, source)
    for handler in (*log.handlers, *logging.getLogger("uvicorn").handlers):
        if isinstance(handler, logging.StreamHandler):
            handler.setStream(errors)
    # uvicorn drains on these, and then raises the signal again; exiting by an exception lets the last lines out.
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(0))
    if signal.getsignal(signal.SIGHUP) != signal.SIG_IGN:  # as under nohup
        signal.signal(signal.SIGHUP, lambda *_: signal.raise_signal(signal.SIGTERM))
    uvicorn.run([listener])
