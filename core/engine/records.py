"""A request as the engine sees it, and what became of it."""

import secrets
import time
from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property
from operator import attrgetter
from typing import TYPE_CHECKING, Any, Literal

from passgate.checks import Candidate, Check, Verdict, VisibleTests, failure_rank
from passgate.metering.billing import Bill
from passgate.metering.energy.spans import Energy
from passgate.metering.tokens import Usage, estimate_prompt
from passgate.policy import Action, Attempt, Cost
from passgate.providers import ModelSettings, Price
from passgate.upstream.faults import Fault
from passgate.upstream.replies import Reply
from passgate.upstream.wire import Origin

if TYPE_CHECKING:
    from passgate.engine.accounts import Account
    from passgate.verify.task.verifier import TaskVerifier

CLIENT_LEFT = "the client left"
_FIGURES = {
    "seconds": attrgetter("seconds"),
    "usd": attrgetter("bill.usd"),
    **{name: attrgetter(f"usage.{name}") for name in ("prompt_tokens", "cached_tokens", "completion_tokens")},
    **{name: attrgetter(f"energy.{name}") for name in ("joules", "gross_joules")},
}


@dataclass(frozen=True, kw_only=True)
class Assignment:
    """A request's place in an experiment: a run offline, and a unit and its chance when live."""

    experiment: str
    arm: str
    run: int | None = None
    unit: str | None = None
    probability: float | None = None


@dataclass(kw_only=True)
class Request:
    name: str
    """The route or model that the client asked for."""
    body: Mapping[str, Any]
    """What the client sent, less `model` and `passgate`. Other APIs' conversations are in Chat's form."""
    path: str = "chat/completions"
    origin: Origin | None = None
    client_headers: Mapping[str, str] = field(default_factory=dict)
    headers: Mapping[str, str] = field(default_factory=dict)
    """Those that go upstream."""
    query: str = ""
    """A query string that goes upstream."""
    tests: VisibleTests | None = None
    untested_because: str = "no visible tests"
    held: bool = False
    """The reply may have to be taken back, so none of it goes out until it is judged."""
    account: "Account | None" = None
    """None where the proxy has no keys."""
    mode: Literal["enforce", "observe"] | None = None
    is_chained: bool = False
    """It comes from another passgate, which gates it."""
    agent: str | None = None
    follower: "TaskVerifier | None" = None
    task: str | None = None
    prompt: str | None = None
    """On a workspace route: the id of the agent's task, and the user's words that began it."""
    task_id: str | None = None
    tags: Mapping[str, str] = field(default_factory=dict)
    session: str | None = None
    assignment: Assignment | None = None
    optional_params: frozenset[str] = frozenset()
    """Those that any model may reject without failing the request."""
    id: str = field(default_factory=lambda: secrets.token_hex(10))
    started_at: float = field(default_factory=time.time)
    clock: float = field(default_factory=time.monotonic)

    @property
    def route(self) -> str:
        return self.assignment.arm if self.assignment else self.name

    @property
    def owner(self) -> str:
        """Whose sandboxes and sessions it may use."""
        return self.account.name if self.account else ""

    @property
    def elapsed(self) -> float:
        return time.monotonic() - self.clock


@dataclass(kw_only=True)
class Call:
    """One attempt. It is filled in as it goes, so that a cancelled one is still accounted for."""

    number: int
    attempt: Attempt
    model: ModelSettings
    action: Action
    params: dict[str, Any]
    """What is sent beside the model and the messages."""
    droppable: frozenset[str] = frozenset()
    """Parameters to leave out if the model rejects them."""
    most_tokens: int | None = None
    """The longest reply that the limits can pay for."""
    most_seconds: float | None = None
    passes_through: bool = False
    is_gathered: bool = False
    """It is asked for as a stream, so that what it has cost is known if it is cancelled, and is served whole."""
    price: Price | None = None
    started_at: float = field(default_factory=time.time)

    choices: tuple[ModelSettings, ...] = ()
    """The deployments that may serve it, if not all. Once it is sent, `model` is the one that it went to."""
    refusals: dict[str | None, Fault] = field(default_factory=dict)
    """By deployment: those that cost nothing, after which it went on to the next."""
    trace_headers: dict[str, str] = field(default_factory=dict)
    """They name this attempt's span, and go upstream in place of the client's."""
    deployment: str | None = None
    sent_at: float | None = None
    """After any wait for a budget or a deployment, in seconds since the epoch."""
    cancelled_because: str | None = None
    accepted: Mapping[str, str] | None = None
    """The upstream's headers, once it has taken the call on."""
    relayed: bool = False
    """Part of the reply has gone to the client, so no other attempt can be served."""
    reply: Reply | None = None
    fault: Fault | None = None
    usage: Usage = field(default_factory=Usage)
    energy: Energy = field(default_factory=Energy)
    energy_source: str | None = None
    bill: Bill = field(default_factory=Bill)
    seconds: float = 0.0
    candidate: Candidate | None = None
    check: Check | None = None
    tested_in: Literal["workspace", "agent"] | None = None
    is_kept: bool = False
    """What was tested is on disk."""
    is_final: bool = False
    """No attempt may follow it, even if it fails."""
    borrowed_from: str | None = None
    """The request that paid for it: another arm's first attempt, or an upstream passgate's."""

    @cached_property
    def prompt_estimate(self) -> int:
        return estimate_prompt({**self.params, "messages": self.attempt.messages})

    @property
    def is_streamed(self) -> bool:
        return self.is_gathered or bool(self.params.get("stream"))

    @property
    def context(self) -> int | None:
        """The smallest that it may have to fit."""
        return min((each.context for each in self.choices or self.model.deployed if each.context), default=None)

    @property
    def cost(self) -> Cost:
        return Cost(
            prompt_tokens=self.usage.prompt_tokens,
            cached_tokens=self.usage.cached_tokens,
            completion_tokens=self.usage.completion_tokens,
            usd=self.bill.usd,
            joules=self.energy.joules,
            seconds=self.seconds,
        )


