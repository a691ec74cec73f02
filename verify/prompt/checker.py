"""From a reply to its verdict."""

import asyncio
import logging
from collections.abc import Awaitable, Sequence
from dataclasses import replace

from passgate.checks import Candidate, Check, Unverifiable, VisibleTests
from passgate.config.schema import RouteSandbox
from passgate.engine.records import Call, Request
from passgate.jobs import Environment, Job, Progress, Sandbox
from passgate.plugins.languages import command
from passgate.policy import Message
from passgate.registry import Registry
from passgate.verify.prompt.conversation_reader import ConversationReader

log = logging.getLogger("passgate")

DEFAULT_LANGUAGE = "python"


async def guarded(checking: Awaitable[Check], request: Request, seconds: float | None) -> Check:
    """No fault of ours may cost the client its reply."""
    try:
        async with asyncio.timeout(seconds):
            return await checking
    except Unverifiable as error:
        reason = str(error)
    except TimeoutError:
        reason = "the limit on seconds was reached during the check"
    except Exception as error:
        log.exception("the check of request %s broke", request.id)
        reason = f"the check broke ({type(error).__name__})"
    return Check(verdict="unverified", reason=reason)


class Checker:
    """Finds tests and judges replies for the routes that share one `sandbox` section."""

    def __init__(self, registry: Registry, sandbox: Sandbox, extras: RouteSandbox) -> None:
        extractors = list(registry.extractors.values())
        self._languages = registry.languages
        self._reader = ConversationReader(self._languages, extractors)
        self._sandbox = sandbox
        self._extras = extras
        self._command = command.Command(extras.test, extras.code_file, extras.tests_file) if extras.test else None
        self._command_reader = ConversationReader({command.NAME: self._command} if self._command else {}, extractors)

    async def prepare(self, progress: Progress) -> str:
        """Other languages' images are built when their first job comes."""
        return await self._sandbox.prepare(self._fitted(self._languages[DEFAULT_LANGUAGE].environment), progress)

    def find_tests(self, messages: Sequence[Message], given: str | None, language: str | None) -> VisibleTests | None:
        try:
            return self._reader.tests(messages, given, language)
        except (Unverifiable, ValueError):
            if not (self._command and given):
                raise
            return self._command_reader.tests(messages, given, command.NAME)

    async def check(self, request: Request, call: Call, earlier: Sequence[Call], seconds: float | None) -> Check:
        return await guarded(self.judge_reply(request, call, earlier), request, seconds)

    async def judge_reply(self, request: Request, call: Call, earlier: Sequence[Call]) -> Check:
        """Also sets `call.candidate`."""
        assert call.reply
        if request.tests is None:
            raise Unverifiable(request.untested_because)
        content = call.reply.content
        if content.calls_tools:
            raise Unverifiable("the reply calls a tool")
        if content.choices > 1:
            raise Unverifiable("the reply has several choices")
        if content.refuses:
            raise Unverifiable("the model declined to answer")
        call.candidate = await self.candidate(content.text, request.tests)
        if call.candidate is None:
            if request.body.get("tools") or request.body.get("functions"):
                raise Unverifiable("the reply holds no code, and the agent writes code through tools")
            return Check(verdict="failed", failure="no_code", reason="the reply holds no code")
        for other in earlier:
            if other.candidate == call.candidate and other.check:
                return replace(other.check, flags=(*other.check.flags, "repeat"))
        return await self.judge(call.candidate, request.tests, request.owner)

    async def candidate(self, text: str, tests: VisibleTests) -> Candidate | None:
        reader = self._command_reader if tests.language == command.NAME else self._reader
        return await asyncio.to_thread(reader.candidate, text, tests)

    async def judge(self, candidate: Candidate, tests: VisibleTests, owner: str = "") -> Check:
        if self._command and tests.language == command.NAME:
            check = await self._run(self._command.job(candidate, tests), owner)
            return replace(check, flags=(*check.flags, "unsealed")) if check.verdict == "passed" else check
        language = self._languages[tests.language]
        check = await self._run(language.job(candidate, tests), owner)
        if not self._command or check.verdict == "failed":
            return check
        # Code shares a process with a command's tests and could fool them, so a command can only add a failure.
        further = await self._run(self._command.job_beside(language, candidate, tests), owner)
        return check if further.verdict == "passed" else further

    async def _run(self, job: Job, owner: str) -> Check:
        return await self._sandbox.run(replace(job, environment=self._fitted(job.environment), owner=owner))

    def _fitted(self, environment: Environment) -> Environment:
        extras = self._extras
        apt = extras.apt if extras.image else (*environment.apt, *extras.apt)
        return replace(environment, image=extras.image or environment.image, apt=apt, pip=environment.pip + extras.pip)
