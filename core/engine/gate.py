"""Wires a config's plugins together, and carries a request from its first call to its ledger rows."""

import asyncio
import logging
from collections.abc import AsyncIterator, Callable, Iterator, Mapping
from contextlib import AsyncExitStack, asynccontextmanager, contextmanager
from functools import partial
from typing import Any

from passgate.checks import Unverifiable
from passgate.config import Config, Route
from passgate.config.loader import MeterConfig
from passgate.engine import chaining, ledger_rows, privacy
from passgate.engine.attempt_runner import AttemptRunner
from passgate.engine.loop import Loop
from passgate.engine.observe_mode import Observer
from passgate.engine.passthrough import pass_through
from passgate.engine.records import CLIENT_LEFT, Request, Result
from passgate.jobs import SandboxUnavailable, headings_to
from passgate.ledger.database import own_files
from passgate.ledger.spool import Entry
from passgate.ledger.writer import Writer
from passgate.metering import prices
from passgate.metering.energy.meter import Meter
from passgate.metering.energy.tariff import Tariff
from passgate.service_registry import ServiceRegistry
from passgate.telemetry import Telemetry, log_redaction
from passgate.upstream.caller import Caller, Calling, Relay
from passgate.upstream.load_balancer import LoadBalancer
from passgate.upstream.wire.reasoning_cache import ReasoningCache
from passgate.verify.prompt.checker import Checker
from passgate.verify.selection import Intake
from passgate.verify.task import session_stores
from passgate.verify.task.task_loader import TaskLoader
from passgate.verify.workspace.snapshot_cache import SnapshotCache
from passgate.verify.workspace.workspaces import Workspaces

log = logging.getLogger("passgate")

OnRequest = Callable[[Mapping[str, Any]], None]


