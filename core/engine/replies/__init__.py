"""A model's reply, whole or streamed. It is kept as bytes, and parsed only as far as someone asks."""

from passgate.engine.replies.base import MOST_REPLY_BYTES, Content, Reply, ReportedError
from passgate.engine.replies.choices import deltas
from passgate.engine.replies.named import NamedStream
from passgate.engine.replies.own import made
from passgate.engine.replies.streamed import StreamedReply
from passgate.engine.replies.whole import WholeReply
from passgate.wire.sse import encode_event

__all__ = [
    "MOST_REPLY_BYTES",
    "Content",
    "NamedStream",
    "Reply",
    "ReportedError",
    "StreamedReply",
    "WholeReply",
    "deltas",
    "encode_event",
    "made",
]
