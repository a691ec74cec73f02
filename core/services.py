"""The one place where a config's services are made and wired together."""

import asyncio
import copy
import logging
from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, asynccontextmanager, suppress
from dataclasses import dataclass, field
from functools import partial
from typing import Any, cast

from pydantic import SecretStr

from passgate.checks import Unverifiable
from passgate.config import Config
from passgate.config.loader import MeterConfig
from passgate.engine.gate import Gate, OnRequest
from passgate.jobs import SandboxUnavailable, headings_to
from passgate.ledger.database import own_files, spool_of
from passgate.ledger.retention_schedule import RetentionSchedule
from passgate.ledger.task_charges import TaskCharges
from passgate.ledger.writer import Writer
from passgate.metering import prices
from passgate.metering.energy.call_meter import CallMeter
from passgate.metering.energy.meter import Meter
from passgate.metering.energy.tariff import Tariff
from passgate.plugins.meters import remote
from passgate.service_registry import ServiceRegistry
from passgate.telemetry import log_redaction
from passgate.telemetry.hub import Telemetry
from passgate.upstream.caller import Caller
from passgate.upstream.load_balancer import LoadBalancer
from passgate.upstream.model_memory import ModelMemory
from passgate.verify.selection import VerifierSelector
from passgate.verify.task import session_stores
from passgate.verify.task.task_loader import TaskLoader
from passgate.verify.workspace.blob_store import RENEW_SECONDS, BlobStore
from passgate.verify.workspace.snapshot_store import SnapshotStore
from passgate.verify.workspace.workspaces import Workspaces

log = logging.getLogger("passgate")


FIRST_WORKER = 0


@dataclass(frozen=True, kw_only=True)
class Worker:
    """One of the processes of `serve --workers`."""

    number: int
    sockets: tuple[str, ...]
    """Where each listens for the others."""
    secret: bytes = field(repr=False)
    """They all have it, and it is never written down."""

    @property
    def is_first(self) -> bool:
        """It alone watches repositories, counts calls against a `concurrency`, and knows whose a stored reply is."""
        return self.number == FIRST_WORKER


