"""Decides, before any model is called, what a request's reply will be tested against."""

import asyncio
import logging
from collections.abc import Mapping
from dataclasses import dataclass, field

from passgate.checks import Unverifiable
from passgate.config import Route
from passgate.engine.records import Request
from passgate.verify.prompt.checker import Checker
from passgate.verify.task import directives
from passgate.verify.task.task_loader import TaskLoader
from passgate.verify.turns.agent import Agent
from passgate.verify.turns.turn import Turn, text_of

log = logging.getLogger("passgate")


@dataclass(frozen=True)
class Intake:
    agents: Mapping[str, Agent]
    opener: TaskLoader
    session: str | None
    """For requests that name none."""
    generic: Agent = field(default_factory=Agent)

    async def take(
        self, request: Request, route: Route, checker: Checker, given: str | None, language: str | None
    ) -> None:
        """Raises ValueError if `given` is not valid."""
        request.mode = route.settings.mode
        try:
            await self._take(request, route, checker, given, language)
        except Unverifiable as error:
            request.untested_because = str(error)
        except Exception as error:
            if isinstance(error, ValueError) and given is not None:
                raise
            log.exception("looking for the tests of request %s broke", request.id)
            request.untested_because = f"looking for tests broke ({type(error).__name__})"
        may_fail = request.tests is not None or bool(request.follower and request.follower.holds)
        request.held = may_fail and request.mode == "enforce"

    async def _take(
        self, request: Request, route: Route, checker: Checker, given: str | None, language: str | None
    ) -> None:
        params = {key: value for key, value in request.body.items() if key != "messages"}
        turn = Turn(messages=request.body["messages"], params=params, headers=request.client_headers)
        request.agent = next((name for name, agent in self.agents.items() if agent.recognises(turn)), None)
        agent = self.agents[request.agent] if request.agent else self.generic
        request.session = request.session or (agent.session(turn) or "")[:256] or self.session
        _rule_out(request, edits_files=given is None and bool(route.settings.workspace and turn.params.get("tools")))
        if given is None and agent.is_side_request(turn):
            raise Unverifiable("a side request, such as for a title or a summary")
        if given is None and route.settings.workspace:
            request.follower = await self.opener.follow(request, route.settings, agent, turn, checker)
            is_known_editor = request.agent and request.follower.in_text
            if request.follower.thread.task.skipped or is_known_editor or _asks_for_json(request):
                return
        elif given is None and directives.skips_the_gate(text_of(turn.messages[-1])):
            raise Unverifiable(f"the prompt says {directives.SKIP_WORD}")
        request.tests = await asyncio.to_thread(checker.find_tests, turn.messages, given, language)


def _rule_out(request: Request, *, edits_files: bool) -> None:
    if request.is_chained:
        raise Unverifiable("a passgate nearer the agent gates this request")
    if request.body.get("n") not in (None, 1):
        raise Unverifiable("the request asks for several choices")
    if _asks_for_json(request) and not edits_files:
        raise Unverifiable("the request asks for JSON")


def _asks_for_json(request: Request) -> bool:
    return isinstance(form := request.body.get("response_format"), dict) and form.get("type") != "text"
