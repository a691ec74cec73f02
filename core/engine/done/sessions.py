"""What is remembered between an agent's requests. It is all JSON, so that any process could go on with it."""

import json
from collections import OrderedDict
from typing import Any, Protocol, TypeVar

from pydantic import BaseModel, Field

from passgate.engine.resuming import PastOutcome
from passgate.engine.tokens import Usage
from passgate.tasks import Cost

MOST_REMEMBERED_BYTES = 128 * 2**20

State = TypeVar("State", bound=BaseModel)


class Feedback(BaseModel):
    """Messages that the model was shown and the agent never saw."""

    index: int
    anchor: str
    """The place and the mark of the reply that they led to."""
    messages: list[dict[str, Any]]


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
    has_changed: bool = False
    is_unseen: bool = False
    """It has changed files that the proxy cannot see."""
    has_asked: bool = False
    """Its last reply was a question, so the user's next message is a part of it."""
    has_ended: bool = False
    bounces: int = 0
    outcomes: list[PastOutcome] = Field(default_factory=list)
    claim: HeldClaim | None = None


class SessionState(BaseModel):
    id: str
    latest_task: str | None = None
    feedback: list[Feedback] = Field(default_factory=list)


class Store(Protocol):
    async def get(self, key: str) -> str | None: ...

    async def put(self, entries: dict[str, str]) -> None: ...


class MemoryStore:
    """Forgets what was used least recently."""

    def __init__(self) -> None:
        self._entries: OrderedDict[str, str] = OrderedDict()
        self._size = 0

    async def get(self, key: str) -> str | None:
        return self._entries.get(key)

    async def put(self, entries: dict[str, str]) -> None:
        for key, value in entries.items():
            self._size += len(value) - len(self._entries.pop(key, ""))
            self._entries[key] = value
        while self._size > MOST_REMEMBERED_BYTES:
            self._size -= len(self._entries.popitem(last=False)[1])


async def load(store: Store, kind: type[State], *keys: str | None) -> State | None:
    """The first of these keys that is remembered."""
    for key in filter(None, keys):
        if stored := await store.get(key):
            return kind.model_validate(json.loads(stored))
    return None


def dump(state: BaseModel) -> str:
    return json.dumps(state.model_dump())  # unlike pydantic's own, this takes half a surrogate pair
