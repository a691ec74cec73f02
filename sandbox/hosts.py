"""One `Sandbox` over several Docker engines, each with a pool of its own."""

import asyncio
import logging
import time
from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import partial

from passgate.jobs import Environment, Job, Progress, SandboxSettings, SandboxUnavailable
from passgate.sandbox.boxes import NotBegun, Ticket
from passgate.sandbox.containers import Containers
from passgate.sandbox.pooled_sandbox import TRIES, Admitting, PooledSandbox, log_headings

log = logging.getLogger(__name__)

FIRST_REST, LONGEST_REST = 5.0, 60.0
PATIENCE_SECONDS = 1.0
"""How often a job that waits on one host looks for room on another."""


@dataclass
class _Health:
    """Of one host for one environment, as an image may fail to build where others work."""

    rest: float = 0
    rests_until: float = 0
    problem: str = "it has not been tried"
    trial: asyncio.Task[str | None] | None = None


@dataclass(eq=False)
class _Host:
    address: str
    sandbox: PooledSandbox
    health: defaultdict[Environment, _Health] = field(default_factory=lambda: defaultdict(_Health))
    jobs: Counter[str] = field(default_factory=Counter)
    """Running and waiting, by owner."""

    def is_ready(self, environment: Environment) -> bool:
        return environment in self.sandbox.pool.usable and not self.health[environment].rest

    def fail(self, environment: Environment, error: Exception) -> None:
        health, now = self.health[environment], time.monotonic()
        if not (health.rest or self.sandbox.is_closed):
            log.warning("sandbox host %s is left alone for a while: %s", self.address, error)
        if now >= health.rests_until:  # jobs that were lost together tell of one failure
            health.rest = min(2 * health.rest or FIRST_REST, LONGEST_REST)
            health.rests_until = now + health.rest
        health.problem = str(error)

    async def try_out(self, environment: Environment, progress: Progress, *, patiently: bool) -> str | None:
        try:
            description = await (self.sandbox.prepare if patiently else self.sandbox.require)(environment, progress)
        except SandboxUnavailable as error:
            self.fail(environment, error)
            return None
        health = self.health[environment]
        if health.rest:
            log.info("sandbox host %s is back", self.address)
        health.rest = health.rests_until = 0
        return f"{description}, on {self.address}"


class HostedSandbox(Admitting):
    def __init__(self, settings: SandboxSettings) -> None:
        super().__init__(settings, settings.pool * len(settings.hosts))
        self._hosts = [_Host(each, PooledSandbox(Containers(settings, each), settings)) for each in settings.hosts]

    @property
    def running(self) -> int:
        return sum(host.sandbox.running for host in self._hosts)

    @property
    def is_usable(self) -> bool | None:
        seen = [host.sandbox.is_usable for host in self._hosts]
        return any(seen) or (None if None in seen else False)

    async def prepare(self, environment: Environment, progress: Progress) -> str:
        """It returns once one host is ready. The others follow."""
        description = await self._first_ready(environment, progress, patiently=True)
        others = len(self._hosts) - 1
        return f"{description}, one of {others + 1} hosts" if others else description

    async def _report(self, job: Job, payload: bytes) -> bytes:
        environment, tries = job.environment, 0
        while True:
            if not self._ready(environment):
                await self._first_ready(environment, log_headings, patiently=False)
            host = min(self._ready(environment) or self._hosts, key=partial(self._reluctance, job))
            try:
                while isinstance(outcome := await self._submit(host, job, payload), _Host):
                    host = outcome
                return outcome
            except NotBegun as error:
                host.fail(environment, error)
                host.sandbox.pool.distrust()
                tries += 1
                if tries == TRIES + len(self._hosts) - 1:
                    raise

    async def _submit(self, host: _Host, job: Job, payload: bytes) -> bytes | _Host:
        """The report, or another host that has room for a job which is still waiting."""
        ticket = Ticket(job.environment, job.owner, payload, job.parcels)
        report = asyncio.create_task(host.sandbox.pool.submit(ticket))
        host.jobs[job.owner] += 1
        try:
            while not (await asyncio.wait([report], timeout=None if ticket.is_taken else PATIENCE_SECONDS))[0]:
                if not ticket.is_taken and (better := self._better(host, job)):
                    return better
            return report.result()
        finally:
            report.cancel()
            host.jobs -= Counter([job.owner])

    def _better(self, host: _Host, job: Job) -> _Host | None:
        pool = self._settings.pool
        roomy = [each for each in self._ready(job.environment) if each is not host and each.jobs.total() < pool]
        if host.jobs.total() <= pool:  # a box is starting for it here, so only a ready one is better
            roomy = [each for each in roomy if each.sandbox.pool.has_idle_box(job.environment, job.owner)]
        return min(roomy, key=partial(self._reluctance, job), default=None)

    def _reluctance(self, job: Job, host: _Host) -> tuple[int, bool, int, bool]:
        """Room comes first, then a box that need not be replaced, then load, then a box that has the job's files."""
        load, pool = host.jobs.total(), self._settings.pool
        owners = host.sandbox.pool.owners(job.environment)
        boxes = owners.count(job.owner) + owners.count(None)
        has_box = boxes > host.jobs[job.owner] if load < pool else boxes > 0
        return load // pool, not has_box, load, job.owner not in owners

    def _ready(self, environment: Environment) -> Sequence[_Host]:
        """Hosts that have rested are tried meanwhile, with no job at stake."""
        ready = [host for host in self._hosts if host.is_ready(environment)]
        for host in self._hosts:
            if host not in ready and time.monotonic() >= host.health[environment].rests_until:
                self._trial(host, environment, log_headings, patiently=False)
        return ready

    def _trial(
        self, host: _Host, environment: Environment, progress: Progress, *, patiently: bool
    ) -> asyncio.Task[str | None]:
        health = host.health[environment]
        if health.trial is None or health.trial.done():
            health.trial = asyncio.create_task(host.try_out(environment, progress, patiently=patiently))
        return health.trial

    async def _first_ready(self, environment: Environment, progress: Progress, *, patiently: bool) -> str:
        """With no other to turn to, a host is tried even while it rests."""
        has_choice = any(host.is_ready(environment) for host in self._hosts)
        now = time.monotonic()
        hosts = [host for host in self._hosts if not has_choice or now >= host.health[environment].rests_until]
        pending = {self._trial(host, environment, progress, patiently=patiently) for host in hosts}
        while pending:
            done, pending = await asyncio.wait(pending, return_when=asyncio.FIRST_COMPLETED)
            if description := next(filter(None, (trial.result() for trial in done)), None):
                return description
        problems = "; ".join(f"{host.address}: {host.health[environment].problem}" for host in self._hosts)
        raise SandboxUnavailable(f"no sandbox host can be used. {problems}")

    async def close(self) -> None:
        await asyncio.gather(*(host.sandbox.close() for host in self._hosts))
        if trials := [health.trial for host in self._hosts for health in host.health.values() if health.trial]:
            await asyncio.wait(trials)