@dataclass(kw_only=True)
class Result:
    request: Request
    policy: str | None = None
    """None for a request that is passed through."""
    policy_version: str | None = None
    calls: list[Call] = field(default_factory=list)
    winner: Call | None = None
    """Of attempts that ran at once."""
    client_fault: Fault | None = None
    """An error that is the client's own, to be returned unchanged."""
    stopped_because: str | None = None
    """Why the policy's last wish was not carried out."""
    cancelled_because: str | None = None
    own_reply: Reply | None = None
    """What the client gets in place of any attempt's reply, such as a call that runs the tests."""
    own_check: Check | None = None
    """The verdict on a claim from an earlier request, which is now served."""
    free_like: Cost | None = None
    """With no call, nothing is spent of whatever was measured for that claim."""
    reported: str | None = None
    bounces: int | None = None

    @property
    def check(self) -> Check | None:
        return self.own_check or (self.served.check if self.served else None)

    @property
    def reply(self) -> Reply | None:
        return self.own_reply or (self.served.reply if self.served else None)

    @property
    def is_summarised(self) -> bool:
        """Whether the reply carries the `passgate` object."""
        return self.request.is_chained or (self.policy is not None and self.request.mode != "observe")

    @property
    def served(self) -> Call | None:
        if self.winner:
            return self.winner
        answered = [call for call in self.calls if call.reply and not call.cancelled_because]
        if not answered or answered[-1].check is None or answered[-1].check.verdict != "failed":
            return answered[-1] if answered else None
        if answered[-1].is_kept:  # the claims are all about one tree, so the last that says anything is served
            return next((call for call in reversed(answered) if _says_anything(call)), answered[-1])
        models = [call.attempt.model for call in answered]

        def merit(call: Call) -> tuple[bool, int, int, int]:
            assert call.check
            rank = failure_rank(call.check.failure)
            # Among equals, a later model is the stronger, and its first reply is the least contorted.
            return (
                call.check.failure != "tampered",
                call.check.tests_passed,
                -rank,
                models.index(call.attempt.model),
            )

        return max(answered, key=merit)

    @property
    def verdict(self) -> Verdict | None:
        if self.policy is None or self.cancelled_because or self.client_fault:
            return None
        if check := self.check:
            return check.verdict
        return "failed" if self.request.tests else "unverified"

    @property
    def reason(self) -> str | None:
        if self.cancelled_because:
            return f"cancelled: {self.cancelled_because}"
        if self.reply:
            return self.check.reason if self.check else None
        fault = self.client_fault or (self.calls[-1].fault if self.calls else None)
        return fault.message if fault else self.stopped_because or "the policy asked for no attempt"

    def total(self, figure: str) -> float | None:
        """The sum over every attempt, or None if a part of it is unknown."""
        parts = self._parts(figure)
        return sum(part for part in parts if part is not None) if parts and None not in parts else None

    def known(self, figure: str) -> float | None:
        parts = [part for part in self._parts(figure) if part is not None]
        return sum(parts) if parts else None

    def _parts(self, figure: str) -> list[float | None]:
        """A refused call adds nothing, so it cannot make a total unknown, nor an unknown one 0."""
        if self.free_like and not self.calls:
            return [None if getattr(self.free_like, figure.removeprefix("gross_")) is None else 0]
        costly = [call for call in self.calls if call.usage.source != "refused"]
        return list(map(_FIGURES[figure], costly or self.calls))


def _says_anything(call: Call) -> bool:
    return bool(call.reply and (call.reply.content.text.strip() or call.reply.content.calls_tools))
