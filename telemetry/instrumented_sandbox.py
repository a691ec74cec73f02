"""A sandbox whose jobs are timed and traced."""

import time
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from dataclasses import replace
from typing import TYPE_CHECKING

from passgate.checks import Check
from passgate.jobs import Environment, Job, Progress, Sandbox
from passgate.telemetry import request_context
from passgate.telemetry.metrics import Counts

if TYPE_CHECKING:
    from passgate.telemetry.tracing import Tracing


class InstrumentedSandbox:
    def __init__(self, inner: Sandbox, counts: Counts, tracing: "Tracing | None") -> None:
        self._inner = inner
        self._counts = counts
        self._tracing = tracing

    @property
    def waiting(self) -> int | None:
        """Jobs that have no box yet. A plugin's sandbox does not say."""
        return getattr(self._inner, "waiting", None)

    @property
    def is_usable(self) -> bool | None:
        return getattr(self._inner, "is_usable", None)

    async def prepare(self, environment: Environment, progress: Progress) -> str:
        with _lent_visit():
            return await self._inner.prepare(environment, progress)

    async def run(self, job: Job) -> Check:
        began = time.monotonic()
        self._counts.jobs_in_flight += 1
        try:
            with _lent_visit(), self._tracing.job(job) if self._tracing else nullcontext() as note:
                check = await self._inner.run(job)
                if note:
                    note(check)
                return check
        finally:
            self._counts.jobs_in_flight -= 1
            kind = "workspace" if job.environment.workspace else "code"
            self._counts.job_seconds[kind,].add(time.monotonic() - began)

    async def close(self) -> None:
        await self._inner.close()


@contextmanager
def _lent_visit() -> Iterator[None]:
    """A box outlives the job that started it, and what it logs later is not that request's."""
    lent = replace(request_context.current.get() or request_context.RequestContext())
    token = request_context.current.set(lent)
    try:
        yield
    finally:
        lent.request_id = lent.client_headers = lent.span = None
        request_context.current.reset(token)
