"""A stream of Chat Completions."""

import re
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

from passgate.providers import UpstreamError
from passgate.upstream.replies.base import Reply
from passgate.upstream.replies.choices import choices_of
from passgate.upstream.wire.dialect import Dialect
from passgate.upstream.wire.dialects import CHAT
from passgate.upstream.wire.sse import data_of, encode_event, parse_events
from passgate.upstream.wire.values import Json, json_object

# Inside a JSON string a quote is escaped, so only keys match.
_CLOSING = re.compile(rb'"(?:finish_reason"\s*:\s*"[^"]|usage"\s*:\s*\{|error"\s*:\s*[{"])')
_DONE = re.compile(rb"\[DONE\]\s*\n")  # apart, because a pattern that begins with one literal is found much faster


class StreamedReply(Reply):
    """Server-sent events. The closing ones are kept back, so that the ledger is written before they go out."""

    def __init__(self, headers: Mapping[str, str], dialect: Dialect = CHAT) -> None:
        super().__init__(headers, dialect)
        self._taken = 0
        self.head: list[bytes] = []
        self.tail: list[dict[str, Any]] = []
        self.done = False
        self._partial = bytearray()

    def feed(self, data: bytes) -> bytes:
        self._count(data)
        data = data.replace(b"\r", b"")  # JSON holds no bare CR, so this only turns CRLF into LF
        searched = max(len(self._partial) - 1, 0)
        self._partial += data
        end = self._partial.rfind(b"\n\n", searched) + 2
        if end < 2:
            return b""
        events = bytes(self._partial[:end])
        del self._partial[:end]
        if ready := self._ready(events):
            self.head.append(ready)
        return ready

    def _ready(self, events: bytes) -> bytes:
        closing = _CLOSING.search(events)
        closing = _DONE.search(events, 0, closing.start() if closing else len(events)) or closing
        if not (closing or self.tail):
            return events
        plain = len(events) if closing is None else events.rfind(b"\n\n", 0, closing.start()) + 2
        plain = 0 if plain < 2 or self.tail else plain
        return events[:plain] + b"".join(map(self._sort, events[plain:].split(b"\n\n")))

    def _sort(self, event: bytes) -> bytes:
        data = data_of(event)
        if data == b"[DONE]":
            self.done = True
        elif (part := json_object(data)) is not None:
            self._note(part)
            if choices_of(part) and not any(choice.get("finish_reason") for choice in choices_of(part)):
                return self._release() + event + b"\n\n"  # some servers put usage on every event
            # Another choice may go on.
            released = self._release() if choices_of(part) else b""
            self.tail.append(part)
            return released
        elif event.strip():
            return event + b"\n\n"
        return b""

    def _release(self) -> bytes:
        closing, self.tail = self.tail, []
        return b"".join(map(encode_event, closing))

    def close(self) -> None:
        if last := self._sort(bytes(self._partial)) if data_of(bytes(self._partial)).endswith((b"}", b"]")) else b"":
            self.head.append(last)
        if self.finish_reason is None and not (self.done and (self.head or self.tail)):
            raise UpstreamError("the stream ended early")

    def parts(self) -> Iterator[Mapping[str, Any]]:
        yield from self.head_events()
        yield from self.tail

    def head_events(self) -> Iterator[Json]:
        """In Chat's form."""
        return parse_events(self.head)

    def take(self) -> Iterable[Json]:
        """The `head_events` that have not been taken yet."""
        fresh, self._taken = self.head[self._taken :], len(self.head)
        return parse_events(fresh)
