"""What is remembered between an agent's requests. It is all JSON, so that any process could go on with it."""

import json
from typing import Any, TypeVar

from pydantic import BaseModel, Field

from passgate.engine.done.stores import Store
from passgate.engine.resuming import PastOutcome
from passgate.engine.tokens import Usage
from passgate.tasks import Cost

State = TypeVar("State", bound=BaseModel)


class Feedback(BaseModel):
    """Messages that the model was shown and the agent never saw."""

    index: int
    anchor: str
    """The place and the mark of the reply that they led to."""
    messages: list[dict[str, Any]]
    task: str


class HeldClaim(BaseModel):
    """A claim to be done, which waits while the agent runs the tests."""

    message: dict[str, Any]
    model: str
    params: dict[str, Any]
    usage: Usage
    cost: Cost


class TaskState(BaseModel):
    id: str
    prompt: str = ""
    skipped: bool = False
    baseline: str | None = None
    origin: str | None = None
    """The baseline of an earlier task that was left unfinished or failing: its changes to tests still count."""
    has_acted: bool = False
    has_written: bool = False
    """Its tool calls may have changed a file, or plainly did. Compaction takes them out of the conversation."""
    has_changed: bool = False
    is_unseen: bool = False
    """It has changed files that the proxy cannot see."""
    has_asked: bool = False
    """Its last reply was a question, so the user's next message is a part of it."""
    has_ended: bool = False
    is_settled: bool = False
    """It ended in a claim that did not fail."""
    bounces: int = 0
    outcomes: list[PastOutcome] = Field(default_factory=list)
    claim: HeldClaim | None = None


class SessionState(BaseModel):
    id: str
    latest_task: str | None = None
    feedback: list[Feedback] = Field(default_factory=list)


async def load(store: Store, kind: type[State], *keys: str | None) -> State | None:
    """The first of these keys that is remembered."""
    for key in filter(None, keys):
        if stored := await store.get(key):
            return kind.model_validate(json.loads(stored))
    return None


def dump(state: BaseModel) -> bytes:
    return json.dumps(state.model_dump()).encode()  # unlike pydantic's own, this takes half a surrogate pair
