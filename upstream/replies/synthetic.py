"""Replies that the gate makes, or adds to, itself."""

import secrets
import time
from collections.abc import Mapping
from typing import Any

from passgate.metering.tokens import Usage, as_chat
from passgate.upstream.replies.base import Reply
from passgate.upstream.replies.whole import WholeReply
from passgate.upstream.wire import original_blocks
from passgate.upstream.wire.dialects import CHAT, DIALECTS
from passgate.upstream.wire.origin import Origin
from passgate.upstream.wire.values import pick, without


def synthetic_reply(message: Mapping[str, Any], usage: Usage, model: str, *, stream: bool) -> Reply:
    """A reply that comes from no call: the gate's own tool call, or a `Reply.message` that it kept back."""
    name = secrets.token_hex(10)
    finish_reason = "tool_calls" if message.get("tool_calls") else "stop"
    body = {
        "id": f"chatcmpl-{name}",
        "object": "chat.completion",
        "created": int(time.time()),
        "model": model,
        "choices": [{"index": 0, "message": without(message, [original_blocks.KEY]), "finish_reason": finish_reason}],
        "usage": as_chat(usage),
    }
    spoken = CHAT
    for dialect in DIALECTS.values():
        if (codec := dialect.codec) and (items := original_blocks.items(message, dialect.name, codec.read_items)):
            writer = codec.writer(Origin(api=dialect.name, body={}), name, model)
            writer.usage, writer.items = as_chat(usage), items
            rebuilt = pick(writer.whole(None), codec.items_field, "usage", "tools")
            spoken, body = dialect, message[original_blocks.KEY]["rest"] | rebuilt
    reply = WholeReply.from_body(body, spoken)
    return reply.as_stream() if stream else reply


def with_text(reply: Reply, text: str) -> Reply:
    """It keeps its id, its API and all else, and is a stream if it was one."""
    whole = reply if isinstance(reply, WholeReply) else WholeReply.of(reply)
    body = reply.dialect.append_text(whole.native or whole.body, text)
    longer = WholeReply.from_body(body, reply.dialect, reply.headers)
    return longer if whole is reply else longer.as_stream()
