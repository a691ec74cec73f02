"""A model's reply, whole or streamed. It is kept as bytes, and parsed only as far as someone asks."""

import json
import re
import secrets
import time
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from passgate.engine.tokens import Usage, reported
from passgate.providers import UpstreamError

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
    def __init__(self, headers: Mapping[str, str]) -> None:
        self.headers = headers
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
        self.service_tier = _text(part.get("service_tier")) or self.service_tier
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
                text.append(_text(message.get("content")))
                other.append(_text(message.get("reasoning_content") or message.get("reasoning")))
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
    def message(self) -> dict[str, Any]:
        """The reply as an assistant's message of Chat Completions, in plain JSON."""
        calls: list[dict[str, Any]] = []
        by_index: dict[object, dict[str, Any]] = {}
        for part in self._parts():
            for choice in _choices(part)[:1]:
                for piece in (choice.get("delta") or choice.get("message") or {}).get("tool_calls") or ():
                    call = by_index.get(piece.get("index"))
                    if call is None or (piece.get("id") and call["id"] not in ("", piece["id"])):
                        call = {"id": "", "type": "function", "function": {"name": "", "arguments": ""}}
                        calls.append(by_index.setdefault(id(call), call))
                        by_index[piece.get("index")] = call
                    call["id"] = piece.get("id") or call["id"]
                    for key in ("name", "arguments"):
                        call["function"][key] += _text((piece.get("function") or {}).get(key))
        return {"role": "assistant", "content": self.content.text or None, **({"tool_calls": calls} if calls else {})}


def made(message: Mapping[str, Any], usage: Usage, model: str, *, stream: bool) -> Reply:
    """A reply that comes from no call: the gate's own tool call, or a `Reply.message` that it held back."""
    prompt, completion = usage.prompt_tokens or 0, usage.completion_tokens or 0
    choice = {"index": 0, "message": message, "finish_reason": "tool_calls" if message.get("tool_calls") else "stop"}
    body = {
        "id": f"chatcmpl-{secrets.token_hex(10)}",
        "object": "chat.completion",
        "created": int(time.time()),
        "model": model,
        "choices": [choice],
        "usage": {"prompt_tokens": prompt, "completion_tokens": completion, "total_tokens": prompt + completion},
    }
    reply = WholeReply({})
    reply.feed(json.dumps(body).encode())
    reply.close()
    return reply.as_stream() if stream else reply


class WholeReply(Reply):
    def __init__(self, headers: Mapping[str, str]) -> None:
        super().__init__(headers)
        self.raw = bytearray()
        self.body: dict[str, Any] = {}

    def feed(self, data: bytes) -> bytes:
        self._count(data)
        self.raw += data
        return b""

    def close(self) -> None:
        body = _object(self.raw)
        if body is None:
            raise UpstreamError("the reply is not a JSON object")
        self._note(body)
        if not _choices(body) and "data" not in body:
            raise UpstreamError("the reply has no choices")
        self.body = body

    def _parts(self) -> Iterator[Mapping[str, Any]]:
        yield self.body

    def as_stream(self) -> "StreamedReply":
        """For a server that ignores `stream`."""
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

    def __init__(self, headers: Mapping[str, str]) -> None:
        super().__init__(headers)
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
        closing = _CLOSING.search(events)
        plain = len(events) if closing is None else events.rfind(b"\n\n", 0, closing.start()) + 2
        plain = 0 if plain < 2 or self.tail else plain
        ready = events[:plain] + b"".join(map(self._sort, events[plain:].split(b"\n\n")))
        if ready:
            self.head.append(ready)
        return ready

    def _sort(self, event: bytes) -> bytes:
        data = _data(event)
        if data == b"[DONE]":
            self.done = True
        elif (part := _object(data)) is not None:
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
        if last := self._sort(bytes(self._partial)) if _data(bytes(self._partial)).endswith((b"}", b"]")) else b"":
            self.head.append(last)
        if self.finish_reason is None and not (self.done and (self.head or self.tail)):
            raise UpstreamError("the stream ended early")

    def _parts(self) -> Iterator[Mapping[str, Any]]:
        yield from self.head_events()
        yield from self.tail

    def head_events(self) -> Iterator[dict[str, Any]]:
        for events in self.head:
            for event in events.split(b"\n\n"):
                if (part := _object(_data(event))) is not None:
                    yield part


def encode_event(part: Mapping[str, Any]) -> bytes:
    return b"data: %s\n\n" % json.dumps(part, separators=(",", ":")).encode()


def _data(event: bytes) -> bytes:
    return b"\n".join(line[5:] for line in event.split(b"\n") if line.startswith(b"data:")).strip()


def _object(data: bytes | bytearray) -> dict[str, Any] | None:
    try:
        value = json.loads(data.decode(errors="replace")) if data else None
    except (ValueError, RecursionError):
        return None
    return value if isinstance(value, dict) else None


def _choices(part: Mapping[str, Any]) -> list[dict[str, Any]]:
    choices = part.get("choices")
    return [choice for choice in choices if isinstance(choice, dict)] if isinstance(choices, list) else []


def _text(content: object) -> str:
    if isinstance(content, list):
        return "".join(_text(part.get("text")) for part in content if isinstance(part, dict))
    return content if isinstance(content, str) else ""


def _arguments(calls: object) -> Iterator[str]:
    for call in calls if isinstance(calls, list) else [calls]:
        function = call.get("function", call) if isinstance(call, dict) else None
        if isinstance(function, dict):
            yield _text(function.get("name")) + _text(function.get("arguments"))
