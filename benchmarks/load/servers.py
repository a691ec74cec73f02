"""Starts the mock model and each proxy in front of it, every one in a folder and a process of its own."""

import json
import os
import resource
import secrets
import socket
import sqlite3
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, closing, contextmanager
from dataclasses import dataclass
from pathlib import Path

from benchmarks.load.upstream import MODEL, USAGE

START_SECONDS = 180
USUAL_DESCRIPTORS = 1024
PASSGATE = [sys.executable, "-m", "passgate"]
PRICE = {"input": 1.0, "output": 2.0}
_LITELLM_DOWNLOADS = (
    "MODEL_COST_MAP",
    "ANTHROPIC_BETA_HEADERS",
    "AUTOROUTER_PRESETS",
    "BLOG_POSTS",
    "POLICY_TEMPLATES",
)
_LITELLM_SETTINGS = {"LITELLM_MODE": "PRODUCTION", "LITELLM_LOG": "ERROR", "LITELLM_TELEMETRY_DISABLED": "true"}


@dataclass
class Server:
    name: str
    port: int
    folder: Path
    process: subprocess.Popen[bytes]
    key: str = "none"
    served: int = 0

    @property
    def url(self) -> str:
        return f"http://127.0.0.1:{self.port}"

    def wait_until_listening(self) -> None:
        deadline = time.monotonic() + START_SECONDS
        while self.process.poll() is None and time.monotonic() < deadline:
            with socket.socket() as probe:
                if probe.connect_ex(("127.0.0.1", self.port)) == 0:
                    return
            time.sleep(0.1)
        sys.exit(f"{self.name} did not start:\n{(self.folder / 'output').read_text()[-3000:]}")

    def stop(self) -> None:
        self.process.terminate()
        try:
            self.process.wait(60)
        except subprocess.TimeoutExpired:
            self.process.kill()
            self.process.wait()

    def count(self, query: str) -> int:
        """Asks passgate's ledger."""
        with closing(sqlite3.connect(self.folder / "passgate.db")) as ledger:
            return int(ledger.execute(query).fetchone()[0])


@contextmanager
def _folder_and_port() -> Iterator[tuple[Path, int]]:
    with tempfile.TemporaryDirectory(prefix="passgate-load-") as folder:
        with socket.create_server(("127.0.0.1", 0)) as free:
            port = free.getsockname()[1]
        yield Path(folder), port


@contextmanager
def _running(
    name: str, folder: Path, port: int, command: Sequence[object], env: Mapping[str, str], key: str = "none"
) -> Iterator[Server]:
    with (folder / "output").open("wb") as output:
        process = subprocess.Popen(list(map(str, command)), cwd=folder, env=env, stdout=output, stderr=output)
    server = Server(name, port, folder, process, key)
    try:
        yield server
    finally:
        server.stop()


def _bare_environment(folder: Path) -> dict[str, str]:
    """A peer sees none of the user's keys or settings."""
    return {"PATH": os.defpath, "HOME": str(folder)}


def raise_descriptor_limit() -> None:
    most = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
    resource.setrlimit(resource.RLIMIT_NOFILE, (most, most))


@contextmanager
def _own_module(name: str, module: str, *arguments: str) -> Iterator[Server]:
    with _folder_and_port() as (folder, port):
        command = [sys.executable, "-m", f"benchmarks.load.{module}", port, *arguments]
        env = {**os.environ, "PYTHONPATH": str(Path(__file__).parents[2])}
        with _running(name, folder, port, command, env) as server:
            yield server


def upstream() -> AbstractContextManager[Server]:
    return _own_module("no proxy", "upstream")


def bare_relay(model: Server) -> AbstractContextManager[Server]:
    return _own_module("a bare relay", "bare_relay", model.url)


@contextmanager
def passgate(
    model: Server,
    name: str = "passgate",
    key_options: Sequence[str] | None = None,
    workers: int = 1,
    **more_config: object,
) -> Iterator[Server]:
    """With `key_options`, it has a key that was made with them. It starts with the usual limit on descriptors."""
    with _folder_and_port() as (folder, port):
        models = {MODEL: {"base_url": f"{model.url}/v1", "api_key": "the-mock-key", "price": PRICE}}
        (folder / "passgate.yaml").write_text(json.dumps({"models": models, **more_config}))
        key = "none" if key_options is None else _new_key(folder, key_options)
        limited = ["sh", "-c", f'ulimit -Sn {USUAL_DESCRIPTORS} && exec "$@"', "sh"]
        with _running(
            name, folder, port, [*limited, *PASSGATE, "serve", "--port", port, "--workers", workers], os.environ, key
        ) as server:
            yield server


def check_ledger(server: Server) -> None:
    server.stop()
    priced = f"WHERE completion_tokens = {USAGE['completion_tokens']} AND usd > 0"
    for rows in ("requests", f"requests {priced}", f"attempts {priced}"):
        if (count := server.count(f"SELECT count(*) FROM {rows}")) != server.served:
            sys.exit(f"{server.name} served {server.served} requests, but its ledger has {count} {rows}")


def _new_key(folder: Path, options: Sequence[str]) -> str:
    command = [*PASSGATE, "keys", "create", "benchmark", "--json", *options]
    return str(json.loads(subprocess.run(command, cwd=folder, stdout=subprocess.PIPE, check=True).stdout)["key"])


@contextmanager
def litellm(model: Server, commands: Path) -> Iterator[Server]:
    """In production mode, with no database or callbacks: it keeps no record, and checks only its master key."""
    with _folder_and_port() as (folder, port):
        key = f"sk-{secrets.token_hex(24)}"
        params = {"model": f"openai/{MODEL}", "api_base": f"{model.url}/v1", "api_key": "the-mock-key"}
        prices = {f"{side}_cost_per_token": usd / 1e6 for side, usd in PRICE.items()}
        config = {
            "model_list": [{"model_name": MODEL, "litellm_params": params | prices}],
            "general_settings": {"master_key": key},
        }
        (folder / "litellm.yaml").write_text(json.dumps(config))
        env = _bare_environment(folder) | _LITELLM_SETTINGS
        env |= {f"LITELLM_LOCAL_{download}": "True" for download in _LITELLM_DOWNLOADS}
        options = ["--config", "litellm.yaml", "--host", "127.0.0.1", "--port", port, "--num_workers", 1]
        with _running("LiteLLM", folder, port, [commands / "litellm", *options], env, key) as server:
            yield server


@contextmanager
def firstpass(model: Server, commands: Path) -> Iterator[Server]:
    """In `observe` mode, which is its way of passing through, with its receipts as they are by default."""
    with _folder_and_port() as (folder, port):
        env = _bare_environment(folder) | {
            "FIRSTPASS_MODE": "observe",
            "FIRSTPASS_BIND": f"127.0.0.1:{port}",
            "FIRSTPASS_UPSTREAM_OPENAI": model.url,
            "FIRSTPASS_UPSTREAM_ANTHROPIC": model.url,
            "RUST_LOG": "error",
        }
        with _running("firstpass", folder, port, [commands / "firstpass-proxy"], env) as server:
            yield server
