import asyncio
import ipaddress
import logging
import os
import signal
import sys
from collections.abc import Mapping
from functools import partial
from typing import Annotated, Any

import typer
from sqlalchemy import Engine
from sqlalchemy.exc import SQLAlchemyError

from passgate.cli import options
from passgate.cli.log_format import Format, FormatOption, start_logging
from passgate.config.loader import DEFAULT_FILE
from passgate.metering.keys import key_store
from passgate.metering.keys.keyed_marker import KeyedMarker

log = logging.getLogger("passgate")

DEFAULT_PORT = 4100
_EXPOSED = (
    "Listening on %s with no keys would let whoever reaches it use your models. Either make a key with "
    "`passgate keys create NAME`, or allow this with --allow-keyless (or PASSGATE_ALLOW_KEYLESS=1)."
)
_HAD_KEYS = (
    "This proxy has had keys, and its database has none now. Either make one with `passgate keys create NAME`, "
    "or serve without keys by deleting %s."
)


def serve(
    config: options.ConfigFile = None,
    upstream: options.Upstream = None,
    host: Annotated[str, typer.Option(help="The address to listen on.")] = "127.0.0.1",
    port: Annotated[int, typer.Option(min=0, max=65535, help="0 picks a free one.")] = DEFAULT_PORT,
    database: options.Database = None,
    allow_keyless: Annotated[
        bool,
        typer.Option(
            "--allow-keyless", envvar="PASSGATE_ALLOW_KEYLESS", help="With no keys, serve other users and machines."
        ),
    ] = False,
    require_key: Annotated[
        bool, typer.Option("--require-key", help="With no keys, listen anyway, and refuse all until one is made.")
    ] = False,
    allow_host: Annotated[
        list[str] | None,
        typer.Option(
            metavar="NAME", envvar="PASSGATE_ALLOW_HOST", help="With no keys, answer to this name, and to its pages."
        ),
    ] = None,
    log_format: FormatOption = Format.TEXT,
    lame_duck: Annotated[
        int, typer.Option(min=0, metavar="SECONDS", help="After SIGTERM, go on serving this long, with /ready at 503.")
    ] = 0,
    workers: Annotated[
        int, typer.Option(min=1, max=256, envvar="PASSGATE_WORKERS", help="How many processes share the port.")
    ] = 1,
    check: Annotated[bool, typer.Option("--check", help="Only say whether the config is valid.")] = False,
) -> None:
    """Run the proxy, and print a line for each request."""
    if require_key and allow_keyless:
        raise typer.BadParameter("give --require-key or --allow-keyless (PASSGATE_ALLOW_KEYLESS), not both")
    if check:
        options.load_config(config, upstream, database)
        print("The config is valid.")
        return
    output = start_logging(log_format)
    from passgate.proxy import config_reload, process_limits, server
    from passgate.proxy.auth import Access
    from passgate.proxy.workers import fork, spread
    from passgate.services import Services  # the other commands start faster without the web stack

    process_limits.prepare()
    file, load = config or DEFAULT_FILE, partial(options.load_config, config, upstream, database)
    source = None if upstream else config_reload.ConfigSource(file, load)
    loaded = source.config if source else load()
    try:
        listener = server.listen(host, port)
        listener, *_ = listeners = spread(listener, workers) if workers > 1 else [listener]
    except OSError as error:
        cause = os.strerror(error.errno) if error.errno and error.errno > 0 else "no such address"
        log.error("Cannot listen on %s port %s: %s. Choose another with --host or --port.", host, port, cause)
        raise typer.Exit(2) from None

    def on_request(row: Mapping[str, Any]) -> None:
        asyncio.get_running_loop().call_soon(output.request, row)  # once the reply has gone

    services, say = Services(loaded, on_request), output.say
    marker, is_loopback = KeyedMarker(file), ipaddress.ip_address(listener.getsockname()[0]).is_loopback
    needs_keys = require_key or (not allow_keyless and (marker.is_set() or not is_loopback))
    if needs_keys and _has_no_keys(services.writer.engine):
        if not require_key:
            log.error(*((_HAD_KEYS, marker.path) if is_loopback else (_EXPOSED, host)))
            raise typer.Exit(2)
        log.warning("There are no keys, so every request is refused until `passgate keys create NAME` makes one.")
    hosts = frozenset(name.lower() for name in allow_host or ())
    access = Access(is_exposed=allow_keyless, needs_keys=needs_keys, hosts=hosts, marker=marker)
    say(f"passgate is listening: set your agent's base URL to {server.base_url(listener)}")
    if loaded.upstream:
        say(f"gating every model of {loaded.upstream}")
    else:
        routes = ", ".join([*loaded.splits, *loaded.routes]) or "none"
        say(f"routes: {routes}; passed through: {', '.join(loaded.models)}")
    say(f"pages: {server.base_url(listener).removesuffix('/v1')}/ui")
    if workers > 1:
        services.writer.engine.dispose()  # they have opened the ledger and tried the config, and have started nothing
        forked = fork(listeners, source)
        output.after_fork()
        loaded = source.config if source else loaded
        services, listeners = Services(loaded, on_request, worker=forked.worker), forked.listeners
    uvicorn = server.server_for(services, source, access)
    uvicorn.config.timeout_lame_duck = lame_duck
    output.redirect_handlers()
    # uvicorn drains on these, and then raises the signal again; exiting by an exception lets the last lines out.
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(0))
    if signal.getsignal(signal.SIGHUP) != signal.SIG_IGN:  # as under nohup
        signal.signal(signal.SIGHUP, lambda *_: signal.raise_signal(signal.SIGTERM))
    uvicorn.run(listeners)


def _has_no_keys(engine: Engine) -> bool:
    try:
        with engine.connect() as connection:
            return not key_store.all_keys(connection)
    except SQLAlchemyError:
        return False  # nobody is let in until the database is back
