"""Signed reasoning that is kept for Chat clients, most of which send back only a reply's text and tool calls."""

import hashlib
from collections.abc import Sequence

from passgate.policy import Message
from passgate.upstream.wire.values import Json, dumped, objects, present, text_of

MOST_CHARACTERS = 32 * 2**20
_KEPT = ("thinking_blocks", "reasoning_items")


class ReasoningCache:
    def __init__(self) -> None:
        self._kept: dict[tuple[bytes, str], tuple[Json, int]] = {}
        self._size = 0

    def note(self, model: str, messages: Sequence[Message], reply: Message) -> None:
        if (signed := present(reply, *_KEPT)) and (call := _first_call(reply)):
            key, size = (_scope(model, messages), call), len(dumped(signed))
            self._size += size - self._kept.pop(key, ({}, 0))[1]
            self._kept[key] = signed, size
            while self._size > MOST_CHARACTERS:
                self._size -= self._kept.pop(next(iter(self._kept)))[1]

    def restored(self, model: str, messages: Sequence[Message]) -> Sequence[Message]:
        scope = _scope(model, messages)
        found = [not present(each, *_KEPT) and self._kept.get((scope, _first_call(each))) for each in messages]
        return [{**message, **kept[0]} if kept else message for message, kept in zip(messages, found, strict=True)]


def _scope(model: str, messages: Sequence[Message]) -> bytes:
    """Some servers give the same call ids in every conversation."""
    opening = next((text_of(message.get("content")) for message in messages if message["role"] == "user"), "")
    return hashlib.sha256(f"{model}\n{opening}".encode(errors="replace")).digest()


def _first_call(message: Message) -> str:
    return next((text_of(call.get("id")) for call in objects(message.get("tool_calls"))), "")
