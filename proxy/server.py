"""Serves the app with uvicorn."""

import os
import socket

import uvicorn

from passgate.config import ConfigError
from passgate.proxy.app import create_app
from passgate.proxy.auth import Access
from passgate.proxy.config_reload import ConfigSource
from passgate.services import Services

BACKLOG = 2048
# Longer than clients keep an idle connection, so that none sends a request on one that is being closed.
KEEPALIVE_SECONDS = 120
SHUTDOWN_SECONDS = 30


def listen(host: str, port: int) -> socket.socket:
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    return socket.create_server((host, port), family=family, backlog=BACKLOG)


def base_url(listener: socket.socket) -> str:
    host, port = listener.getsockname()[:2]
    return f"http://{f'[{host}]' if ':' in host else host}:{port}/v1"


def server_for(services: Services, source: ConfigSource | None = None, access: Access | None = None) -> uvicorn.Server:
    config = uvicorn.Config(
        app := create_app(services, source, access),
        log_level="warning",
        access_log=False,
        proxy_headers=False,
        ws="none",
        backlog=BACKLOG,
        timeout_keep_alive=KEEPALIVE_SECONDS,
        timeout_graceful_shutdown=_seconds("PASSGATE_DRAIN_SECONDS", SHUTDOWN_SECONDS),
    )
    server = uvicorn.Server(config)
    app.state.is_stopping = lambda: server.should_exit
    return server


def _seconds(variable: str, default: int) -> int:
    text = os.environ.get(variable) or str(default)
    if not (text.isdecimal() and len(text) < 6):
        raise ConfigError(f'{variable} should be a whole number of seconds, such as 30, not "{text}"')
    return int(text)
