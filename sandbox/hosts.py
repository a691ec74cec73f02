"""One `Sandbox` over several Docker engines, each with a pool of its own."""

import asyncio
import logging
import time
from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import partial

from passgate.jobs import Environment, Job, Progress, SandboxSettings, SandboxUnavailable
from passgate.reasons import Reason
from passgate.sandbox.boxes import NotBegun, QueuedJob
from passgate.sandbox.containers import Containers
from passgate.sandbox.pool import is_for_repository
from passgate.sandbox.pooled_sandbox import MAX_TRIES, PooledSandbox, QueueingSandbox, log_headings, queue_of

log = logging.getLogger(__name__)

MIN_BACKOFF_SECONDS, MAX_BACKOFF_SECONDS = 5.0, 60.0
REBALANCE_SECONDS = 1.0
"""How often a job that waits on one host looks for room on another."""
_NOT_TRIED = Reason("sandbox_unavailable", "it has not been tried")


@dataclass
class _Health:
    """Of one host for one environment, as an image may fail to build where others work."""

    backoff: float = 0
    retry_at: float = 0
    problem: Reason = _NOT_TRIED
    probe: asyncio.Task[str | None] | None = None


@dataclass(eq=False)
class _Host:
    address: str
    sandbox: PooledSandbox
    health: defaultdict[Environment, _Health] = field(default_factory=lambda: defaultdict(_Health))
    jobs: Counter[tuple[str, bool]] = field(default_factory=Counter)
    """Running and waiting, by owner and kind."""

    def load(self, job: Job, pool: int) -> int:
        """The jobs that this one competes with. Those of the other kind always leave it a box."""
        same = sum(count for (_, kind), count in self.jobs.items() if kind == is_for_repository(job.environment))
        return same + max(min(self.jobs.total() - same, pool) - 1, 0)

    def is_ready(self, environment: Environment) -> bool:
        return environment in self.sandbox.pool.usable and not self.health[environment].backoff

    def fail(self, environment: Environment, error: SandboxUnavailable) -> None:
        health, now = self.health[environment], time.monotonic()
        if not (health.backoff or self.sandbox.is_closed):
            log.warning("sandbox host %s is left alone for a while: %s", self.address, error)
        if now >= health.retry_at:  # jobs that were lost together count as one failure
            health.backoff = min(2 * health.backoff or MIN_BACKOFF_SECONDS, MAX_BACKOFF_SECONDS)
            health.retry_at = now + health.backoff
        health.problem = Reason(error.code, str(error))

    async def probe(self, environment: Environment, progress: Progress, *, force: bool) -> str | None:
        try:
            description = await (self.sandbox.prepare if force else self.sandbox.require)(environment, progress)
        except SandboxUnavailable as error:
            self.fail(environment, error)
            return None
        health = self.health[environment]
        if health.backoff:
            log.info("sandbox host %s is back", self.address)
        health.backoff = health.retry_at = 0
        return f"{description}, on {self.address}"


class HostedSandbox(QueueingSandbox):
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
        description = await self._first_ready(environment, progress, force=True)
        others = len(self._hosts) - 1
        return f"{description}, one of {others + 1} hosts" if others else description

    async def _report(self, job: Job, payload: bytes) -> bytes:
        environment, tries = job.environment, 0
        while True:
            if not self._ready_hosts(environment):
                await self._first_ready(environment, log_headings, force=False)
            host = min(self._ready_hosts(environment) or self._hosts, key=partial(self._placement_cost, job))
            try:
                while isinstance(outcome := await self._submit(host, job, payload), _Host):
                    host = outcome
                return outcome
            except NotBegun as error:
                host.fail(environment, error)
                host.sandbox.pool.suspend()
                tries += 1
                if tries == MAX_TRIES + len(self._hosts) - 1:
                    raise

    async def _submit(self, host: _Host, job: Job, payload: bytes) -> bytes | _Host:
        """The report, or another host that has room for a job which is still waiting."""
        queued = QueuedJob(job.environment, job.owner, payload, job.parcels)
        report = asyncio.create_task(host.sandbox.pool.submit(queued))
        host.jobs[queue_of(job)] += 1
        try:
            while not (await asyncio.wait([report], timeout=None if queued.is_taken else REBALANCE_SECONDS))[0]:
                if not queued.is_taken and (better := self._better_host(host, job)):
                    return better
            return report.result()
        finally:
            report.cancel()
            host.jobs -= Counter([queue_of(job)])

    def _better_host(self, host: _Host, job: Job) -> _Host | None:
        pool = self._settings.pool
        with_room = [
            each for each in self._ready_hosts(job.environment) if each is not host and each.load(job, pool) < pool
        ]
        if host.load(job, pool) <= pool:  # a box is starting for it here, so only a ready one is better
            with_room = [each for each in with_room if each.sandbox.pool.has_idle_box(job.environment, job.owner)]
        return min(with_room, key=partial(self._placement_cost, job), default=None)

    def _placement_cost(self, job: Job, host: _Host) -> tuple[int, bool, int, bool]:
        """Room comes first, then a box that need not be replaced, then load, then a box that has the job's files."""
        load, pool = host.load(job, self._settings.pool), self._settings.pool
        owners = host.sandbox.pool.owners(job.environment)
        boxes = owners.count(job.owner) + owners.count(None)
        has_box = boxes > host.jobs[queue_of(job)] if load < pool else boxes > 0
        return load // pool, not has_box, load, job.owner not in owners

    def _ready_hosts(self, environment: Environment) -> Sequence[_Host]:
        """Hosts whose backoff has ended are probed meanwhile, with no job at stake."""
        ready = [host for host in self._hosts if host.is_ready(environment)]
        for host in self._hosts:
            if host not in ready and time.monotonic() >= host.health[environment].retry_at:
                self._start_probe(host, environment, log_headings, force=False)
        return ready

    def _start_probe(
        self, host: _Host, environment: Environment, progress: Progress, *, force: bool
    ) -> asyncio.Task[str | None]:
        health = host.health[environment]
        if health.probe is None or health.probe.done():
            health.probe = asyncio.create_task(host.probe(environment, progress, force=force))
        return health.probe

    async def _first_ready(self, environment: Environment, progress: Progress, *, force: bool) -> str:
        """With no other to turn to, a host is tried even during its backoff."""
        has_choice = any(host.is_ready(environment) for host in self._hosts)
        now = time.monotonic()
        hosts = [host for host in self._hosts if not has_choice or now >= host.health[environment].retry_at]
        pending = {self._start_probe(host, environment, progress, force=force) for host in hosts}
        while pending:
            done, pending = await asyncio.wait(pending, return_when=asyncio.FIRST_COMPLETED)
            if description := next(filter(None, (probe.result() for probe in done)), None):
                return description
        problems = {host.address: host.health[environment].problem for host in self._hosts}
        details = "; ".join(f"{address}: {problem.detail}" for address, problem in problems.items())
        # A host that answered, and could not build the image, says more than one that is down.
        code = min((problem.code for problem in problems.values()), key=lambda code: code == "sandbox_unavailable")
        raise SandboxUnavailable(f"no sandbox host can be used. {details}", code=code)

    async def close(self) -> None:
        await asyncio.gather(*(host.sandbox.close() for host in self._hosts))
        if probes := [health.probe for host in self._hosts for health in host.health.values() if health.probe]:
            await asyncio.wait(probes)
