"""The APIs other than Chat Completions, each behind the same names."""

from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from passgate.policy import Message
from passgate.upstream.wire import events
from passgate.upstream.wire.messages import replies as messages_replies
from passgate.upstream.wire.messages import request_reader as messages_in
from passgate.upstream.wire.messages import request_writer as messages_out
from passgate.upstream.wire.origin import Origin
from passgate.upstream.wire.responses import replies as responses_replies
from passgate.upstream.wire.responses import request_reader as responses_in
from passgate.upstream.wire.responses import request_writer as responses_out
from passgate.upstream.wire.values import Json


@dataclass(frozen=True, kw_only=True)
class Dialect:
    read: Callable[[Mapping[str, Any]], Origin]
    write: Callable[[Origin | None, Sequence[Message], Mapping[str, Any], Collection[str]], Json]
    names: Mapping[str, str]
    """Its names for Chat's parameters, where they differ."""
    headers: tuple[str, ...]
    """A client's headers that choose a version or a feature of this API."""
    output: str
    """The field that holds a reply's items."""
    assistant: Callable[[list[Json]], Json]
    replayed: Callable[[Json], list[Json]]
    reader: type[events.Reader]
    writer: type[events.Writer]


DIALECTS = {
    "responses": Dialect(
        read=responses_in.read,
        write=responses_out.write,
        names=responses_out.NAMES,
        headers=("openai-beta", "x-codex-beta-features", "x-openai-internal-codex-responses-lite"),
        output="output",
        assistant=responses_in.assistant,
        replayed=responses_replies.replayed,
        reader=responses_replies.Reader,
        writer=responses_replies.Writer,
    ),
    "messages": Dialect(
        read=messages_in.read,
        write=messages_out.write,
        names=messages_out.NAMES,
        headers=("anthropic-beta", "anthropic-version"),
        output="content",
        assistant=messages_in.assistant,
        replayed=messages_replies.replayed,
        reader=messages_replies.Reader,
        writer=messages_replies.Writer,
    ),
}
