"""What the three methods of a `Verifier` return."""

from collections.abc import Awaitable, Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Literal

from passgate.checks import Candidate, Check, VisibleTests
from passgate.policy import Cost, Message, Outcome
from passgate.policy_history import PolicyHistory
from passgate.upstream.replies import Reply

TestedIn = Literal["workspace", "agent"]
Restart = Callable[[Sequence[Outcome]], Awaitable[Sequence[Message]]]
"""Is given the request's outcomes so far, and returns the conversation to go on from. Raises RestartDeclined."""


class RestartDeclined(Exception):
    """Nothing was changed. The message says why."""


@dataclass(frozen=True, kw_only=True)
class Preparation:
    tests: VisibleTests | None = None
    """Those that stand in the request or its prompt."""
    may_fail: bool = False
    """Whether any reply could be `failed`, and so might have to be taken back."""
    may_race: bool = False
    """Each reply can be tested by itself, so attempts may run at once."""
    tests_in: TestedIn | None = None
    """Where an agent's claim would be tested."""
    needs_call: bool = True
    history: PolicyHistory | None = None
    """What the policy was told in earlier requests of the same task."""
    task: str | None = None
    prompt: str | None = None
    """The id of an agent's task, and the user's words that began it."""
    charged_to: str | None = None
    """The task whose limits the calls count against. A side request has one too, though it is no part of it."""
    task_seconds: float = 0.0
    """How long that task has lasted."""
    restart: Restart | None = None
    """None where no attempt leaves anything behind."""
    before_reply: Callable[[], Awaitable[None]] | None = None
    """Await it before any part of a stream goes out, since the agent may act on that at once."""


@dataclass(frozen=True)
class Verification:
    check: Check
    candidate: Candidate | None = None
    tested_in: TestedIn | None = None
    is_on_disk: bool = False
    """What was tested is where an agent's tools put it, so the next attempt starts from it."""
    is_final: bool = False
    """No attempt may follow it, even if it fails."""
    edits: Mapping[str, bytes | None] | None = None
    """Those in the reply's text: each file's new content, or None if it is deleted."""


@dataclass(frozen=True, kw_only=True)
class Conclusion:
    reply: Reply | None = None
    """What the client gets in place of any attempt's reply, such as a call that runs the tests."""
    check: Check | None = None
    """In place of the served attempt's."""
    earlier_cost: Cost | None = None
    """That of a claim from an earlier request, which is now served."""
    self_reported: str | None = None
    bounces: int | None = None
    fingerprint: Mapping[str, str] | None = None
    """Of all that the task has changed, if this request hands it back to the user."""
