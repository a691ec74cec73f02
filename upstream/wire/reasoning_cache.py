"""Signed reasoning that is kept for Chat clients, most of which send back only a reply's text and tool calls."""

import hashlib
from collections.abc import Sequence
from contextlib import suppress

from cachetools import LRUCache

from passgate.policy import Message
from passgate.upstream.wire.values import Json, objects, pick, text_of, to_json

MAX_CHARACTERS = 32 * 2**20
_KEPT = ("thinking_blocks", "reasoning_items")


class ReasoningCache:
    def __init__(self) -> None:
        self._signed: LRUCache[tuple[bytes, str], Json] = LRUCache(MAX_CHARACTERS, lambda each: len(to_json(each)))

    def remember(self, model: str, messages: Sequence[Message], reply: Message) -> None:
        if (signed := pick(reply, *_KEPT)) and (call := _first_call(reply)):
            with suppress(ValueError):  # it is larger than the whole cache
                self._signed[_scope(model, messages), call] = signed

    def restore(self, model: str, messages: Sequence[Message]) -> Sequence[Message]:
        scope = _scope(model, messages)
        found = (not pick(each, *_KEPT) and self._signed.get((scope, _first_call(each))) for each in messages)
        return [{**message, **signed} if signed else message for message, signed in zip(messages, found, strict=True)]


def _scope(model: str, messages: Sequence[Message]) -> bytes:
    """Some servers give the same call ids in every conversation."""
    opening = next((text_of(message.get("content")) for message in messages if message["role"] == "user"), "")
    return hashlib.sha256(f"{model}\n{opening}".encode(errors="replace")).digest()


def _first_call(message: Message) -> str:
    return next((text_of(call.get("id")) for call in objects(message.get("tool_calls"))), "")
