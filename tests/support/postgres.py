"""A real Postgres server from Debian's packages, and the fixtures that give each test a database."""

import itertools
import os
import random
import shutil
import socket
import sqlite3
import subprocess
import tempfile
from contextlib import closing
from decimal import Decimal
from pathlib import Path

import psycopg
import pytest

from passgate.ledger.database import file_of
from tests.support.sandboxes import missing

PASSWORD = "s3cret-of-the-tests"
# Unlike SQLite wherever a server may be: in its order of text, and in its time zone.
LOCALE = ["--locale=C", "--encoding=UTF8", "--locale-provider=icu", "--icu-locale=en-US"]
SETTINGS = """
timezone='Pacific/Kiritimati'
fsync=off
max_connections=300
shared_buffers=32MB
unix_socket_directories=''
"""


def _programs():
    found = sorted(Path("/usr/lib/postgresql").glob("*/bin/initdb")) or [shutil.which("initdb")]
    if not found[-1]:
        missing("Postgres (the Debian package postgresql)")
    return Path(found[-1]).parent


def _free_port():
    """Below the range that the system hands out, so that nobody takes it while the server is stopped."""
    for port in random.SystemRandom().sample(range(20_000, 30_000), 100):
        with socket.socket() as probe:
            try:
                probe.bind(("127.0.0.1", port))
            except OSError:
                continue
            return port
    raise OSError("no port is free")


class Postgres:
    """`with Postgres() as server`, for a test that stops it. The others share the `postgres` fixture's."""

    def __init__(self):
        self.programs, self.port = _programs(), _free_port()
        self.folder = Path(tempfile.mkdtemp(prefix="passgate-postgres-"))
        self._user = "nobody" if os.geteuid() == 0 else None  # it refuses to run as root
        self._names = itertools.count()
        self._running = False

    def __enter__(self):
        (self.folder / "password").write_text(PASSWORD)
        if self._user:
            shutil.chown(self.folder, self._user)
        self._run("initdb", "--username=passgate", "--pwfile=password", "--auth=md5", "--no-sync", *LOCALE)
        with (self.folder / "data/postgresql.conf").open("a") as settings:
            settings.write(f"{SETTINGS}listen_addresses='127.0.0.1'\nport={self.port}\n")
        self.start()
        return self

    def __exit__(self, *_):
        self.stop("immediate")
        shutil.rmtree(self.folder)

    def start(self):
        if not self._running:
            self._run("pg_ctl", "start", "--log=log")
        self._running = True

    def stop(self, mode="fast"):
        """The mode "immediate" is a crash."""
        if self._running:
            self._run("pg_ctl", "stop", f"--mode={mode}")
        self._running = False

    def fresh(self):
        """The URL of a new, empty database."""
        name = f"ledger{next(self._names)}"
        with psycopg.connect(self.url("postgres"), autocommit=True) as connection:
            connection.execute(f"CREATE DATABASE {name}")
        return self.url(name)

    def fresh_schema(self):
        """As `fresh`, without a database's thousand files."""
        name = f"ledger{next(self._names)}"
        with psycopg.connect(self.url("postgres"), autocommit=True) as connection:
            connection.execute(f"CREATE SCHEMA {name}")
        return f"{self.url('postgres')}?options=-csearch_path%3D{name}"

    def url(self, name):
        return f"postgresql://passgate:{PASSWORD}@127.0.0.1:{self.port}/{name}"

    def _run(self, program, *arguments):
        command = [self.programs / program, "--pgdata=data", *arguments]
        done = subprocess.run(command, cwd=self.folder, user=self._user, capture_output=True, text=True)
        log = self.folder / "log"
        assert done.returncode == 0, done.stderr + (log.read_text()[-2000:] if log.exists() else "")


def ask(url, sql):
    """As an analyst's own client would: in UTC, and without draining the spool."""
    file = file_of(url)
    with closing(sqlite3.connect(file) if file else psycopg.connect(url)) as connection:
        if not file:
            connection.execute("SET timezone = 'UTC'")
        rows = connection.execute(sql).fetchall()
    return [tuple(float(value) if isinstance(value, Decimal) else value for value in row) for row in rows]


@pytest.fixture(scope="session", autouse=True)
def spools(tmp_path_factory):
    """No test's rows or state end up in the home folder."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("PASSGATE_SPOOL", str(tmp_path_factory.mktemp("spools")))
        patch.setenv("XDG_STATE_HOME", str(tmp_path_factory.mktemp("state")))
        yield


@pytest.fixture(scope="session")
def postgres():
    with Postgres() as server:
        yield server


@pytest.fixture(scope="module", params=["sqlite", pytest.param("postgres", marks=pytest.mark.slow)])
def new_database(request, tmp_path_factory):
    """A function that returns the URL of a new, empty database. A test that uses it runs on both kinds."""
    if request.param == "postgres":
        return request.getfixturevalue("postgres").fresh_schema
    return lambda: f"sqlite:///{tmp_path_factory.mktemp('ledger')}/passgate.db"


@pytest.fixture
def database(new_database):
    return new_database()
