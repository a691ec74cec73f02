"""A model's reply, whole or streamed. It is kept as bytes, and parsed only as far as someone asks."""

import json
import re
import secrets
import time
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from passgate.engine.tokens import Usage, as_chat, reported
from passgate.providers import UpstreamError
from passgate.wire import Origin, kept
from passgate.wire.blocks import Blocks
from passgate.wire.chat import without
from passgate.wire.dialects import DIALECTS
from passgate.wire.sse import data_of, encode_event, encode_named, parsed
from passgate.wire.values import Json, json_object, objects, present, text_of

MOST_REPLY_BYTES = 256 * 2**20

# Inside a JSON string a quote is escaped, so only keys match.
_CLOSING = re.compile(rb'"(?:finish_reason"\s*:\s*"[^"]|usage"\s*:\s*\{|error"\s*:\s*[{"])|\[DONE\]\s*\n')


class ReportedError(UpstreamError):
    """An error that came inside a reply with status 200."""

    def __init__(self, error: object) -> None:
        self.error = error if isinstance(error, dict) else {"message": str(error)}


@dataclass(frozen=True, kw_only=True)
class Content:
    text: str
    generated: str
    """All that the model wrote, with its reasoning and its tool calls."""
    calls_tools: bool
    refuses: bool
    choices: int


class Reply:
    def __init__(self, headers: Mapping[str, str], api: str = "chat") -> None:
        self.headers = headers
        self.api = api
        """That of its bytes. All else about it is in Chat's form."""
        self.native: Json = {}
        """In an API other than Chat, the whole reply."""
        self.finish_reason: str | None = None
        self.usage: Usage | None = None
        self.service_tier: str | None = None
        self.upstream_summary: Mapping[str, Any] = {}
        """The `passgate` object, where the upstream is another passgate."""
        self._size = 0

    def feed(self, data: bytes) -> bytes:
        """Take in bytes, and return those that may be relayed now."""
        raise NotImplementedError

    def close(self) -> None:
        """Raises UpstreamError unless the reply is whole."""
        raise NotImplementedError

    def _parts(self) -> Iterator[Mapping[str, Any]]:
        raise NotImplementedError

    def _count(self, data: bytes) -> None:
        self._size += len(data)
        if self._size > MOST_REPLY_BYTES:
            raise UpstreamError(f"the reply is over {MOST_REPLY_BYTES >> 20} MiB")

    def _note(self, part: Mapping[str, Any]) -> None:
        if error := part.get("error"):
            raise ReportedError(error)
        self.usage = reported(part.get("usage")) or self.usage
        self.service_tier = text_of(part.get("service_tier")) or self.service_tier
        if isinstance(summary := part.get("passgate"), dict):
            self.upstream_summary = summary
        for choice in _choices(part):
            self.finish_reason = str(choice.get("finish_reason") or "") or self.finish_reason

    @cached_property
    def content(self) -> Content:
        text, other = [], []
        calls_tools, refuses = False, self.finish_reason == "content_filter"
        indexes = set()
        for part in self._parts():
            for place, choice in enumerate(_choices(part)):
                indexes.add(str(choice.get("index", place)))
                message = choice.get("delta") or choice.get("message")
                if not isinstance(message, dict):
                    message = {"content": choice.get("text")}
                text.append(text_of(message.get("content")))
                other.append(text_of(message.get("reasoning_content") or message.get("reasoning")))
                # Some servers end a tool call with finish_reason "stop", so only its presence tells.
                if calls := message.get("tool_calls") or message.get("function_call"):
                    calls_tools = True
                    other.extend(_arguments(calls))
                refuses = refuses or bool(message.get("refusal"))
        return Content(
            text="".join(text),
            generated="".join(text + other),
            calls_tools=calls_tools,
            refuses=refuses,
            choices=len(indexes),
        )

    @cached_property
    def seed(self) -> str:
        """Names the tool calls that came without an id."""
        return secrets.token_hex(8)

    @cached_property
    def message(self) -> Json:
        """The reply as an assistant's message of Chat Completions, in plain JSON."""
        message = _folded(self._parts(), self.seed)
        if self.native:
            output = DIALECTS[self.api].output
            rest = without(self.native, (output, "usage", "tools", "instructions", "passgate"))
            message[kept.KEY] = {"api": self.api, "items": self.native[output], "rest": rest}
        return message


