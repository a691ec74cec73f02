"""Wires a config's plugins together, and carries a request from its first call to its ledger rows."""

import asyncio
import logging
import time
from collections.abc import AsyncIterator, Callable, Iterator, Mapping
from contextlib import AsyncExitStack, asynccontextmanager, contextmanager
from typing import Any

from passgate import prices
from passgate.checks import Unverifiable
from passgate.config import Config, Route
from passgate.energy.meter import Meter
from passgate.energy.tariff import Tariff
from passgate.engine import chaining, obstacles, rows
from passgate.engine.calls import Caller, Calling, Relay
from passgate.engine.checking import Checker
from passgate.engine.done.opening import Opener, suite_of
from passgate.engine.done.sessions import MemoryStore
from passgate.engine.intake import Intake
from passgate.engine.loop import Loop
from passgate.engine.observing import Observer
from passgate.engine.planning import plan
from passgate.engine.records import CLIENT_LEFT, Request, Result
from passgate.jobs import SandboxUnavailable
from passgate.ledger.database import own_files
from passgate.ledger.writer import Writer
from passgate.tasks import Attempt
from passgate.workspace.testing import Workspaces

log = logging.getLogger("passgate")


@contextmanager
def _sparing_the_reply(result: Result) -> Iterator[None]:
    try:
        yield
    except Exception:
        log.exception("the task of request %s could not be remembered", result.request.id)


class Gate:
    def __init__(
        self,
        config: Config,
        on_request: Callable[[Mapping[str, Any]], None] | None = None,
        session: str | None = None,
    ) -> None:
        """Raises LedgerError if the database cannot be opened.

        `on_request` is shown each request's row, and `session` is given to requests that name none.
        """
        registry = config.registry
        self.config = config
        self._providers = {name: make() for name, make in registry.providers.items()}
        self._sandbox = registry.sandboxes[config.sandbox.kind](config.sandbox)
        self.writer = Writer(config.database)
        self._meters = {
            name: Meter(
                name,
                meter.find,
                meter.settings.idle_watts,
                Tariff.of(config.electricity, meter.settings.usd_per_hour),
                self.writer,
            )
            for name, meter in config.meters.items()
        }
        self.caller = Caller(self._providers, self._meters)
        self._checkers = {extras: Checker(registry, self._sandbox, extras) for extras in config.route_sandboxes}
        self._on_request = on_request or (lambda _row: None)
        self._workspaces = Workspaces(self._sandbox, config.sandbox, own_files(config.database))
        self._intake = Intake(registry.agents, Opener(self._workspaces, MemoryStore()), session)
        self._observer = Observer(self.writer, self._on_request)
        self.warm = asyncio.Event()

    @asynccontextmanager
    async def running(self) -> AsyncIterator[None]:
        async with AsyncExitStack() as stack:
            self.writer.start()
            stack.push_async_callback(asyncio.to_thread, self.writer.close)
            stack.push_async_callback(self._sandbox.close)
            stack.push_async_callback(self._workspaces.close)
            stack.push_async_callback(self._observer.close)
            for provider in self._providers.values():
                stack.push_async_callback(provider.close)
            for meter in self._meters.values():
                await asyncio.to_thread(meter.start)
                stack.push_async_callback(asyncio.to_thread, meter.close)
            for model in self.config.models.values():
                prices.price_of(model)  # reads litellm's table now, if it is needed, and not during a request
            warming = asyncio.create_task(self._warm_up())
            warming.add_done_callback(lambda _: self.warm.set())
            stack.callback(warming.cancel)
            yield

    async def _warm_up(self) -> None:
        """Requests are served meanwhile; one that needs something slow waits for it."""
        for checker in list(self._checkers.values()):
            try:
                log.info("sandbox: %s", await checker.prepare(log.info))
            except SandboxUnavailable as error:
                log.warning("no sandbox, so replies will be unverified: %s", error)
        for model in self.config.models.values():
            await self._providers[model.provider_name].prepare()
        for route in self.config.workspace_routes:
            for root in route.workspace.roots if route.workspace else ():
                try:
                    self._workspaces.warm(await self._workspaces.snapshot(root), suite_of(route))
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
        chaining.receive(request)
        await self._intake.take(request, route, self.checker(route), given, language)

    async def answer(self, result: Result, relay: Relay | None = None) -> None:
        """Fill in the result. It is in the ledger when this returns, or is cancelled."""
        request, is_watched = result.request, False
        route = self.config.route(request.route) if request.path == "chat/completions" else None
        try:
            if route is None:
                chaining.receive(request)
                request.session = request.session or self._intake.session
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
            row = rows.request_row(result)
            self.writer.write({"requests": [row], "attempts": rows.attempt_rows(result)})
            if not is_watched:
                self._on_request(row)

    async def run(self, route: Route, result: Result, caller: Calling, relay: Relay | None = None) -> None:
        """The one loop, for the proxy and for `passgate eval`. It writes nothing to the ledger."""
        result.policy, follower = route.settings.policy, result.request.follower
        judge = follower or self.checker(route)
        loop = Loop(config=self.config, route=route, caller=caller, checker=judge, result=result, relay=relay)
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
        follower, result.policy = result.request.follower, "single"
        await self._pass_through(result, route.models[0] if route.models else result.request.name, relay)
        if follower and result.reply:
            with _sparing_the_reply(result):
                await follower.pass_on(result.reply)
        return self._observer.watch(result, follower or self.checker(route))

    async def _pass_through(self, result: Result, name: str, relay: Relay | None) -> None:
        request = result.request
        model = self.config.model(name)
        assert model
        messages = request.body["messages"] if request.path == "chat/completions" else ()
        call = plan(request, Attempt(name, messages), model)
        call.passes_through = True
        result.client_fault = obstacles.overflow(call) if request.path != "embeddings" else None
        if result.client_fault:
            return
        result.calls.append(call)
        began = time.monotonic()
        try:
            await self.caller.call(request, call, relay)
            chaining.adopt_cost(call)
        finally:
            call.seconds = time.monotonic() - began
        if call.fault and call.fault.status:
            result.client_fault = call.fault