class Gate:
    """It serves one config. A changed config gets a `successor`, which shares whatever has not changed."""

    def __init__(
        self,
        config: Config,
        on_request: OnRequest | None = None,
        session: str | None = None,
        earlier: ServiceRegistry | None = None,
    ) -> None:
        """Raises LedgerError if the database cannot be opened.

        `on_request` is shown each request's row, and `session` is given to requests that name none.
        """
        registry, self.config = config.registry, config
        self._parts = parts = ServiceRegistry(earlier)
        self._on_request, self._session = on_request, session
        self.watch = parts.get("watch", Telemetry, close=_close_in_thread)
        self.writer = parts.get("writer", partial(Writer, config.database), start=_start, close=_close_in_thread)
        self._retention = parts.get("retention", partial(privacy.Retention, self.writer), close=_close)
        make_sandbox = registry.sandboxes[config.sandbox.kind]
        sandbox_key = (make_sandbox, config.sandbox)
        self._sandbox = parts.get(sandbox_key, lambda: self.watch.sandbox(make_sandbox(config.sandbox)), close=_close)
        self.sandbox = self._sandbox
        hidden = (*own_files(config.database), *config.secret_files)
        baselines = parts.get("snapshots", SnapshotCache)  # without its own, a task under way could weaken its tests
        toolchains = registry.toolchains
        kinds = tuple((name, id(type(toolchain))) for name, toolchain in toolchains.items())
        make_workspaces = partial(Workspaces, self._sandbox, config.sandbox, toolchains, hidden, baselines)
        self.workspaces = parts.get(("workspaces", sandbox_key, hidden, kinds), make_workspaces, close=_close)
        self._providers = {
            name: parts.get((name, make), make, close=_close) for name, make in registry.providers.items()
        }
        meters = {name: self._meter(name, meter) for name, meter in config.meters.items()}
        self.deployments = parts.get("deployments", LoadBalancer)
        self.caller = Caller(self._providers, meters, self.deployments, parts.get("thoughts", ReasoningCache))
        self._checkers = {extras: Checker(registry, self._sandbox, extras) for extras in config.route_sandboxes}
        store = parts.get("sessions", partial(session_stores.for_ledger, self.writer.engine))
        unsealed = (
            parts.get("own sessions", session_stores.MemoryStore) if config.privacy.store_text is False else store
        )
        self._intake = Intake(registry.agents, TaskLoader(self.workspaces, store, unsealed), session)
        self._observer = Observer(self._record)
        self.warm = asyncio.Event()
        self._under_way = 0

    def _meter(self, name: str, meter: MeterConfig) -> Meter:
        tariff = Tariff.of(self.config.electricity, meter.settings.usd_per_hour)
        key = ("meter", name, meter.settings.model_dump_json(), self.config.electricity)
        make = partial(Meter, name, meter.find, meter.settings.idle_watts, tariff, self.writer)
        running: Meter = self._parts.get(key, make, start=_start, close=_close_in_thread)
        return running

    @property
    def is_idle(self) -> bool:
        return not (self._under_way or self._observer.is_busy)

    def successor(self, config: Config) -> "Gate":
        return Gate(config, self._on_request, self._session, self._parts)

    @asynccontextmanager
    async def running(self) -> AsyncIterator[None]:
        log_redaction.install()
        async with AsyncExitStack() as stack:
            await self._parts.enter(stack)
            stack.push_async_callback(self._observer.close)
            for model in self.config.models.values():
                # This reads litellm's table now, if it is needed, and not during a request.
                await asyncio.to_thread(prices.price_of, model)
            self.deployments.adopt(self.config.models)  # only now, when nothing can refuse this config
            self._retention.adopt(self.config)
            warming = asyncio.create_task(self._warm_up())
            warming.add_done_callback(lambda _: self.warm.set())
            stack.callback(warming.cancel)
            yield

    async def _warm_up(self) -> None:
        """Requests are served meanwhile; one that needs something slow waits for it."""
        for checker in list(self._checkers.values()):
            try:
                log.info("sandbox: %s", await checker.prepare(headings_to(log.info)))
            except SandboxUnavailable as error:
                log.warning("no sandbox, so replies will be unverified: %s", error)
        for model in self.config.models.values():
            for each in model.deployed:
                await self._providers[each.provider_name].prepare()
        for route in self.config.workspace_routes:
            for root in route.workspace.roots if route.workspace else ():
                try:
                    self.workspaces.warm(await self.workspaces.snapshot(root), route.suite())
                except Unverifiable as error:
                    log.warning("the workspace cannot be tested: %s", error)

    def checker(self, route: Route) -> Checker:
        extras = route.settings.sandbox
        if extras not in self._checkers:
            self._checkers[extras] = Checker(self.config.registry, self._sandbox, extras)
        return self._checkers[extras]

    async def find_tests(self, request: Request, given: str | None, language: str | None) -> None:
        """Find what will test the reply, or say why nothing will. Raises ValueError if `given` is not valid."""
        route = self.config.route(request.route)
        assert route
        privacy.receive(self.config, request)
        chaining.receive(request)
        self._under_way += 1
        try:
            with self.watch.intake(request):
                await self._intake.take(request, route, self.checker(route), given, language)
        finally:
            self._under_way -= 1

    async def answer(self, result: Result, relay: Relay | None = None) -> None:
        """Fill in the result. It is in the ledger when this returns, or is cancelled."""
        request, is_watched = result.request, False
        privacy.receive(self.config, request)
        route = self.config.route(request.route) if request.path == "chat/completions" else None
        self._under_way += 1
        with self.watch.request(result):
            try:
                if route is None:
                    chaining.receive(request)
                    request.session = request.session or self._session
                    await self._pass_through(result, self.config.first_model(request.name), relay)
                elif request.mode == "observe":
                    is_watched = await self._observe(route, result, relay)
                else:
                    chaining.announce(request)
                    await self.run(route, result, self.caller.call, None if request.held else relay)
            except asyncio.CancelledError as error:
                result.cancelled_because = CLIENT_LEFT if CLIENT_LEFT in error.args else "the proxy shut down"
                raise
            finally:
                self._under_way -= 1
                row = ledger_rows.request_row(result)
                entry = {"requests": [row], "attempts": ledger_rows.attempt_rows(result)}
                self._record(result, entry, None if is_watched else row)

    def _record(self, result: Result, entry: Entry, shown: dict[str, Any] | None) -> None:
        privacy.scrub(self.config, result, entry, shown)
        self.writer.write(entry)
        self.watch.counts.add(result, entry, is_final=bool(shown), is_named_by_client=bool(self.config.upstream))
        if shown and self._on_request:
            self._on_request(shown)

    async def run(self, route: Route, result: Result, caller: Calling, relay: Relay | None = None) -> None:
        """The one loop, for the proxy and for `passgate eval`. It writes nothing to the ledger."""
        request, follower = result.request, result.request.follower
        result.policy, result.policy_version = route.settings.policy, route.version
        judge = follower or self.checker(route)
        attempter = AttemptRunner(
            config=self.config, route=route, caller=caller, judge=judge, watch=self.watch, result=result, relay=relay
        )
        loop = Loop(attempter=attempter, may_race=follower.may_race if follower else request.tests is not None)
        if follower is None:
            await loop.run()
            return
        if follower.needs_a_call:
            loop.resumption = follower.resumption()
            await loop.run()
        with _sparing_the_reply(result):
            await follower.finish(result, loop.answered)

    async def _observe(self, route: Route, result: Result, relay: Relay | None) -> bool:
        """Whether a verdict is still to come."""
        follower, result.policy, result.policy_version = result.request.follower, "single", route.version
        await self._pass_through(result, route.models[0] if route.models else result.request.name, relay)
        if follower and result.reply:
            with _sparing_the_reply(result):
                await follower.pass_on(result.reply)
        return self._observer.watch(result, follower or self.checker(route))

    async def _pass_through(self, result: Result, name: str, relay: Relay | None) -> None:
        await pass_through(self.config, self.caller.call, self.watch, result, name, relay)


@contextmanager
def _sparing_the_reply(result: Result) -> Iterator[None]:
    try:
        yield
    except Exception:
        log.exception("the task of request %s could not be remembered", result.request.id)


async def _start(part: Any) -> None:
    await asyncio.to_thread(part.start)


async def _close(part: Any) -> None:
    await part.close()


async def _close_in_thread(part: Any) -> None:
    await asyncio.to_thread(part.close)
