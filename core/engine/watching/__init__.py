"""Metrics, spans and the request's id in the log."""

from contextlib import AbstractContextManager, nullcontext

from passgate.engine.records import Call, Request, Result
from passgate.jobs import Sandbox


class Watch:
    """One for the life of the process, whatever becomes of its config."""

    def request(self, result: Result) -> AbstractContextManager[None]:
        """Around the answering of a request. The result is whole when this is left, also by cancellation."""
        return nullcontext()

    def attempt(self, request: Request, call: Call) -> AbstractContextManager[None]:
        """Around a call and its check."""
        return nullcontext()

    def sandbox(self, sandbox: Sandbox) -> Sandbox:
        return sandbox

    def close(self) -> None:
        """This may block."""