class Services:
    """They serve one config. A changed config gets a `successor`, which shares whatever has not changed."""

    def __init__(
        self,
        config: Config,
        on_request: OnRequest | None = None,
        session: str | None = None,
        earlier: ServiceRegistry | None = None,
        worker: Worker | None = None,
    ) -> None:
        """Raises LedgerError if the database cannot be opened.

        `on_request` is shown each request's row, and `session` is given to requests that name none.
        """
        self.config, plugins = config, config.registry
        self._shared = shared = ServiceRegistry(earlier)
        self.worker = worker
        self.warm = asyncio.Event()
        self._retry: asyncio.Task[None] | None = None
        self.telemetry = shared.get("telemetry", Telemetry, close=_close_in_thread)
        self.writer = shared.get("writer", partial(Writer, config.database), start=_start, close=_close_in_thread)
        self._retention = shared.get("retention", partial(RetentionSchedule, self.writer.engine), close=_close)

        make_sandbox = plugins.sandboxes[config.sandbox.kind]
        sandbox_key = (make_sandbox, config.sandbox)
        self.sandbox = shared.get(
            sandbox_key, lambda: self.telemetry.instrument(make_sandbox(config.sandbox)), close=_close
        )
        hidden = (*own_files(config.database), *config.secret_files)
        make_blobs = partial(BlobStore, spool_of(self.writer.engine.url) / "snapshots")
        self._blobs = shared.get("blobs", make_blobs, close=_close_in_thread)
        snapshots = shared.get("snapshots", partial(SnapshotStore, self._blobs))
        toolchains = plugins.toolchains
        kinds = tuple((name, id(type(toolchain))) for name, toolchain in toolchains.items())
        make_workspaces = partial(Workspaces, self.sandbox, config.sandbox, toolchains, hidden, snapshots)
        self.workspaces = shared.get(("workspaces", sandbox_key, hidden, kinds), make_workspaces, close=_close)
        make_store = partial(session_stores.for_ledger, self.writer.engine, has_workers=worker is not None)
        store = shared.get("sessions", make_store, close=_close)
        secret = worker.secret if worker else None
        own_store = shared.get("own sessions", partial(session_stores.for_this_process, store, secret))
        keyless_store = own_store if config.privacy.store_text is False else store
        self.verifiers = VerifierSelector(plugins, self.sandbox, TaskLoader(self.workspaces, store, keyless_store))

        self._providers = {
            name: shared.get((name, make), make, close=_close) for name, make in plugins.providers.items()
        }
        meters = {name: self._meter(name, meter) for name, meter in config.meters.items()}
        self.load_balancer = shared.get("load balancer", LoadBalancer)
        caller = Caller(self._providers, meters, self.load_balancer, shared.get("model memory", ModelMemory))

        self.gate = Gate(
            config=config,
            choose_verifier=self.verifiers.choose,
            call_model=caller.call,
            writer=self.writer,
            telemetry=self.telemetry,
            task_charges=shared.get("task charges", partial(TaskCharges, self.writer.engine), close=_close),
            on_request=on_request,
            default_session=session,
        )

    def _meter(self, name: str, meter: MeterConfig) -> CallMeter:
        tariff = Tariff.of(self.config.electricity, meter.settings.usd_per_hour)
        hidden = tuple(value for _, value in meter.settings if isinstance(value, SecretStr))  # the JSON has stars
        key = ("meter", name, meter.settings.model_dump_json(), hidden, self.config.electricity)

        def make() -> CallMeter:
            if self.config.registry.meters[meter.settings.kind] is not remote.find:
                return Meter(name, meter.find, meter.settings.idle_watts, tariff, self.writer)
            from passgate.metering.energy.remote_meter import RemoteMeter  # its schemas take time to build

            return RemoteMeter(name, cast(remote.MeterClient, meter.find()[0]), tariff, self.writer)

        shared: CallMeter = self._shared.get(key, make, start=_start, close=_close_in_thread)
        return shared

    def with_gate(self, gate: Gate) -> "Services":
        """The same running services, behind another gate and its config."""
        other = copy.copy(self)
        other.gate, other.config = gate, gate.config
        return other

    def successor(self, config: Config) -> "Services":
        return Services(config, self.gate.on_request, self.gate.default_session, self._shared, self.worker)

    @asynccontextmanager
    async def running(self) -> AsyncIterator[None]:
        log_redaction.install()
        async with AsyncExitStack() as stack:
            await self._shared.enter(stack)
            stack.push_async_callback(self.gate.close)
            for model in self.config.models.values():
                # This reads litellm's table now, if it is needed, and not during a request.
                await asyncio.to_thread(prices.price_of, model)
            self.load_balancer.adopt(self.config.models)  # only now, when nothing can refuse this config
            self._retention.keep_text_for(self.config.privacy.retention_days)
            if self.config.privacy.store_text is not None:
                log_redaction.withhold_text(not self.config.privacy.store_text)
            warming = asyncio.create_task(self._warm_up())
            warming.add_done_callback(lambda _: self.warm.set())
            stack.callback(warming.cancel)
            stack.callback(lambda: self._retry and self._retry.cancel())
            stack.callback(asyncio.create_task(self._collect_snapshots()).cancel)
            yield

    async def _collect_snapshots(self) -> None:
        while True:
            await asyncio.to_thread(self._blobs.collect)
            await asyncio.sleep(RENEW_SECONDS)

    def lacks_required_sandbox(self) -> bool:
        """Whether a route that serves only tested code cannot test. It then tries again, as no request may come."""
        routes = (route.settings for route in self.config.routes.values())
        is_required = any(each.on_failure == "error" and each.mode == "enforce" for each in routes)
        is_lacking = is_required and self.sandbox.is_usable is False
        if is_lacking and (self._retry is None or self._retry.done()):
            self._retry = asyncio.create_task(self._retry_sandbox())
        return is_lacking

    async def _retry_sandbox(self) -> None:
        with suppress(SandboxUnavailable):
            await self.verifiers.checker(self.config.route_sandboxes[0]).prepare(headings_to(log.info))

    async def _warm_up(self) -> None:
        """Requests are served meanwhile; one that needs something slow waits for it."""
        for extras in self.config.route_sandboxes:
            try:
                log.info("sandbox: %s", await self.verifiers.checker(extras).prepare(headings_to(log.info)))
            except SandboxUnavailable as error:
                log.warning("no sandbox, so replies will be unverified: %s", error)
        for model in self.config.models.values():
            for each in model.deployed:
                await self._providers[each.provider_name].prepare()
        for route in self.config.workspace_routes if self.worker is None or self.worker.is_first else ():
            for root in route.workspace.roots if route.workspace else ():
                try:
                    self.workspaces.warm(await self.workspaces.snapshot(root), route.suite())
                except Unverifiable as error:
                    log.warning("the workspace cannot be tested: %s", error)


async def _start(service: Any) -> None:
    await asyncio.to_thread(service.start)


async def _close(service: Any) -> None:
    await service.close()


async def _close_in_thread(service: Any) -> None:
    await asyncio.to_thread(service.close)
