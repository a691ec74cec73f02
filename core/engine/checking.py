"""From a reply to its verdict."""

import asyncio
import logging
from collections.abc import Mapping, Sequence
from dataclasses import replace

from passgate.checks import Check, Unverifiable
from passgate.engine.records import Call, Request
from passgate.jobs import Language, Sandbox
from passgate.reading import Reader

log = logging.getLogger("passgate")


class Checker:
    def __init__(self, reader: Reader, languages: Mapping[str, Language], sandbox: Sandbox) -> None:
        self._reader = reader
        self._languages = languages
        self._sandbox = sandbox

    async def check(self, request: Request, call: Call, earlier: Sequence[Call], seconds: float | None) -> Check:
        """Also sets `call.candidate`. No fault of ours may cost the client its reply."""
        try:
            async with asyncio.timeout(seconds):
                return await self._check(request, call, earlier)
        except Unverifiable as error:
            reason = str(error)
        except TimeoutError:
            reason = "the limit on seconds was reached during the check"
        except Exception as error:
            log.exception("the check of request %s broke", request.id)
            reason = f"the check broke ({type(error).__name__})"
        return Check(verdict="unverified", reason=reason)

    async def _check(self, request: Request, call: Call, earlier: Sequence[Call]) -> Check:
        assert call.reply
        if request.tests is None:
            raise Unverifiable(request.untested_because)
        content = call.reply.content
        if content.calls_tools:
            raise Unverifiable("the reply calls a tool")
        if content.refuses:
            raise Unverifiable("the model declined to answer")
        call.candidate = await asyncio.to_thread(self._reader.candidate, content.text, request.tests)
        if call.candidate is None:
            if request.body.get("tools") or request.body.get("functions"):
                raise Unverifiable("the reply holds no code, and the agent writes code through tools")
            return Check(verdict="failed", failure="no_code", reason="the reply holds no code")
        for other in earlier:
            if other.candidate == call.candidate and other.check:
                return replace(other.check, flags=(*other.check.flags, "repeat"))
        job = self._languages[request.tests.language].job(call.candidate, request.tests)
        return await self._sandbox.run(job)
