"""A reply that the gate makes itself."""

import json
import secrets
import time
from collections.abc import Mapping
from typing import Any

from passgate.metering.tokens import Usage, as_chat
from passgate.upstream.replies.base import Reply
from passgate.upstream.replies.whole import WholeReply
from passgate.upstream.wire import Origin, original_blocks
from passgate.upstream.wire.chat import without
from passgate.upstream.wire.dialects import DIALECTS
from passgate.upstream.wire.values import present


def made(message: Mapping[str, Any], usage: Usage, model: str, *, stream: bool) -> Reply:
    """A reply that comes from no call: the gate's own tool call, or a `Reply.message` that it held back."""
    reply, name = WholeReply({}), secrets.token_hex(10)
    finish_reason = "tool_calls" if message.get("tool_calls") else "stop"
    body = {
        "id": f"chatcmpl-{name}",
        "object": "chat.completion",
        "created": int(time.time()),
        "model": model,
        "choices": [{"index": 0, "message": without(message, [original_blocks.KEY]), "finish_reason": finish_reason}],
        "usage": as_chat(usage),
    }
    for api, dialect in DIALECTS.items():
        if items := original_blocks.items(message, api, dialect.assistant):
            writer = dialect.writer(Origin(path=api, body={}), name, model)
            writer.usage, writer.items = as_chat(usage), items
            unkept = present(writer.whole(None), dialect.output, "usage", "tools")
            reply, body = WholeReply({}, api), message[original_blocks.KEY]["rest"] | unkept
    reply.feed(json.dumps(body).encode())
    reply.close()
    return reply.as_stream() if stream else reply