def deltas(parts: Iterable[Mapping[str, Any]]) -> Iterator[Json]:
    for part in parts:
        for choice in _choices(part)[:1]:
            yield from objects([choice.get("delta") or choice.get("message")])


def _folded(parts: Iterable[Mapping[str, Any]], seed: str) -> Json:
    blocks = Blocks(seed)
    for delta in deltas(parts):
        blocks.feed(delta)
    return blocks.message


def made(message: Mapping[str, Any], usage: Usage, model: str, *, stream: bool) -> Reply:
    """A reply that comes from no call: the gate's own tool call, or a `Reply.message` that it held back."""
    reply, name = WholeReply({}), secrets.token_hex(10)
    finish_reason = "tool_calls" if message.get("tool_calls") else "stop"
    body = {
        "id": f"chatcmpl-{name}",
        "object": "chat.completion",
        "created": int(time.time()),
        "model": model,
        "choices": [{"index": 0, "message": without(message, [kept.KEY]), "finish_reason": finish_reason}],
        "usage": as_chat(usage),
    }
    for api, dialect in DIALECTS.items():
        if items := kept.items(message, api, dialect.assistant):
            writer = dialect.writer(Origin(path=api, body={}), name, model)
            writer.usage, writer.items = as_chat(usage), items
            unkept = present(writer.whole(None), dialect.output, "usage", "tools")
            reply, body = WholeReply({}, api), message[kept.KEY]["rest"] | unkept
    reply.feed(json.dumps(body).encode())
    reply.close()
    return reply.as_stream() if stream else reply


class WholeReply(Reply):
    def __init__(self, headers: Mapping[str, str], api: str = "chat") -> None:
        super().__init__(headers, api)
        self.raw = bytearray()
        self.body: dict[str, Any] = {}

    def feed(self, data: bytes) -> bytes:
        self._count(data)
        self.raw += data
        return b""

    def close(self) -> None:
        body = json_object(self.raw)
        if body is None:
            raise UpstreamError("the reply is not a JSON object")
        if self.api != "chat":
            body = self._as_chat(body)
        self._note(body)
        if not _choices(body) and "data" not in body:
            raise UpstreamError("the reply has no choices")
        self.body = body

    def _as_chat(self, native: Json) -> Json:
        if error := native.get("error"):
            raise ReportedError(error)
        if not isinstance(native.get(output := DIALECTS[self.api].output), list):
            raise UpstreamError(f"the reply has no {output}")
        self.native = native
        stream = self.as_stream()
        choice = {"index": 0, "message": _folded(stream._parts(), self.seed), "finish_reason": stream.finish_reason}
        self.service_tier = stream.service_tier
        return stream.tail[-1] | {"object": "chat.completion", "choices": [choice]}

    def _parts(self) -> Iterator[Mapping[str, Any]]:
        yield self.body

    def as_stream(self) -> "StreamedReply":
        """For a server that ignores `stream`."""
        if self.native:
            named = NamedStream(self.headers, self.api)
            with _malformed():
                named.feed(b"".join(map(encode_named, DIALECTS[self.api].replayed(self.native))))
            return named
        choices = [dict(choice) for choice in _choices(self.body)]
        for choice in choices:
            if isinstance(delta := choice.pop("message", None), dict):
                for index, call in enumerate(delta.get("tool_calls") or ()):
                    call.setdefault("index", index)
                choice["delta"] = delta
        kind = "chat.completion.chunk" if any("delta" in choice for choice in choices) else "text_completion"
        stream = StreamedReply(self.headers)
        stream.tail = [{**self.body, "object": kind, "choices": choices}]
        stream._note(self.body)
        return stream


