"""Wires a config's plugins together, and carries a request from its first call to its ledger rows."""

import asyncio
import logging
import time
from collections.abc import AsyncIterator, Callable, Mapping
from contextlib import AsyncExitStack, asynccontextmanager
from typing import Any

from passgate import prices
from passgate.checks import Unverifiable
from passgate.config import Config, Route
from passgate.energy.meter import Meter
from passgate.energy.tariff import Tariff
from passgate.engine import obstacles, rows
from passgate.engine.calls import Caller, Calling, Relay
from passgate.engine.checking import Checker
from passgate.engine.loop import Loop
from passgate.engine.planning import plan
from passgate.engine.records import CLIENT_LEFT, Request, Result
from passgate.jobs import SandboxUnavailable
from passgate.ledger.writer import Writer
from passgate.tasks import Attempt

log = logging.getLogger("passgate")


class Gate:
    def __init__(self, config: Config, on_request: Callable[[Mapping[str, Any]], None] | None = None) -> None:
        """Raises LedgerError if the database cannot be opened. `on_request` is shown each request's row."""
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
        self._on_request = on_request
        self.warm = asyncio.Event()

    @asynccontextmanager
    async def running(self) -> AsyncIterator[None]:
        async with AsyncExitStack() as stack:
            self.writer.start()
            stack.push_async_callback(asyncio.to_thread, self.writer.close)
            stack.push_async_callback(self._sandbox.close)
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

    def checker(self, route: Route) -> Checker:
        extras = route.settings.sandbox
        if extras not in self._checkers:
            self._checkers[extras] = Checker(self.config.registry, self._sandbox, extras)
        return self._checkers[extras]

    async def find_tests(self, request: Request, given: str | None, language: str | None) -> None:
        """Set `request.tests`, or say why there are none. Raises ValueError if `given` is not valid."""
        body, route = request.body, self.config.route(request.route)
        assert route
        checker = self.checker(route)
        try:
            if body.get("n") not in (None, 1):
                raise Unverifiable("the request asks for several choices")
            if isinstance(form := body.get("response_format"), dict) and form.get("type") != "text":
                raise Unverifiable("the request asks for JSON")
            request.tests = await asyncio.to_thread(checker.find_tests, body["messages"], given, language)
            request.held = request.tests is not None
            if request.tests is None and route.settings.workspace:
                raise Unverifiable("this version does not test workspaces")
        except Unverifiable as error:
            request.untested_because = str(error)
        except Exception as error:
            if isinstance(error, ValueError) and given is not None:
                raise
            log.exception("looking for the tests of request %s broke", request.id)
            request.untested_because = f"looking for tests broke ({type(error).__name__})"

    async def answer(self, result: Result, relay: Relay | None = None) -> None:
        """Fill in the result. It is in the ledger when this returns, or is cancelled."""
        request = result.request
        route = self.config.route(request.route) if request.path == "chat/completions" else None
        try:
            if route is None:
                await self._pass_through(result, relay)
            else:
                await self.run(route, result, self.caller.call, None if request.held else relay)
        except asyncio.CancelledError as error:
            result.cancelled_because = CLIENT_LEFT if CLIENT_LEFT in error.args else "the proxy shut down"
            raise
        finally:
            row = rows.request_row(result)
            self.writer.write({"requests": [row], "attempts": rows.attempt_rows(result)})
            if self._on_request:
                self._on_request(row)

    async def run(self, route: Route, result: Result, caller: Calling, relay: Relay | None = None) -> None:
        """The one loop, for the proxy and for `passgate eval`. It writes nothing to the ledger."""
        result.policy = route.settings.policy
        checker = self.checker(route)
        await Loop(config=self.config, route=route, caller=caller, checker=checker, result=result, relay=relay).run()

    async def _pass_through(self, result: Result, relay: Relay | None) -> None:
        request = result.request
        name = self.config.first_model(request.name)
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
        finally:
            call.seconds = time.monotonic() - began
        if call.fault and call.fault.status:
            result.client_fault = call.fault
