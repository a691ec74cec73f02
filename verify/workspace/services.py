"""The servers that a repository's tests can have on the box's loopback interface."""

import re

from passgate.jobs import HOME, Layer, Runtime
from passgate.toolchains import Installed, Plan

_DATA = f"{HOME}/postgres"
_INITDB = f"initdb -D {_DATA} -U postgres -A trust -E UTF8 --no-sync"
_START_POSTGRES = f"pg_ctl start -s -w -D {_DATA} -l {_DATA}/log -o '-F -k /tmp'"
_START_REDIS = (
    "redis-server --daemonize yes --bind 127.0.0.1 --dir /tmp --save ''"
    " && timeout 20 sh -c 'until redis-cli ping; do sleep 0.1; done'"
)


def checked(service: str) -> str:
    if not re.fullmatch(r"(?:postgres(?:ql)?|redis)(?::\d+(?:\.\d+)?)?", service):
        raise ValueError(f"{service[:60]!r} should be postgres or redis, with a version if you wish, as in postgres:17")
    return service


def plan(service: str) -> Plan:
    name, _, version = service.partition(":")
    versions = (f"{version}.*" if version else "*",)
    if name == "redis":
        runtime = Runtime(package="redis-server", versions=versions, program="redis-server")
        return Plan(runtimes=[runtime], setup=[_START_REDIS], installed=Installed(setup=[_START_REDIS]))
    debians = 'PATH="$PATH:$(ls -d /usr/lib/postgresql/*/bin | tail -n 1)"'
    return Plan(
        runtimes=[Runtime(package="postgresql", versions=versions, program="initdb")],
        layers=[Layer(_INITDB, online=False)],
        setup=[_START_POSTGRES],
        variables={"PGHOST": "127.0.0.1", "PGUSER": "postgres"},
        installed=Installed(setup=[f"{debians}; {_INITDB} && {_START_POSTGRES}"]),
    )