class StreamedReply(Reply):
    """Server-sent events. The closing ones are held back, so that the ledger is written before they go out."""

    def __init__(self, headers: Mapping[str, str], api: str = "chat") -> None:
        super().__init__(headers, api)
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
        plain = len(events) if closing is None else events.rfind(b"\n\n", 0, closing.start()) + 2
        plain = 0 if plain < 2 or self.tail else plain
        return events[:plain] + b"".join(map(self._sort, events[plain:].split(b"\n\n")))

    def _sort(self, event: bytes) -> bytes:
        data = data_of(event)
        if data == b"[DONE]":
            self.done = True
        elif (part := json_object(data)) is not None:
            self._note(part)
            if _choices(part) and not any(choice.get("finish_reason") for choice in _choices(part)):
                return self._release() + event + b"\n\n"  # some servers put usage on every event
            # Another choice may go on.
            released = self._release() if _choices(part) else b""
            self.tail.append(part)
            return released
        elif event.strip():
            return event + b"\n\n"
        return b""

    def _release(self) -> bytes:
        held, self.tail = self.tail, []
        return b"".join(map(encode_event, held))

    def close(self) -> None:
        if last := self._sort(bytes(self._partial)) if data_of(bytes(self._partial)).endswith((b"}", b"]")) else b"":
            self.head.append(last)
        if self.finish_reason is None and not (self.done and (self.head or self.tail)):
            raise UpstreamError("the stream ended early")

    def _parts(self) -> Iterator[Mapping[str, Any]]:
        yield from self.head_events()
        yield from self.tail

    def head_events(self) -> Iterator[Json]:
        """In Chat's form."""
        return parsed(self.head)

    def take(self) -> Iterable[Json]:
        """The `head_events` that have not been taken yet."""
        fresh, self._taken = self.head[self._taken :], len(self.head)
        return parsed(fresh)


class NamedStream(StreamedReply):
    """The events of Responses or Messages. `head` has their own bytes, and `closing` stands for `tail`."""

    def __init__(self, headers: Mapping[str, str], api: str) -> None:
        super().__init__(headers, api)
        self.closing: list[Json] = []
        self._reader = DIALECTS[api].reader()
        self._opening: list[bytes] = []
        self._chunks: list[Json] = []
        self._created = int(time.time())

    def _ready(self, events: bytes) -> bytes:
        return b"".join(map(self._sort, events.split(b"\n\n")))

    def _sort(self, event: bytes) -> bytes:
        reader, part = self._reader, json_object(data_of(event))
        if part is None or self.done:
            return event + b"\n\n" if event.startswith(b":") else b""
        if part.get("type") == "error":
            raise ReportedError(part.get("error") or without(part, ("type", "sequence_number")))
        with _malformed():
            read = list(reader.read(part))
        if reader.error:
            raise ReportedError(reader.error)
        if part.get("type") in reader.OPENING and not self._chunks:
            self._opening.append(event + b"\n\n")  # so that an error which comes next can still be retried
            return b""
        self._chunks += map(self._chunk, read if self._chunks else [{"role": "assistant", "content": ""}, *read])
        ready, self._opening = b"".join(self._opening), []
        if part.get("type") not in reader.CLOSING and not self.closing:
            return ready + event + b"\n\n"
        self.closing.append(part)
        if reader.done:
            self._end(part)
        return ready

    def _end(self, last: Json) -> None:
        reader, self.done = self._reader, True
        self.native = reader.whole
        beside = {"service_tier": reader.service_tier, "passgate": last.get("passgate") or self.native.get("passgate")}
        self.tail = [self._chunk({}, reader.finish_reason or "stop")]
        if usage := reader.usage:
            self.tail.append(self._chunk({}) | {"choices": [], "usage": usage})
        for part in self.tail:
            self._note(part | beside)
        if self.upstream_summary:
            self.tail[-1]["passgate"] = self.upstream_summary

    def _chunk(self, delta: Json, finish_reason: str | None = None) -> Json:
        return {
            "id": self._reader.whole.get("id"),
            "object": "chat.completion.chunk",
            "created": self._created,
            "model": self._reader.whole.get("model"),
            "choices": [{"index": 0, "delta": delta, "finish_reason": finish_reason}],
        }

    def head_events(self) -> Iterator[Json]:
        return iter(self._chunks)

    def take(self) -> Iterable[Json]:
        fresh, self._taken = self._chunks[self._taken :], len(self._chunks)
        return fresh


@contextmanager
def _malformed() -> Iterator[None]:
    try:
        yield
    except (LookupError, TypeError, AttributeError, ValueError) as error:
        raise UpstreamError(f"the reply is malformed ({type(error).__name__}: {error})") from error


def _choices(part: Mapping[str, Any]) -> list[dict[str, Any]]:
    choices = part.get("choices")
    return [choice for choice in choices if isinstance(choice, dict)] if isinstance(choices, list) else []


def _arguments(calls: object) -> Iterator[str]:
    for call in calls if isinstance(calls, list) else [calls]:
        function = call.get("function", call) if isinstance(call, dict) else None
        if isinstance(function, dict):
            yield text_of(function.get("name")) + text_of(function.get("arguments"))
