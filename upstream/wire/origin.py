"""A request in the client's own API, and the Chat form that was read from it."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from passgate.policy import Message
from passgate.upstream.wire.values import Api, Json


@dataclass(kw_only=True)
class Origin:
    api: Api
    body: Mapping[str, Any]
    """Less `model` and `passgate`."""
    is_converted: bool = True
    """False if `body` is in Chat's form already, so that nothing had to be read from it."""
    messages: list[Json] = field(default_factory=list)
    sources: list[list[Json]] = field(default_factory=list)
    """For each of `messages`, the items or blocks that it was read from."""
    params: Json = field(default_factory=dict)
    """The other fields, by Chat's names."""
    calls: dict[str, Json] = field(default_factory=dict)
    """For each function of the Chat form, how the client expects to see it called."""
    untranslatable: list[tuple[str, str]] = field(default_factory=list)
    """Where and what: the parts that only the client's own API can carry."""
    left_out: list[str] = field(default_factory=list)
    """Hosted tools that were merely on offer, and that a model of another API goes without."""
    is_presumed: bool = False
    """Nobody has said what the upstream speaks, so the client's API is tried first."""
    is_beta: bool = False
    """The URL had `?beta=true`."""

    @property
    def chat_body(self) -> Mapping[str, Any]:
        return {"messages": self.messages, **self.params} if self.is_converted else self.body

    def add(self, message: Json, source: list[Json]) -> None:
        self.messages.append(message)
        self.sources.append(source)


def with_sources(origin: Origin | None, messages: Sequence[Message]) -> Iterator[tuple[Message, list[Json] | None]]:
    """Each message with its source, if it is one of the client's and untouched."""
    own, sources = (origin.messages, origin.sources) if origin else ([], [])
    places = {id(message): place for place, message in enumerate(own)}
    expected = 0
    for message in messages:
        place = places.get(id(message))
        if place is None and expected < len(own) and message == own[expected]:  # a copy
            place = expected
        if place is not None:
            expected = place + 1
        yield message, None if place is None else sources[place]
