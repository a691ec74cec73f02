"""A sandbox whose jobs are timed and traced."""

import time
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from dataclasses import replace
from typing import TYPE_CHECKING

from passgate.checks import Check
from passgate.jobs import Environment, Job, Progress, Sandbox
from passgate.telemetry import request_context
from passgate.telemetry.metrics import Metrics

if TYPE_CHECKING:
    from passgate.telemetry.tracing import Tracing


class InstrumentedSandbox:
    def __init__(self, inner: Sandbox, metrics: Metrics, tracing: "Tracing | None") -> None:
        self._inner = inner
        self._metrics = metrics
        self._tracing = tracing

    @property
    def waiting(self) -> int | None:
        """Jobs that have no box yet. A plugin's sandbox does not say."""
        return getattr(self._inner, "waiting", None)

    @property
    def is_usable(self) -> bool | None:
        return getattr(self._inner, "is_usable", None)

    async def prepare(self, environment: Environment, progress: Progress) -> str:
        with _borrowed_context():
            return await self._inner.prepare(environment, progress)

    async def run(self, job: Job) -> Check:
        began = time.monotonic()
        self._metrics.jobs_in_flight += 1
        try:
            with _borrowed_context(), self._tracing.job(job) if self._tracing else nullcontext() as note:
                check = await self._inner.run(job)
                if note:
                    note(check)
                return check
        finally:
            self._metrics.jobs_in_flight -= 1
            kind = "workspace" if job.environment.workspace else "code"
            self._metrics.job_seconds[kind,].add(time.monotonic() - began)

    async def close(self) -> None:
        await self._inner.close()


@contextmanager
def _borrowed_context() -> Iterator[None]:
    """A box outlives the job that started it, and what it logs later is not that request's."""
    borrowed = replace(request_context.current.get() or request_context.RequestContext())
    token = request_context.current.set(borrowed)
    try:
        yield
    finally:
        borrowed.request_id = borrowed.client_headers = borrowed.span = None
        request_context.current.reset(token)
