"""A sandbox and a language as a plugin would write them, importing only from `passgate`."""

import os
from typing import Annotated

from pydantic import Field

from passgate import (
    Backend,
    BoxProcess,
    BoxSpec,
    BoxStream,
    Candidate,
    Case,
    Environment,
    Job,
    Language,
    PooledSandbox,
    Progress,
    Sandbox,
    SandboxSettings,
    VisibleTests,
    hookimpl,
)

RUNNER = """
import os, socket
BOX = os.urandom(8).hex()

def warm():
    pass

def run(payload, report):
    outcome = "passed" if payload["guess"] == socket.gethostname() else "failed"
    report({"expect": ["name"]})
    report({"result": {"id": "name", "outcome": outcome, "actual": BOX}})
"""


class Namespaces(Backend):
    def __init__(self, settings: SandboxSettings, hostname: str, visible: list[str]) -> None:
        self.settings, self.hostname, self.visible = settings, hostname, visible

    async def prepare(self, environment: Environment, progress: Progress) -> str:
        return f"namespaces named {self.hostname}"

    async def start(self, environment: Environment) -> BoxStream:
        spec = BoxSpec.of(environment, self.settings)
        command = ["bwrap", "--unshare-all", "--as-pid-1", "--die-with-parent", "--hostname", self.hostname]
        command += ["--proc", "/proc", "--dev", "/dev"]
        for folder in self.visible:
            command += ["--ro-bind-try", folder, folder]
        for folder in spec.writable:
            command += ["--size", str(spec.disk), "--tmpfs", folder]
        command += ["--remount-ro", "/dev", "--remount-ro", "/", "/usr/bin/python3", *spec.arguments]
        user = 65534 if os.geteuid() == 0 else None
        return await BoxProcess.start(command, env={**spec.variables, "PATH": "/usr/bin"}, cwd="/", user=user)

    def advice(self, environment: Environment) -> str:
        return "Check sandbox.visible."


def namespaces(
    settings: SandboxSettings, visible: list[str], hostname: Annotated[str, Field(max_length=10)] = "box"
) -> Sandbox:
    """Bare namespaces."""
    return PooledSandbox(Namespaces(settings, hostname, visible), settings)


class HostnameGuess(Language):
    environment = Environment(name="guess", apt=(), modules=(("guess", RUNNER),), entry="guess")

    def find_tests(self, blocks):
        return None

    def read_tests(self, tests, prompt):
        return VisibleTests(language="guess", cases=(Case(id="name", kind="guess", code=tests),))

    def assemble(self, blocks, tests):
        return Candidate(code=blocks[0].text) if blocks else None

    def job(self, candidate, tests):
        return Job(environment=self.environment, payload={"guess": candidate.code})


@hookimpl
def passgate_sandboxes():
    return {"namespaces": namespaces}


@hookimpl
def passgate_languages():
    return {"guess": HostnameGuess()}
